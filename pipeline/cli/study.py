"""dqn study"""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli import output
from pipeline.cli.options import Home, Json, assigned, count_option
from pipeline.studies import STUDIES, study


def command(
    name: Annotated[str | None, typer.Argument(help="Without one, the studies are listed.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: HOME/studies/NAME.")
    ] = None,
    seed: Annotated[int, count_option("The same seed gives the same runs.")] = 0,
    runs: Annotated[int | None, count_option("Runs to average. Default: the study's.")] = None,
    env: Annotated[
        str | None, typer.Option(help="DQN studies: the environment, or which of the games.")
    ] = None,
    preset: Annotated[str | None, typer.Option(help="DQN studies: the preset.")] = None,
    steps: Annotated[int | None, count_option("DQN studies: agent steps a run.")] = None,
    episodes: Annotated[int | None, count_option("DQN studies: episodes a model.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="DQN studies: change a setting."),
    ] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Reproduce a result of the DQN papers or of the lecture on value approximation."""
    if name is None:
        lines = [f"{name:<15}{about}" for name, about in STUDIES.items()]
        output.show({"studies": STUDIES}, as_json, *lines)
        return
    with output.progress("Studying", "parts") as progress:
        done = study(
            name,
            out,
            home=home,
            seed=seed,
            runs=runs,
            progress=progress,
            env=env,
            preset=preset,
            steps=steps,
            episodes=episodes,
            overrides=assigned(assignments),
        )
    result = {key: value for key, value in vars(done).items() if key != "data"}
    output.show(result, as_json, done.summary, f"Report: {done.report}")
