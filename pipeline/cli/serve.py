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
        str | None, typer.Option(help="The name to serve MODEL_DIR under. Default: its game's.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="0.0.0.0 lets in other machines, with no authentication.")
    ] = address.HOST,
    port: Annotated[int, typer.Option(help="0 picks a free port.")] = address.PORT,
    workers: Annotated[
        int | None, typer.Option(help="Batches that run at once. Default: one for each core.")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate, for TLS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Answer over gRPC as TF Serving does, until Ctrl-C or SIGTERM."""
    # oneDNN doubles the time of a lone request, and is no faster on the batches of a server.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    from dqn_core.files import home_dir
    from serving.registry import Registry
    from serving.server import Server

    if bool(tls_cert) != bool(tls_key):
        raise BadInput("--tls-cert and --tls-key go together.")
    tls = (tls_cert, tls_key) if tls_cert and tls_key else None
    source = model_dir or Registry(home_dir(home)).config_file
    # A signal is how a server's work ends, so it is no failure. A second one cuts the drain short.
    with (
        suppress(Stopped),
        Server(source, name=name, host=host, port=port, tls=tls, workers=workers) as server,
    ):
        # A full collection of TensorFlow's objects would stall every caller for many frames.
        gc.freeze()
        if not server.versions:
            log.warning("Nothing is live in %s yet. It is served once it is published.", source)
        result = {"address": server.address, "models": server.versions}
        play = ["play"]
        play += ["--server", server.address] * (server.address != address.DEFAULT_SERVER)
        play += ["--model", min(server.versions, default="")] * (len(server.versions) > 1)
        play += ["--tls"] * bool(tls)
        hint = f"Try, in another terminal: {output.command_line(*play)}"
        output.show(result, as_json, f"Ready at {server.address}. Ctrl-C stops it.", hint)
        while True:
            time.sleep(1)  # in short naps, since a signal may land on another thread
