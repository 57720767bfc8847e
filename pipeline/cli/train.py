from dataclasses import asdict
from typing import Any

from pipeline.cli import output
from pipeline.cli.options import Home, Json
from pipeline.cli.training_options import with_training_options


@with_training_options()
def command(
    training: dict[str, Any],
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Train a DQN and export it. The same command continues a run that was stopped."""
    from trainer.runs.training import train

    with output.progress("Training", "steps") as progress:
        trained = train(
            **training,
            home=home,
            progress=progress,
        )
    output.show(
        asdict(trained),
        as_json,
        f"{trained.run_id} has trained for {trained.steps:,} steps.",
        f"Next: {output.command_line('evaluate', trained.model_dir)}",
    )
