"""What `dqn run` adds to a run's folder: an evaluation or an estimate, a report, a success."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from dqn_core.errors import BadInput, Damaged
from dqn_core.files import first_whole, write_whole
from pipeline.evaluation import upkeep
from pipeline.evaluation.results import REPORT, SUMMARY, Evaluation, Summary
from pipeline.evaluation.seal import sealed, verify_report
from pipeline.evaluation.storage import Location
from serving.contract import Manifest
from serving.history import History
from trainer.runs.folder import Run

if TYPE_CHECKING:
    from pipeline.estimation import LogEstimate

EVALUATION, ESTIMATE = "evaluation", "estimate"


def report_evaluation(run: Run, evaluation: Evaluation) -> list[str]:
    """Write the run's report, unless it is whole and of this evaluation. Returns its remarks."""
    from pipeline.report import write_report

    subject = f"{evaluation.manifest.id}/{evaluation.summary.seed}/{evaluation.episodes}"
    page = run.dir / EVALUATION / REPORT
    if _reported(run) != subject or _fault_in(page) or _fault_in(run.dir / REPORT):
        remarks = write_report(evaluation, page).remarks
        write_whole(run.dir / REPORT, page.read_bytes())
        run.record(reported=subject, remarks=remarks)
    return list(getattr(run.state(), "remarks", ()))


def report_estimate(run: Run, estimate: LogEstimate) -> None:
    from pipeline.estimation import write_estimate_report

    page = write_estimate_report(estimate, run.dir / REPORT)
    write_whole(page, sealed(page.read_bytes(), b""))
    run.record(reported=ESTIMATE, updated=run.state().updated)


def evaluated_mean(run: Run) -> float | None:
    """The mean score of the model that the run has now, if that one was evaluated."""
    with suppress(BadInput, OSError):
        summary = Summary.parse((run.dir / EVALUATION / SUMMARY).read_bytes(), SUMMARY)
        if summary.manifest.id == Manifest.read(run.model).id:
            return summary.mean
    return None


def estimated_mean(run: Run) -> float | None:
    """The same, of an estimate from logs."""
    with suppress(BadInput, OSError):
        if (run.dir / ESTIMATE).exists():
            estimate = _read_estimate(run)
            return estimate.mean if estimate.model_id == Manifest.read(run.model).id else None
    return None


def last_success(runs: Sequence[Run], history: History) -> datetime | None:
    """When a run last ended well. Neither training it further nor a lost run.json undoes that."""
    passed = [event for event in history.events if event.action == "publish" and not event.forced]
    published = {event.model_id: event.time for event in passed}
    times = []
    for run in runs:
        with suppress(BadInput, OSError):
            state = run.state()
            if state.outcome == "succeeded":
                times.append(state.updated)
            elif succeeded := getattr(state, "succeeded", None):
                times.append(datetime.fromisoformat(succeeded))
        with suppress(BadInput, OSError, KeyError):
            times.append(published[Manifest.read(run.model).id])
    return max(times, default=None)


def damage(run: Run) -> list[str]:
    faults = upkeep.damage(run.dir / EVALUATION) if (run.dir / EVALUATION).exists() else []
    if _reported(run) == ESTIMATE:
        try:
            _read_estimate(run)
        except Damaged as fault:
            faults.append(str(fault))
    if _reported(run) and (torn := _fault_in(run.dir / REPORT)):
        faults.append(torn)
    return faults


def mend(run: Run) -> list[str]:
    """Needs the run's lock."""
    done = upkeep.mend(run.dir / EVALUATION) if (run.dir / EVALUATION).exists() else []
    report, page = run.dir / REPORT, run.dir / EVALUATION / REPORT
    torn = _reported(run) and _fault_in(report)
    try:
        if _reported(run) == ESTIMATE:
            estimate = _read_estimate(run)
            if torn:
                report_estimate(run, estimate)
        elif torn:
            first_whole([page], _verify)
            write_whole(report, page.read_bytes())
    except Damaged as fault:
        run.record(reported="", updated=run.state().updated)
        return [*done, f"{fault} `dqn run --run-id {run.id}` makes it again."]
    return [*done, f"{torn} It was written again."] if torn else done


def _reported(run: Run) -> str:
    """What the report is of, if there is one."""
    return getattr(run.state(), "reported", None) or ""


def _read_estimate(run: Run) -> LogEstimate:
    from pipeline.estimation import LogEstimate
    from pipeline.estimation.stage import ESTIMATE_FILE

    file = run.dir / ESTIMATE / ESTIMATE_FILE
    return first_whole([file], lambda one: LogEstimate.parse(one.read_bytes(), str(one)))


def _verify(page: Path) -> None:
    verify_report(Location.of(page))


def _fault_in(page: Path) -> str | None:
    try:
        first_whole([page], _verify)
    except Damaged as fault:
        return str(fault)
    return None
