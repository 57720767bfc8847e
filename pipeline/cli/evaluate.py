"""dqn evaluate"""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dqn_core.errors import BadInput
from dqn_core.files import home_dir
from dqn_core.records import digest
from pipeline.cli import output
from pipeline.cli.options import EnvArgs, Home, Json, assigned, count_option

if TYPE_CHECKING:
    from pipeline.evaluation import Evaluation
    from pipeline.report import Report

# The options that only playing has.
_OF_PLAY = {
    "episodes": "--episodes",
    "workers": "--workers",
    "seed": "--seed",
    "conditions": "--conditions",
    "assignments": "--set",
    "env": "--env",
    "env_args": "--env-arg",
    "record": "--record",
}


def command(
    context: typer.Context,
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL_DIR...",
            help="Exported models, as folders or URLs. random:ENV is random play, and "
            "module:function a rule of your own.",
        ),
    ],
    episodes: Annotated[int, count_option("Episodes for each model.")] = 100,
    workers: Annotated[int | None, count_option("Default: one for each core.")] = None,
    seed: Annotated[int, count_option("The same seed gives the same episodes.")] = 0,
    conditions: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="today, nips2013 or nature2015. Default: the model's."),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change one condition: sticky_actions, noop_max, max_frames or epsilon.",
        ),
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Where a rule plays. Default: where the first model does."
        ),
    ] = None,
    env_args: EnvArgs = None,
    record: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Also write every step to Parquet logs in this folder."),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Play nothing, and estimate the score from this log."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="OURS=THEIRS", help="A column's name in the log."),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="A folder or URL. Default: under HOME/evaluations."),
    ] = None,
    videos: Annotated[bool, typer.Option(help="Film the best and the worst episode.")] = True,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Play whole episodes with exported models, and report. Flags after -- go to Beam."""
    if data is not None:
        _refuse_play(context, models)
        _estimate(models[0], data, assigned(columns, "--column"), out, home, as_json)
        return
    if columns:
        raise BadInput("--column names a column of the log that --data gives.")

    from pipeline.evaluation import evaluate
    from pipeline.evaluation.players import players
    from pipeline.report.write import write_reports

    arguments = assigned(env_args, "--env-arg")
    with output.progress("Evaluating", "episodes") as progress:

        def meanwhile(done: int, total: int, detail: str) -> None:
            # Loaded here, the report's libraries use a core that idles while the workers start.
            for module in ("pipeline.report.views", "scipy.special"):
                importlib.import_module(module)
            progress(done, total, detail)

        evaluations = evaluate(
            players(models, env, arguments, context.obj),
            out=out,
            home=home,
            episodes=episodes,
            seed=seed,
            conditions=conditions,
            overrides=assigned(assignments),
            env_args=arguments,
            record=record,
            workers=workers,
            beam_args=context.obj,
            progress=meanwhile,
        )
    page, reports = write_reports(evaluations, videos, own_folder=out is not None)

    lines = [line for pair in zip(evaluations, reports, strict=True) for line in _lines(*pair)]
    lines += [f"Logs: {record}"] if record else []
    lines += [f"Report: {page}"] if page else [f"Report: {report.html}" for report in reports]
    results = list(map(_result, evaluations, reports, strict=True))
    result = results[0] if len(results) == 1 else {"evaluations": results}
    output.show(result | {"report": page} | ({"record": record} if record else {}), as_json, *lines)


def _lines(evaluation: Evaluation, report: Report) -> list[str]:
    from pipeline.report import words

    where = words.environment_name(evaluation.manifest.interface)
    no_interval = evaluation.summary.no_interval
    details = [
        words.conditions_text(evaluation),
        no_interval and f"No interval. {no_interval}",
        *report.remarks,
    ]
    return [
        f"{words.model_name(evaluation)} on {where}: {words.score_text(evaluation)}",
        *(f"  {line}" for line in details if line),
    ]


def _result(evaluation: Evaluation, report: Report) -> dict[str, Any]:
    [described] = report.summary.models
    of_reports = ("label", "training_seed", "training_steps", "human_normalised")
    figures = {key: value for key, value in described.items() if key not in of_reports}
    return figures | {"out": evaluation.out}


def _refuse_play(context: typer.Context, models: Sequence[str]) -> None:
    sources = {option: context.get_parameter_source(name) for name, option in _OF_PLAY.items()}
    typed = [option for option, source in sources.items() if source and source.name != "DEFAULT"]
    if typed or context.obj:
        raise BadInput(f"--data plays no episode, so it takes no {(typed or context.obj)[0]}.")
    if len(models) > 1:
        raise BadInput("--data estimates one model at a time.")


def _estimate(
    model: str,
    data: str,
    columns: dict[str, Any],
    out: str | None,
    home: Path | None,
    as_json: bool,
) -> None:
    from pipeline.estimation import estimate, write_estimate_report
    from pipeline.evaluation.results import REPORT
    from pipeline.evaluation.storage import Location
    from serving.contract import Manifest

    places = [Location.of(place) for place in (model, data, out or home_dir(home))]
    if remote := [place for place in places if place.remote]:
        raise BadInput(f"--data works on files of this machine, and {remote[0]} is a URL.")
    model_dir, log, folder = (Path(place.address) for place in places)
    if out is None:
        manifest = Manifest.read(model_dir)
        name = f"{manifest.interface.default_name}-{digest([manifest.id, str(log), columns])}"
        folder = folder / "estimates" / name
    with output.progress("Estimating", "fits") as progress:
        names = {ours: str(theirs) for ours, theirs in columns.items()} or None
        found = estimate(model_dir, log, columns=names, out=folder, progress=progress)
    page = write_estimate_report(found, folder / REPORT)
    result = found.summary() | {"out": folder, "report": page}
    output.show(result, as_json, found.describe(), f"Report: {page}")
