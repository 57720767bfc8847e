"""The stages in order: train, export, evaluate, report, publish. A finished stage is skipped."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput
from dqn_core.files import home_dir, write_whole
from dqn_core.progress import Progress, silent
from pipeline.evaluation import Evaluation, evaluate
from pipeline.evaluation.stage import check_job
from pipeline.release.bars import Against
from pipeline.release.gate import Publication, Terms, publish
from pipeline.release.results import EVALUATION, REPORT
from pipeline.report import write_report
from trainer.runs.folder import Run
from trainer.runs.plan import plan
from trainer.runs.training import Trained, opened, train_and_export

# Given a stage's title and its unit of work, shows that stage's progress while it is entered.
Display = Callable[[str, str], AbstractContextManager[Progress]]


@dataclass(frozen=True)
class Finished(Trained):
    evaluation: Evaluation
    report: Path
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
    terms = job | {"name": name, "episodes": gate_episodes}
    terms |= {"against": against, "min_score": min_score}
    # What a later stage would refuse is refused before hours of training.
    check_job(settings.evaluation.episodes, settings.evaluation.seed, workers, beam_args)
    Terms.of(home, planned.interface, settings.conditions, from_logs=False, **terms)

    with opened(planned):
        with display("Training", "steps") as progress:
            trained = train_and_export(planned, progress)
        with display("Evaluating", "episodes") as progress:
            [evaluation] = evaluate(
                folder.model,
                out=folder.dir / EVALUATION,
                progress=progress,
                **settings.evaluation.model_dump(),
                **job,
            )
        _report(folder, evaluation)
        publication = None
        if publish_model:
            with display("Gate", "episodes") as progress:
                model_id = evaluation.manifest.id
                publication = publish(
                    folder.model, home=home, model_id=model_id, progress=progress, **terms
                )
        _conclude(folder, publication)
    return Finished(
        **vars(trained),
        evaluation=evaluation,
        report=(folder.dir / REPORT),
        publication=publication,
    )


def _conclude(folder: Run, publication: Publication | None) -> None:
    detail = publication.reason if publication else ""
    if publication and publication.refused:
        folder.record(outcome="refused", detail=detail)
    else:
        # A later command overwrites the outcome, but alerts still need the time.
        folder.record(outcome="succeeded", detail=detail, succeeded=datetime.now(UTC).isoformat())


def _report(folder: Run, evaluation: Evaluation) -> None:
    subject = f"{evaluation.manifest.id}/{evaluation.summary.seed}/{evaluation.episodes}"
    page = folder.dir / EVALUATION / REPORT
    if not (
        getattr(folder.state(), "reported", "") == subject
        and page.exists()
        and (folder.dir / REPORT).exists()
    ):
        write_report(evaluation, page)
        write_whole((folder.dir / REPORT), page.read_bytes())
        folder.record(reported=subject)
