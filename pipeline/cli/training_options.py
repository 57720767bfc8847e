"""The options that `train` and `run` share."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.options import count_option

ConfigFile = Annotated[
    Path | None, typer.Argument(metavar="[CONFIG.toml]", help="Settings on top of the preset.")
]
Env = Annotated[
    str | None, typer.Option(help="An Atari game, `catch`, or a Gymnasium id. Default: pong.")
]
Preset = Annotated[str | None, typer.Option(help="fast (the default), nips2013 or nature2015.")]
Steps = Annotated[int | None, count_option("Agent steps. More than before extend the run.")]
Seed = Annotated[int | None, count_option("The seed of the run. Default: 0.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="One setting, such as replay.capacity=1e5."),
]
RunId = Annotated[str | None, typer.Option(help="The run's name. Default: from its settings.")]
ContinueFrom = Annotated[
    str | None,
    typer.Option(metavar="RUN_ID|latest", help="Start from that run's last checkpoint."),
]
