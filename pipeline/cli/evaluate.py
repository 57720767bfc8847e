"""dqn evaluate"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline.cli import output
from pipeline.cli.options import Home, Json, assigned, count_option

if TYPE_CHECKING:
    from pipeline.evaluation import Evaluation
    from pipeline.evaluation.plan import Model


def command(
    context: typer.Context,
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL_DIR...",
            help="Exported models, as folders or URLs. random:GAME is the random baseline.",
        ),
    ],
    episodes: Annotated[int, count_option("Games for each model.")] = 100,
    workers: Annotated[int | None, count_option("Default: one for each core.")] = None,
    seed: Annotated[int, count_option("The same seed gives the same games.")] = 0,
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
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="A folder or URL. Default: under HOME/evaluations."),
    ] = None,
    videos: Annotated[bool, typer.Option(help="Film the best and the worst game.")] = True,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Play whole games with exported models, and report. Flags after -- go to Beam."""
    from pipeline.evaluation import evaluate
    from pipeline.report import words
    from pipeline.report.write import write_reports

    with output.progress("Evaluating", "games") as progress:
        evaluations = evaluate(
            [_model(name) for name in models],
            out=out,
            home=home,
            episodes=episodes,
            seed=seed,
            conditions=conditions,
            overrides=assigned(assignments),
            workers=workers,
            beam_args=context.obj,
            progress=progress,
        )
    report = write_reports(evaluations, videos, own_folder=out is not None)

    lines = []
    for evaluation in evaluations:
        game = words.game_name(evaluation.manifest.interface)
        lines.append(f"{words.model_name(evaluation)} on {game}: {words.score_text(evaluation)}")
        lines.append(f"  {words.conditions_text(evaluation)}")
        if evaluation.summary.no_interval:
            lines.append(f"  No interval. {evaluation.summary.no_interval}")
    lines += (
        [f"Report: {report}"] if report else [f"Report: {e.out}/report.html" for e in evaluations]
    )
    results = [_result(evaluation) for evaluation in evaluations]
    result = results[0] if len(results) == 1 else {"evaluations": results}
    output.show(result | {"report": report}, as_json, *lines)


def _model(name: str) -> "Model":
    kind, _, game = name.partition(":")
    if kind != "random" or not game:
        return name
    from pipeline.evaluation import RandomPolicy
    from trainer import envs

    return RandomPolicy(envs.describe(game))


def _result(evaluation: "Evaluation") -> dict[str, Any]:
    manifest = evaluation.manifest
    figures = evaluation.summary.model_dump(exclude={"format_version", "manifest"})
    return figures | {"id": manifest.id, "game": manifest.interface.env, "out": evaluation.out}
