from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli import output
from pipeline.cli.options import Home, Json, count_option
from pipeline.release.gate import EPISODES, REFUSED, publish


def command(
    model_dir: Annotated[Path, typer.Argument(help="An exported model.")],
    name: Annotated[
        str | None, typer.Option(help="The name to serve it under. Default: its game's.")
    ] = None,
    episodes: Annotated[
        int, count_option("The most games a side. A plain case is decided in fewer.")
    ] = EPISODES,
    force: Annotated[
        bool, typer.Option("--force", help="Publish whatever it scores. This is recorded.")
    ] = False,
    workers: Annotated[
        int | None, count_option("Processes that play. Default: one a core.")
    ] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Make a model live, if it passes the gate. Exits with 3 if it does not."""
    with output.progress("Gate", "games") as progress:
        result = publish(
            model_dir,
            home=home,
            name=name,
            episodes=episodes,
            force=force,
            workers=workers,
            progress=progress,
        )
    output.show(asdict(result), as_json, str(result))
    if result.refused:
        raise typer.Exit(REFUSED)
