"""A report's three files."""

import csv
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput
from dqn_core.progress import log
from dqn_core.records import Stored
from pipeline.evaluation import Evaluation
from pipeline.evaluation.games import Game
from pipeline.evaluation.plan import fingerprint
from pipeline.evaluation.results import REPORT, SUMMARY
from pipeline.evaluation.storage import Location
from pipeline.report.comparison import Pair, compare
from pipeline.report.recipes import Study
from pipeline.report.references import normalised_mean

MAX_MODELS_FILMED = 2  # in one job: each takes a few seconds


class ReportSummary(Stored):
    """A report's summary.json."""

    report: str
    """The name of the page that this belongs to."""
    models: list[dict[str, Any]]
    pairs: list[Pair]
    study: Study | None


@dataclass(frozen=True)
class Report:
    html: Path | str
    csv: Path | str
    summary_file: Path | str
    summary: ReportSummary


def write_report(
    evaluations: Sequence[Path | str | Evaluation] | Path | str | Evaluation,
    out: Path | str,
    videos: bool = True,
    beam_args: Sequence[str] = (),
) -> Report:
    """Write the page `out` on one evaluation, or comparing several, and its data beside it."""
    page = Location.of(out, beam_args)
    stem, _, suffix = page.name.rpartition(".")
    if suffix.lower() not in ("html", "htm") or not stem:
        raise BadInput(f"The report's name must end in .html, and {out} does not.")
    if isinstance(evaluations, Path | str | Evaluation):
        evaluations = [evaluations]
    read = [e if isinstance(e, Evaluation) else Evaluation.read(e, beam_args) for e in evaluations]
    if not read:
        raise BadInput("Name at least one evaluation to report on.")
    distinct = list({evaluation.folder.address: evaluation for evaluation in read}.values())
    comparison = compare(distinct)

    from pipeline.report.views import comparison_page, model_page  # Matplotlib is slow to load

    alone = len(distinct) == 1
    page.write(model_page(distinct[0], videos) if alone else comparison_page(comparison))
    table = page.parent / f"{stem}.csv"
    table.write(_table(comparison.models).encode("utf-8-sig"))  # or Excel garbles accents
    summary = ReportSummary(
        report=page.name,
        models=[_described(*labelled) for labelled in comparison.models.items()],
        pairs=comparison.pairs,
        study=comparison.study,
    )
    summary_file = page.parent / SUMMARY
    # In its evaluation's own folder, the page has that evaluation's summary.
    if [evaluation.folder.address for evaluation in distinct] != [page.parent.address]:
        if summary_file.exists() and not _belongs_to(summary_file, page):
            summary_file = page.parent / f"{stem}.{SUMMARY}"
        summary_file.write(summary.dump(indent=2))
    return Report(page.place, table.place, summary_file.place, summary)


def write_reports(
    evaluations: Sequence[Evaluation], videos: bool, own_folder: bool
) -> Path | str | None:
    """Give each evaluation of one job its page, and compare them in the folder above.

    Returns the page to open, or None if their conditions forbid a comparison.
    """
    folder = evaluations[0].folder
    videos = videos and len(evaluations) <= MAX_MODELS_FILMED
    for evaluation in evaluations:
        write_report(evaluation, (evaluation.folder / REPORT).place, videos, folder.beam_args)
    if len(evaluations) == 1:
        return (folder / REPORT).place
    # Under a home, the folder above holds other jobs too.
    names = sorted({evaluation.folder.name for evaluation in evaluations})
    name = REPORT if own_folder else f"comparison-{fingerprint(names)}/{REPORT}"
    try:
        return write_report(
            evaluations, (folder.parent / name).place, videos, folder.beam_args
        ).html
    except BadInput as refusal:
        log.warning("No comparison was written. %s", refusal)
        return None


def _described(label: str, evaluation: Evaluation) -> dict[str, Any]:
    manifest, normalised = evaluation.manifest, normalised_mean(evaluation)
    return {
        "label": label,
        "id": manifest.id,
        "game": manifest.interface.env,
        "training_seed": manifest.settings.get("seed"),
        "training_steps": manifest.training.steps,
        "human_normalised": normalised and normalised.model_dump(),
    } | evaluation.summary.model_dump(exclude={"format_version", "manifest"})


def _belongs_to(summary: Location, page: Location) -> bool:
    with suppress(ValueError, KeyError, TypeError):
        return bool(json.loads(summary.read())["report"] == page.name)
    return False


def _table(models: dict[str, Evaluation]) -> str:
    text = io.StringIO()
    table = csv.writer(text)
    columns = Game._fields[:-1]  # the counts of actions do not fit one cell
    table.writerow(["model", "model_id", "game", "training_seed", *columns])
    for label, evaluation in models.items():
        manifest = evaluation.manifest
        about = (label, manifest.id, manifest.interface.env, manifest.settings.get("seed"))
        cells = [_as_text(cell) for cell in about]
        table.writerows([*cells, *game[: len(columns)]] for game in evaluation.games)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
