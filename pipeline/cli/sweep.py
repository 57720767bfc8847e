"""dqn sweep"""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dqn_core.errors import BadInput
from pipeline.cli import output
from pipeline.cli.options import Home, Json, assigned, count_option
from pipeline.cli.training_options import with_training_options

if TYPE_CHECKING:
    from pipeline.sweep import SweepResult
    from pipeline.sweep.runs import SweepRun

TRIALS_SHOWN = 10


@with_training_options(but=("continue_from", "data", "cluster", "run_id"))
def command(
    training: dict[str, Any],
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,...",
            help="A setting, or env, and its values. With --trials, also KEY=LOW..HIGH.",
        ),
    ] = None,
    seeds: Annotated[int, count_option("Seeds for each combination or trial.")] = 1,
    trials: Annotated[
        int | None, count_option("Search for this many trials, and stop poor ones early.")
    ] = None,
    confirm: Annotated[int, count_option("Fresh seeds that the winner is scored on.")] = 3,
    episodes: Annotated[
        int | None, count_option("Episodes to evaluate each run on. Default: 100.")
    ] = None,
    workers: Annotated[
        int | None, count_option("Runs at once. Default: one for each core.")
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="A Dask scheduler whose workers share the home."),
    ] = None,
    run_id: Annotated[
        str | None, typer.Option(help="The sweep's name. Default: from its settings.")
    ] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Train every combination of settings, or search them, and name the best.

    The same command continues a sweep that was stopped.
    """
    from pipeline.sweep import sweep

    with output.progress("Sweeping", "runs") as progress:
        swept = sweep(
            **{key: value for key, value in training.items() if value is not None},
            vary=_varied(vary or []),
            seeds=seeds,
            trials=trials,
            confirm=confirm,
            episodes=episodes,
            workers=workers,
            cluster=cluster,
            run_id=run_id,
            home=home,
            progress=progress,
        )
    result = vars(swept) | {
        "runs": [*map(_described, swept.runs)],
        "confirmation": [*map(_described, swept.confirmation)],
    }
    at_home = ["--home", home] if home else []
    output.show(
        result,
        as_json,
        *_standings(swept),
        *swept.winner.sentences(),
        f"Report: {swept.report}",
        f"Next: {output.command_line('run', swept.best, *at_home)}",
    )


def _varied(options: list[str]) -> dict[str, list[Any]]:
    """The values are the items of a TOML list, or else each is TOML or a bare word."""
    varied = {}
    for option in options:
        key, equals, text = option.partition("=")
        if not equals:
            raise BadInput(f"--vary takes KEY=A,B,..., not {option!r}.")
        if key in varied:
            raise BadInput(f"--vary {key} is given twice.")
        values = assigned([f"{key}=[{text}]"])[key]
        if not isinstance(values, list):
            words = [word for word in text.split(",") if word.strip()]
            values = [assigned([f"{key}={word}"])[key] for word in words]
        varied[key] = values
    return varied


def _described(run: SweepRun) -> dict[str, Any]:
    return vars(run) | {"score": run.score, "evaluation": run.evaluation and run.evaluation.out}


def _standings(swept: SweepResult) -> list[str]:
    from pipeline.sweep.runs import setbacks, spelt
    from pipeline.sweep.winner import scores_by_environment

    lines = []
    finished = [run for run in swept.runs if run.status == "finished"]
    for trial, group in groupby(finished, lambda run: run.trial):
        runs = list(group)
        scores = scores_by_environment(runs).items()
        listed = ", ".join(f"{score.value:,.2f} on {env}" for env, score in scores)
        lines.append(f"Trial {trial} ({spelt(runs[0].settings)}): {listed}")
    if len(lines) > TRIALS_SHOWN:
        lines[TRIALS_SHOWN:] = [f"And {len(lines) - TRIALS_SHOWN:,} more, which --json prints."]
    return lines + setbacks(swept.runs + swept.confirmation)
