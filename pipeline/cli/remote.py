"""Options of the commands that call a server."""

from pathlib import Path
from typing import Annotated

import typer

from dqn_core.errors import BadInput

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
TlsCert = Annotated[
    Path | None, typer.Option(help="Use TLS, and show the server this PEM certificate.")
]
TlsKey = Annotated[Path | None, typer.Option(help="The PEM key of --tls-cert.")]


def certificate(tls_cert: Path | None, tls_key: Path | None) -> tuple[Path, Path] | None:
    if tls_cert and tls_key:
        return tls_cert, tls_key
    if tls_cert or tls_key:
        raise BadInput("--tls-cert and --tls-key go together.")
    return None
