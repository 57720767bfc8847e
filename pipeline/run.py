"""The stages in order: train, export, evaluate, report, publish. A finished stage is skipped."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput
from dqn_core.files import home_dir
from dqn_core.progress import Progress, silent
from pipeline.estimation import LogEstimate, estimate
from pipeline.evaluation import Evaluation, evaluate
from pipeline.evaluation.results import REPORT
from pipeline.evaluation.stage import check_job
from pipeline.release import results
from pipeline.release.bars import Against
from pipeline.release.gate import Publication, Terms, publish
from trainer.runs.folder import Run
from trainer.runs.metrics import Callback
from trainer.runs.plan import Plan, plan
from trainer.runs.training import Trained, opened, train_and_export

# Given a stage's title and its unit of work, shows that stage's progress while it is entered.
Display = Callable[[str, str], AbstractContextManager[Progress]]


@dataclass(frozen=True)
class Finished(Trained):
    evaluation: Evaluation | None
    """None for a run on logs alone, which has an `estimate` instead."""
    estimate: LogEstimate | None
    report: Path
    remarks: list[str]
    """What the report says beside its figures, such as that the policy has one action."""
    publication: Publication | None
    """What the gate decided, unless it was not asked."""


def run(
    config_file: Path | str | None = None,
    *,
    home: Path | str | None = None,
    episodes: int | None = None,
    name: str | None = None,
    gate_episodes: int | None = None,
    against: Against = (),
    min_score: float | None = None,
    publish_model: bool = True,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
    display: Display = lambda title, unit: nullcontext(silent),
    callback: Callback | None = None,
    **options: Any,
) -> Finished:
    """Do what is left of a run. The `options` are those of `train`. A refusal is returned.

    `episodes` are the report's. The gate's own budget is `gate_episodes`.
    """
    if not publish_model and (against or min_score is not None or gate_episodes is not None):
        raise BadInput("With --no-publish there is no gate, so its options would do nothing.")
    home = home_dir(home)
    if episodes is not None:
        options["overrides"] = {**(options.get("overrides") or {}), "evaluation.episodes": episodes}
    planned = plan(config_file, home=home, **options)
    folder, settings = planned.run, planned.settings
    job: dict[str, Any] = {"workers": workers, "beam_args": beam_args}
    terms: dict[str, Any] = job | {"name": name, "episodes": gate_episodes}
    terms |= {"against": against, "min_score": min_score}
    # What a later stage would refuse is refused before hours of training.
    from_logs = not planned.simulated
    Terms.of(home, planned.interface, settings.conditions, from_logs=from_logs, **terms)
    if not from_logs:
        places = [folder.model, folder.dir / results.EVALUATION]
        check_job(**settings.evaluation.model_dump(), **job, places=places)

    evaluation = estimated = publication = None
    remarks: list[str] = []
    with opened(planned):
        with display("Training", "steps") as progress:
            trained = train_and_export(planned, progress, callback)
        if from_logs:
            estimated = _estimate(planned, display)
            results.report_estimate(folder, estimated)
            terms["estimate"] = estimated
        else:
            evaluation = _evaluate(planned, display, job)
            remarks = results.report_evaluation(folder, evaluation)
            terms["model_id"] = evaluation.manifest.id
        if publish_model:
            with display("Gate", "episodes") as progress:
                publication = publish(folder.model, home=home, progress=progress, **terms)
        _conclude(folder, publication)
    return Finished(
        **vars(trained),
        evaluation=evaluation,
        estimate=estimated,
        report=folder.dir / REPORT,
        remarks=remarks,
        publication=publication,
    )


def _evaluate(planned: Plan, display: Display, job: dict[str, Any]) -> Evaluation:
    folder, asked = planned.run, planned.settings.evaluation.model_dump()
    with display("Evaluating", "episodes") as progress:
        out = folder.dir / results.EVALUATION
        [evaluation] = evaluate(folder.model, out=out, progress=progress, **asked, **job)
    return evaluation


def _estimate(planned: Plan, display: Display) -> LogEstimate:
    folder, log = planned.run, planned.settings.data.path
    with display("Estimating", "fits") as progress:
        return estimate(folder.model, log, out=folder.dir / results.ESTIMATE, progress=progress)


def _conclude(folder: Run, publication: Publication | None) -> None:
    detail = publication.reason if publication else ""
    if publication and publication.refused:
        folder.record(outcome="refused", detail=detail)
    else:
        # A later command overwrites the outcome, but alerts still need the time.
        folder.record(outcome="succeeded", detail=detail, succeeded=datetime.now(UTC).isoformat())
