"""What `dqn run` adds to a run's folder: the evaluation, its report, and when it succeeded."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from dqn_core.errors import BadInput
from pipeline.evaluation.results import SUMMARY, Summary
from serving.contract import Manifest
from serving.history import History
from trainer.runs.folder import Run

EVALUATION, ESTIMATE, REPORT = "evaluation", "estimate", "report.html"


def evaluated_mean(run: Run) -> float | None:
    """The mean score of the model that the run has now, if that one was evaluated."""
    with suppress(BadInput, OSError):
        summary = Summary.parse((run.dir / EVALUATION / SUMMARY).read_bytes(), SUMMARY)
        if summary.manifest.id == Manifest.read(run.model).id:
            return summary.mean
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
