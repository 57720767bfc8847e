"""`dqn query`"""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli import output, remote
from pipeline.cli.options import Home, Json
from serving.address import DEFAULT_SERVER

ROWS_SHOWN = 50


def command(
    frames: Annotated[
        Path, typer.Argument(help="A .npy file: one observation or a batch, in either axis order.")
    ],
    model: remote.Model = None,
    server: remote.Server = DEFAULT_SERVER,
    timeout: remote.Timeout = 30,
    tls: remote.UseTls = False,
    ca_file: remote.CaFile = None,
    tls_cert: remote.TlsCert = None,
    tls_key: remote.TlsKey = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Ask a server for the actions and Q-values of saved observations."""
    from serving.client import Client
    from serving.contract import FORBIDDEN
    from serving.observations import read_frames

    observations = read_frames(frames)
    certificate = remote.certificate(tls_cert, tls_key)
    with Client(
        model, server, timeout=timeout, tls=ca_file or tls, certificate=certificate
    ) as client:
        actions, q_values, version = client.predict(observations)
        names = client.interface.actions
    lines = [f"{client.name}, version {version}. Q-values are for {', '.join(names)}."]
    for row, action in enumerate(actions[:ROWS_SHOWN]):
        values = " ".join(
            f"{'masked':>8}" if value == FORBIDDEN else f"{value:8.3f}" for value in q_values[row]
        )
        lines.append(f"{row:>3}  {action:>2} {names[action]:<{max(map(len, names))}} {values}")
    if len(actions) > ROWS_SHOWN:
        lines.append(f"And {len(actions) - ROWS_SHOWN:,} more, which --json prints.")
    result = {
        "name": client.name,
        "version": version,
        "actions": actions.tolist(),
        "q_values": q_values.tolist(),
        "action_names": names,
    }
    output.show(result, as_json, *lines)
