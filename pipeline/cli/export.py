from dataclasses import asdict
from typing import Annotated

import typer

from pipeline.cli import output
from pipeline.cli.options import Home, Json


def command(
    run_id: Annotated[str, typer.Argument(help="A run, as `dqn status` lists them.")],
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Export a run's newest checkpoint, also of an unfinished run."""
    from trainer.runs.training import export_run

    exported = export_run(run_id, home=home)
    output.show(
        asdict(exported), as_json, f"Exported step {exported.steps:,} to {exported.model_dir}"
    )
