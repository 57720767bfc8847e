from typing import Annotated

import typer

from pipeline.cli import output
from pipeline.cli.options import Home, Json


def command(
    server: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A server that must be up.")
    ] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Check versions, ROMs, the GPU, memory, disk and the server, and say how to fix them."""
    from pipeline.doctor import doctor

    findings = doctor(home=home, server=server)
    healthy = all(finding.ok for finding in findings)
    lines = [
        f"{'ok' if finding.ok else 'PROBLEM':8}{finding.check:12}{finding.detail} {finding.fix}"
        for finding in findings
    ]
    output.show({"ok": healthy, "findings": findings}, as_json, *map(str.rstrip, lines))
    if not healthy:
        raise typer.Exit(1)
