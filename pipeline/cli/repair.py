from dataclasses import asdict

import typer

from pipeline.cli import output
from pipeline.cli.options import Home, Json


def command(home: Home = None, as_json: Json = False) -> None:
    """Mend the damage that `dqn status --check` finds. Exits with 1 if some is left."""
    from pipeline.release.repair import repair

    repaired = repair(home)
    lines = [*repaired.mended, *(f"Not mended: {fault}" for fault in repaired.remaining)]
    output.show(asdict(repaired), as_json, *lines or ["Nothing is damaged."])
    if repaired.remaining:
        raise typer.Exit(1)
