"""A sweep from start to end: train the trials, confirm the winner, and report."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import home_dir, locked, write_whole
from dqn_core.progress import Progress, silent
from pipeline.evaluation.stage import check_job
from pipeline.report import write_report
from pipeline.sweep.plan import SweepPlan
from pipeline.sweep.pool import open_pool
from pipeline.sweep.runs import SweepRun, setbacks
from pipeline.sweep.schedule import SweepSchedule
from pipeline.sweep.winner import Winner, ranking, scores_by_environment, settings_file

CONFIRMATION_SEEDS = 3
MAX_CONFIRMATION_SEEDS = 1000
BEST, REPORT = "best.toml", "report.html"


@dataclass(frozen=True)
class SweepResult:
    id: str
    runs: list[SweepRun]
    """By trial, the best first."""
    winner: Winner
    confirmation: list[SweepRun]
    """The winner's runs on fresh seeds."""
    best: Path
    """The winner's settings, for `dqn run`."""
    report: Path


def sweep(
    config_file: Path | str | None = None,
    *,
    vary: Mapping[str, Any] | None = None,
    seeds: int = 1,
    trials: int | None = None,
    confirm: int = CONFIRMATION_SEEDS,
    episodes: int | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    actors: int | None = None,
    run_id: str | None = None,
    home: Path | str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> SweepResult:
    """Train every combination in `vary`, or search for `trials` trials, and name the best.

    The `options` are those of `train`, and `run_id` names the sweep. The same call continues it.
    """
    for option, count in {"seeds": seeds, "trials": trials, "workers": workers}.items():
        if count is not None and count < 1:
            raise BadInput(f"--{option} must be 1 or more, not {count}.")
    if not 0 <= confirm <= MAX_CONFIRMATION_SEEDS:
        raise BadInput(f"--confirm must be from 0 to {MAX_CONFIRMATION_SEEDS:,}, not {confirm}.")
    if episodes is not None:
        options["overrides"] = {**(options.get("overrides") or {}), "evaluation.episodes": episodes}
    plan = SweepPlan(
        config_file,
        options,
        vary or {},
        home=home_dir(home),
        name=run_id,
        seeds=seeds,
        trials=trials,
        actors=actors,
    )
    check_job(plan.start.evaluation.episodes, plan.start.evaluation.seed, 1, ())

    with locked(plan.dir, f"The sweep {plan.id}"), open_pool(plan.dir, workers, cluster) as pool:
        schedule = SweepSchedule(plan, pool, progress)
        runs = schedule.search() if trials else schedule.complete(plan.grid())
        places = {trial: place for place, trial in enumerate(ranking(runs))}
        runs.sort(key=lambda run: places[run.trial])
        evaluations = [run.evaluation for run in runs if run.evaluation]
        if not evaluations:
            raise DqnError(f"No run of the sweep finished. {runs[0]}")

        trial, changes = runs[0].trial, runs[0].settings
        # With a single trial nothing was chosen, so its own scores are fair.
        fresh = range(seeds, seeds + confirm) if len(places) > 1 else range(0)
        confirmation = schedule.complete(plan.runs(trial, changes, fresh))
        pool.release()
        confirmed = scores_by_environment(confirmation)
        scores = confirmed or scores_by_environment([run for run in runs if run.trial == trial])
        winner = Winner(trial, changes, scores, confirmed=bool(confirmed))

        env = next(run.env for run in runs if run.evaluation)
        write_whole(plan.dir / BEST, settings_file(plan.settings(changes, env), changes))
        notes = winner.sentences() + setbacks(runs + confirmation)
        write_report(evaluations, plan.dir / REPORT, videos=False, notes=notes)
    return SweepResult(plan.id, runs, winner, confirmation, plan.dir / BEST, plan.dir / REPORT)
