"""`dqn serve`"""

import gc
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from dqn_core.errors import BadInput, Stopped
from dqn_core.progress import log
from pipeline.cli import output
from pipeline.cli.options import Home, Json
from serving import address


def command(
    model_dir: Annotated[
        Path | None,
        typer.Argument(help="An exported model, or a models.config. Default: all that is live."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(help="The name to serve MODEL_DIR under. Default: its environment's."),
    ] = None,
    host: Annotated[
        str,
        typer.Option(help="0.0.0.0 lets in other machines: all of them, without --tls-client-ca."),
    ] = address.HOST,
    port: Annotated[int, typer.Option(help="gRPC's port. 0 picks a free one.")] = address.PORT,
    rest_port: Annotated[
        int | None, typer.Option(help="Also answer REST, and /metrics, here. 0 picks a free port.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Batches that run at once. Default: one for each core.")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate, for TLS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    tls_client_ca: Annotated[
        Path | None,
        typer.Option(help="Let in only callers whose certificate this PEM authority has signed."),
    ] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Answer over gRPC and REST as TF Serving does, until Ctrl-C or SIGTERM."""
    # oneDNN doubles the time of a lone request, and is no faster on the batches of a server.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    from dqn_core.files import home_dir
    from serving.registry import Registry
    from serving.server import Server

    if bool(tls_cert) != bool(tls_key):
        raise BadInput("--tls-cert and --tls-key go together.")
    tls = (tls_cert, tls_key) if tls_cert and tls_key else None
    source = model_dir or Registry(home_dir(home)).config_file
    server = Server(
        source,
        name=name,
        host=host,
        port=port,
        rest_port=rest_port,
        tls=tls,
        client_ca=tls_client_ca,
        workers=workers,
    )
    # A signal is how a server's work ends, so it is no failure. A second one cuts the drain short.
    with suppress(Stopped), server:
        # A full collection of TensorFlow's objects would stall every caller for many frames.
        gc.freeze()
        if not server.versions:
            log.warning("Nothing is live in %s yet. It is served once it is published.", source)
        result = {
            "address": server.address,
            "rest_address": server.rest_address,
            "models": server.versions,
        }
        lines = [f"Ready at {server.address}. Ctrl-C stops it."]
        if server.rest_address:
            url = f"{'https' if tls else 'http'}://{server.rest_address}"
            lines.append(f"REST is at {url}/v1/models/NAME, and metrics at {url}/metrics.")
        play = ["play"]
        if server.address != address.DEFAULT_SERVER:
            play += ["--server", server.address]
        if len(server.versions) > 1:
            play += ["--model", min(server.versions)]
        if tls:
            play.append("--tls")
        if tls_client_ca:
            play += ["--tls-cert", "CERT", "--tls-key", "KEY"]
        output.show(
            result, as_json, *lines, f"Try, in another terminal: {output.command_line(*play)}"
        )
        while True:
            time.sleep(1)  # in short naps, since a signal may land on another thread
