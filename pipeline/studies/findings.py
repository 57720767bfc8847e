"""What a study is given, what it finds, and the page and files made of that."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dqn_core.files import write_whole
from dqn_core.progress import Progress
from dqn_core.records import Stored
from pipeline.report import figures, pages

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Setup:
    out: Path
    seed: int
    runs: int
    progress: Progress

    @property
    def seeds(self) -> list[int]:
        """One for each run. Studies with different seeds share none."""
        return np.random.default_rng(self.seed).integers(2**31, size=self.runs).tolist()

    def track[T](self, jobs: Iterable[T], detail: str = "") -> Iterator[T]:
        listed = list(jobs)
        for done, job in enumerate(listed):
            self.progress(done, len(listed), detail)
            yield job


class Cell(NamedTuple):
    """A table's cell with a coloured tag, whose `tone` is good, warn or bad."""

    tag: str
    tone: str
    detail: str = ""


@dataclass(frozen=True)
class Section:
    heading: str
    text: str
    figures: Sequence[Markup] = ()
    table: Sequence[dict[str, Any]] = ()


@dataclass(frozen=True)
class Findings:
    title: str
    summary: str
    sections: list[Section]
    data: dict[str, Rows]


class StudyData(Stored):
    study: str
    seed: int
    runs: int
    tables: dict[str, Rows]


def write(name: str, findings: Findings, setup: Setup, seconds: float) -> Path:
    data = StudyData(study=name, seed=setup.seed, runs=setup.runs, tables=findings.data)
    page = pages.render(
        "study.html", package=__package__, findings=findings, data=data, seconds=seconds
    )
    write_whole(setup.out / "data.json", data.dump())
    for table, rows in findings.data.items():
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
        write_whole(setup.out / f"{table}.csv", text.getvalue())
    write_whole(setup.out / "report.html", page)
    return setup.out / "report.html"


def select(rows: Rows, **wanted: Any) -> Rows:
    return [row for row in rows if wanted.items() <= row.items()]


@figures.style()
def lines(
    rows: Rows, x: str, y: str, by: str, title: str, label: str = "{}", **axis: Any
) -> Markup:
    """Column `y` over column `x`, with a line for each value of column `by`."""
    figure = Figure()
    axes: Axes = figure.subplots()
    for value in dict.fromkeys(row[by] for row in rows):
        line = select(rows, **{by: value})
        points = np.array([(row[x], row[y]) for row in line], float)  # None leaves a gap
        axes.plot(*points.T, label=label.format(value), marker="o" * (len(line) < 15), markersize=3)
    names = {"xlabel": x.replace("_", " "), "ylabel": y.replace("_", " ")}
    axes.set(title=title, **names | axis)
    for ruler in axes.xaxis, axes.yaxis:
        if ruler.get_scale() == "log":  # its own labels are TeX, which the style turns off
            ruler.set_major_formatter("{x:,g}")
            ruler.set_minor_formatter("")
    figure.legend(loc="outside right center")
    return figures.inline(figure, title)
