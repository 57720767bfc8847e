"""`dqn play`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli import output, remote
from pipeline.cli.options import EnvArgs, Home, Json, assigned, count_option
from serving.address import DEFAULT_SERVER


def command(
    model: remote.Model = None,
    server: remote.Server = DEFAULT_SERVER,
    env: Annotated[
        str | None,
        typer.Option(metavar="MODULE:ID", help="Default: the model's, if that needs no import."),
    ] = None,
    env_arg: EnvArgs = None,
    seed: Annotated[int, count_option("Decides the episode's chance.")] = 0,
    video: Annotated[Path | None, typer.Option(help="Record the episode in this MP4 file.")] = None,
    timeout: remote.Timeout = 30,
    tls: remote.UseTls = False,
    ca_file: remote.CaFile = None,
    tls_cert: remote.TlsCert = None,
    tls_key: remote.TlsKey = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Play a whole episode, with every action from a server."""
    from pipeline.play import play

    # An episode's length is unknown, so a bar towards the frame cap would mislead.
    with output.err.status("Playing") as status:
        played = play(
            model,
            server,
            env=env,
            env_args=assigned(env_arg, "--env-arg"),
            seed=seed,
            video=video,
            tls=ca_file or tls,
            certificate=remote.certificate(tls_cert, tls_key),
            timeout=timeout,
            progress=lambda steps, _, score: status.update(f"Playing: {steps:,} steps, {score}"),
        )
    saved = [f"Video: {played.video}"] if played.video else []
    output.show(asdict(played), as_json, str(played), *saved)
