"""A report's three files."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput
from dqn_core.progress import log
from dqn_core.records import Stored, digest
from pipeline.evaluation import Evaluation
from pipeline.evaluation.episodes import PlayedEpisode
from pipeline.evaluation.results import REPORT, SUMMARY
from pipeline.evaluation.seal import sealed
from pipeline.evaluation.storage import Location
from pipeline.report import words
from pipeline.report.comparison import Comparison, Pair, compare
from pipeline.report.groups import GroupComparison
from pipeline.report.random_play import RandomPlay, random_plays, warnings
from pipeline.report.references import normalised_mean

MAX_MODELS_FILMED = 2  # in one job: each takes a few seconds


class ReportSummary(Stored):
    """A report's summary.json."""

    report: str
    """The name of the page that this belongs to."""
    models: list[dict[str, Any]]
    pairs: list[Pair]
    study: GroupComparison | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    html: Path | str
    csv: Path | str
    summary_file: Path | str
    summary: ReportSummary
    remarks: list[str]
    """What a reader of the figures alone would miss, as sentences for a terminal."""


def write_report(
    evaluations: Sequence[Path | str | Evaluation] | Path | str | Evaluation,
    out: Path | str,
    videos: bool = True,
    beam_args: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Report:
    """Write the page `out` on one evaluation, or comparing several, and its data beside it.

    `notes` are sentences for the top of the page.
    """
    page = Location.of(out, beam_args)
    stem, _, suffix = page.name.rpartition(".")
    if suffix.lower() not in ("html", "htm") or not stem:
        raise BadInput(f"The report's name must end in .html, and {out} does not.")
    if isinstance(evaluations, Path | str | Evaluation):
        evaluations = [evaluations]
    read = [e if isinstance(e, Evaluation) else Evaluation.read(e, beam_args) for e in evaluations]
    if not read:
        raise BadInput("Name at least one evaluation to report on.")
    comparison = compare(read)
    return _write(page, comparison, random_plays(read), videos, notes)


def _write(
    page: Location,
    comparison: Comparison,
    randoms: Mapping[str, RandomPlay],
    videos: bool,
    notes: Sequence[str] = (),
) -> Report:
    from pipeline.report.views import comparison_page, model_page  # Matplotlib is slow to load

    first, *others = comparison.models.values()
    if others:
        html, remarks = comparison_page(comparison, randoms, notes), comparison.other_simulators
    else:
        random = randoms.get(first.folder.address)
        html, remarks = model_page(first, random, videos, notes), _remarks(first, random)
    stem = page.name.rpartition(".")[0]
    table = page.parent / f"{stem}.csv"
    # With a byte-order mark, or Excel garbles accents. A path need not be UTF-8.
    rows = _table(comparison.models).encode("utf-8-sig", "replace")
    table.write(rows)
    page.write(sealed(html.encode(errors="replace"), rows))
    summary = ReportSummary(
        report=page.name,
        models=[
            _described(label, one, randoms.get(one.folder.address))
            for label, one in comparison.models.items()
        ],
        pairs=comparison.pairs,
        study=comparison.groups,
        notes=tuple(notes),
    )
    summary_file = page.parent / SUMMARY
    # In its evaluation's own folder, the page has that evaluation's summary.
    if others or first.folder.address != page.parent.address:
        if summary_file.exists() and not _belongs_to(summary_file, page):
            summary_file = page.parent / f"{stem}.{SUMMARY}"
        summary_file.write(summary.dump(indent=2))
    return Report(page.place, table.place, summary_file.place, summary, remarks)


def write_reports(
    evaluations: Sequence[Evaluation], videos: bool, own_folder: bool
) -> tuple[Path | str | None, list[Report]]:
    """Give each evaluation of one job its page, and compare them in the folder above.

    Returns the page to open, or None if their conditions forbid a comparison, and their reports.
    """
    folder = evaluations[0].folder
    videos = videos and len(evaluations) <= MAX_MODELS_FILMED
    randoms = random_plays(evaluations)
    reports = [_write(one.folder / REPORT, compare([one]), randoms, videos) for one in evaluations]
    if len(evaluations) == 1:
        return reports[0].html, reports
    # Under a home, the folder above holds other jobs too.
    names = sorted({evaluation.folder.name for evaluation in evaluations})
    name = REPORT if own_folder else f"comparison-{digest([names])}/{REPORT}"
    try:
        comparison = compare(evaluations)
    except BadInput as refusal:
        log.warning("No comparison was written. %s", refusal)
        return None, reports
    return _write(folder.parent / name, comparison, randoms, videos).html, reports


def _remarks(evaluation: Evaluation, random: RandomPlay | None) -> list[str]:
    beside = words.random_text(random).replace("\N{MINUS SIGN}", "-") if random else ""
    return list(
        filter(None, [words.what_if_text(evaluation), beside, *warnings(evaluation, random)])
    )


def _described(label: str, evaluation: Evaluation, random: RandomPlay | None) -> dict[str, Any]:
    manifest, normalised = evaluation.manifest, normalised_mean(evaluation)
    return {
        "label": label,
        "id": manifest.id,
        "game": manifest.interface.env,
        "training_seed": manifest.settings.get("seed"),
        "training_steps": manifest.training.steps,
        "human_normalised": normalised and normalised.model_dump(),
        "what_if": evaluation.summary.what_if,
        "random": random and random.model_dump(),
        "warnings": warnings(evaluation, random),
    } | evaluation.summary.model_dump(exclude={"format_version", "manifest", "episodes_checksum"})


def _belongs_to(summary: Location, page: Location) -> bool:
    with suppress(ValueError, KeyError, TypeError):
        return bool(json.loads(summary.read())["report"] == page.name)
    return False


def _table(models: dict[str, Evaluation]) -> str:
    text = io.StringIO()
    table = csv.writer(text)
    columns = PlayedEpisode._fields[:-1]  # the counts of actions do not fit one cell
    table.writerow(["model", "model_id", "game", "training_seed", *columns])
    for label, evaluation in models.items():
        manifest = evaluation.manifest
        about = (label, manifest.id, manifest.interface.env, manifest.settings.get("seed"))
        cells = [_as_text(cell) for cell in about]
        table.writerows([*cells, *one[: len(columns)]] for one in evaluation.games)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
