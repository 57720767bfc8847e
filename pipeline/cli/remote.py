"""Options of the commands that call a server."""

from pathlib import Path
from typing import Annotated

import typer

Model = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Default: the only model that `dqn serve` is serving."),
]
Server = Annotated[str, typer.Option(metavar="HOST:PORT", help="`dqn serve`, or TF Serving.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="The deadline of each request.")]
UseTls = Annotated[bool, typer.Option("--tls", help="Reach the server over TLS.")]
CaFile = Annotated[
    Path | None, typer.Option(help="Use TLS, and trust the authority in this PEM file.")
]
