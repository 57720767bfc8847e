from typing import Annotated

import typer

from pipeline.cli import output, remote
from pipeline.cli.options import Home, Json


def command(
    server: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A server that must be up.")
    ] = None,
    tls: remote.UseTls = False,
    ca_file: remote.CaFile = None,
    tls_cert: remote.TlsCert = None,
    tls_key: remote.TlsKey = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Check versions, ROMs, the GPU, memory, disk and the server, and say how to fix them."""
    from pipeline.doctor import doctor

    certificate = remote.certificate(tls_cert, tls_key)
    findings = doctor(home=home, server=server, tls=ca_file or tls, certificate=certificate)
    healthy = all(finding.ok for finding in findings)
    lines = [
        f"{'ok' if finding.ok else 'PROBLEM':8}{finding.check:12}{finding.detail} {finding.fix}"
        for finding in findings
    ]
    output.show({"ok": healthy, "findings": findings}, as_json, *map(str.rstrip, lines))
    if not healthy:
        raise typer.Exit(1)
