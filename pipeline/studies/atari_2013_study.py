"""The seven games of Mnih et al. 2013, with one recipe, each trained to the paper's score."""

from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import locked
from pipeline.evaluation import Evaluation
from pipeline.evaluation.stage import check_job
from pipeline.report import words
from pipeline.report.references import reference_scores
from pipeline.studies.findings import Cell, Findings, Rows, Section, Setup, lines
from pipeline.sweep.pool import open_pool
from pipeline.sweep.runs import Assignment, WorkerReply
from serving.contract import named_conditions
from trainer import envs
from trainer.runs.capacity import needed_bytes
from trainer.runs.metrics import curve, read_rows
from trainer.runs.plan import Plan, plan

RUNS = 1
# Those that take longest come first, so that the cores finish together.
GAMES = ("pong", "breakout", "seaquest", "space_invaders", "enduro", "beam_rider", "qbert")
CONDITIONS = named_conditions("nips2013")
MOST_STEPS, PAPER_STEPS = 2_000_000, 10_000_000
EPISODES = 30


def run(
    setup: Setup,
    env: str | None = None,
    preset: str | None = None,
    steps: int = MOST_STEPS,
    episodes: int = EPISODES,
    overrides: Mapping[str, Any] | None = None,
) -> Findings:
    """`env` may name some of the games, with commas between them."""
    games = GAMES if env is None else tuple(dict.fromkeys(map(envs.canonical_name, env.split(","))))
    if others := set(games) - set(GAMES):
        raise BadInput(f"The paper has {', '.join(sorted(GAMES))}, and not {min(others)}.")
    if setup.runs != 1:
        raise BadInput("This study trains each game once. For another run, choose another --seed.")
    check_job(episodes, setup.seed, None, ())
    changes = {f"conditions.{key}": value for key, value in CONDITIONS.model_dump().items()}
    plans = [
        plan(
            home=setup.out,
            env=game,
            preset=preset,
            steps=steps,
            seed=setup.seed,
            target_score=reference_scores(envs.describe(game))["dqn_2013"],
            overrides=changes | dict(overrides or {}),
        )
        for game in games
    ]
    _train_and_evaluate(setup, plans, episodes)
    return _findings(sorted(plans, key=lambda one: one.settings.env))


def _train_and_evaluate(setup: Setup, plans: list[Plan], episodes: int) -> None:
    """One game to a core. The runs live in the study's folder, so the same command resumes them."""
    waiting, done = list(plans), 0
    running: dict[Future[WorkerReply], Plan] = {}
    with locked(setup.out, "The study"), open_pool(setup.out, None, None) as pool:
        at_once = max(min(pool.size(), int(pool.memory_bytes // needed_bytes(plans[0]))), 1)
        while waiting or running:
            while waiting and len(running) < at_once:
                planned = waiting.pop(0)
                running[pool.submit(_assignment(setup, planned, episodes))] = planned
            setup.progress(done, len(plans), ", ".join(map(_standing, running.values())))
            for future in wait(running, 5, FIRST_COMPLETED).done:
                game, done = running.pop(future).settings.env, done + 1
                if error := future.result().error:
                    raise DqnError(f"Training on {game} failed: {error}")


def _assignment(setup: Setup, planned: Plan, episodes: int) -> Assignment:
    return Assignment(
        directory=str(Path.cwd()),
        home=str(setup.out),
        run_id=planned.run.id,
        settings=planned.settings.model_dump(mode="json"),
        actors=None,
        out=str(_evaluation_folder(planned)),
        episodes=episodes,
        evaluation_seed=setup.seed,
        conditions=planned.settings.conditions,
        parcels=[],
        memory_bytes=needed_bytes(planned),
    )


def _evaluation_folder(planned: Plan) -> Path:
    return planned.run.dir / "evaluation"


def _standing(planned: Plan) -> str:
    steps = planned.run.state().steps if planned.run.exists() else 0
    return f"{planned.settings.env} at step {steps:,}"


def _findings(plans: list[Plan]) -> Findings:
    evaluations = [Evaluation.read(_evaluation_folder(planned)) for planned in plans]
    scores = list(map(_score, plans, evaluations, strict=True))
    curves = {row["game"]: _curve(planned, row) for planned, row in zip(plans, scores, strict=True)}
    reached, steps = sum(row["reached"] for row in scores), sum(row["steps"] for row in scores)
    summary = (
        f"{reached} of {len(scores)} games reach the score of Mnih et al. 2013. They took "
        f"{steps:,} steps and {sum(row['seconds'] for row in scores) / 60:,.0f} minutes of one "
        f"core in all, where the paper took {PAPER_STEPS * len(scores):,} steps."
    )
    table = [
        {
            "Game": words.environment_name(evaluation.manifest.interface),
            "Ours": words.score_text(evaluation),
            "The paper": row["paper"],
            "Reached": Cell("yes", "good") if row["reached"] else Cell("no", "bad"),
            "Steps": f"{row['steps']:,}",
            "Minutes": row["seconds"] / 60,
        }
        for evaluation, row in zip(evaluations, scores, strict=True)
    ]
    sections = [
        Section(
            "Scores",
            f"Each export played fresh episodes, with {words.conditions_text(evaluations[0])}. "
            "A run stops once evaluation during training shows the paper's score.",
            table=table,
        ),
        Section(
            "While learning",
            "Training's own episodes explore, and score lower than the evaluations between them.",
            [lines(rows, "step", "score", "line", game) for game, rows in curves.items()],
        ),
    ]
    data = {"scores": scores, "learning_curves": [row for rows in curves.values() for row in rows]}
    return Findings("The seven games of the 2013 paper", summary, sections, data)


def _score(planned: Plan, evaluation: Evaluation) -> dict[str, Any]:
    steps, paper = evaluation.manifest.training.steps, planned.settings.target_score or 0.0
    rows = read_rows(planned.run, steps)
    return {
        "game": planned.settings.env,
        "score": evaluation.mean,
        "paper": paper,
        "reached": evaluation.mean >= paper,
        "steps": steps,
        "seconds": rows[-1]["seconds"] if rows else 0.0,
    }


def _curve(planned: Plan, score: dict[str, Any]) -> Rows:
    points = [(step, "the paper", score["paper"]) for step in (0, score["steps"])]
    for point in curve(planned.run, score["steps"]):
        for key, line in (("score", "training"), ("evaluation", "evaluation")):
            if key in point:
                points.append((point["step"], line, point[key]))
    return [
        {"game": score["game"], "line": line, "step": step, "score": y} for step, line, y in points
    ]
