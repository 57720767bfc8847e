"""The stages in order: train, export, evaluate, report, publish. A finished stage is skipped."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn_core.files import home_dir, write_whole
from dqn_core.progress import Progress, silent
from pipeline.evaluation import Evaluation, evaluate
from pipeline.evaluation.stage import check_job
from pipeline.release.gate import Publication, publish
from pipeline.report import write_report
from serving.registry import check_model_name
from trainer.runs.folder import Run
from trainer.runs.plan import plan
from trainer.runs.training import Trained, opened, train_and_export

# In a run's folder.
EVALUATION, REPORT = "evaluation", "report.html"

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
    publish_model: bool = True,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
    display: Display = lambda title, unit: nullcontext(silent),
    **options: Any,
) -> Finished:
    """Do what is left of a run. The `options` are those of `train`. A refusal is returned."""
    home = home_dir(home)
    if episodes is not None:
        options["overrides"] = {**(options.get("overrides") or {}), "evaluation.episodes": episodes}
    planned = plan(config_file, home=home, **options)
    folder, games = planned.run, planned.settings.evaluation
    # What a later stage would refuse is refused before hours of training.
    name = check_model_name(planned.interface.default_name if name is None else name)
    check_job(games.episodes, games.seed, workers, beam_args)
    job: dict[str, Any] = {"workers": workers, "beam_args": beam_args}

    with opened(planned):
        with display("Training", "steps") as progress:
            trained = train_and_export(planned, progress)
        with display("Evaluating", "games") as progress:
            [evaluation] = evaluate(
                folder.model,
                out=folder.dir / EVALUATION,
                progress=progress,
                **games.model_dump(),
                **job,
            )
        _report(folder, evaluation)
        publication = None
        if publish_model:
            with display("Gate", "games") as progress:
                publication = publish(
                    folder.model,
                    home=home,
                    name=name,
                    episodes=max(games.episodes, 2),  # a confidence bound takes two games
                    progress=progress,
                    **job,
                )
        folder.record(
            outcome="refused" if publication and publication.refused else "succeeded",
            detail=publication.reason if publication else "",
        )
    return Finished(
        **vars(trained),
        evaluation=evaluation,
        report=(folder.dir / REPORT),
        publication=publication,
    )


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
