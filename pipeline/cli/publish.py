from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli import output
from pipeline.cli.gate_options import BUDGET_HELP, MinScore, Name, Rivals, Workers
from pipeline.cli.options import Home, Json, count_option


def command(
    model_dir: Annotated[Path, typer.Argument(help="An exported model.")],
    name: Name = None,
    episodes: Annotated[int | None, count_option(BUDGET_HELP)] = None,
    against: Rivals = None,
    min_score: MinScore = None,
    data: Annotated[
        Path | None, typer.Option(help="Judge it by an estimate from this log, and play nothing.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Publish whatever it scores. This is recorded.")
    ] = False,
    workers: Workers = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Make a model live, if it passes the gate. Exits with 3 if it does not."""
    from pipeline.release.gate import REFUSED, publish

    estimated = None
    if data:
        from pipeline.estimation import estimate

        with output.progress("Estimating", "fits") as progress:
            estimated = estimate(model_dir, data, progress=progress)
    with output.progress("Gate", "episodes") as progress:
        result = publish(
            model_dir,
            home=home,
            name=name,
            episodes=episodes,
            against=against or (),
            min_score=min_score,
            estimate=estimated,
            force=force,
            workers=workers,
            progress=progress,
        )
    output.show(asdict(result), as_json, str(result))
    if result.refused:
        raise typer.Exit(REFUSED)
