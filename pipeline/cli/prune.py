from dataclasses import asdict
from typing import Annotated

import typer
from rich.filesize import decimal

from pipeline.cli import output
from pipeline.cli.options import Home, Json, count_option
from pipeline.release.prune import KEEP, prune


def command(
    keep: Annotated[
        int, count_option("The newest versions of each name, and runs of each recipe, to spare.")
    ] = KEEP,
    older_than: Annotated[
        float | None,
        typer.Option(metavar="DAYS", help="Also delete whole superseded runs idle for this long."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Free space: delete old versions, and the checkpoints of superseded runs."""
    pruned = prune(home, keep=keep, older_than_days=older_than, dry_run=dry_run)
    total = f"{'Would free' if dry_run else 'Freed'} {decimal(pruned.freed_bytes)}."
    output.show(asdict(pruned), as_json, "\n".join([*map(str, pruned.removed), total]))
