"""One benchmark's figures, each beside its peer and its limit."""

import importlib
import sys

from rich.console import Console
from rich.table import Table

from benchmarks.common import Figure


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _table(name: str, figures: list[Figure]) -> Table:
    table = Table("Figure", "Ours", "Peer", "Ratio", "Limit", "", title=name, title_justify="left")
    for figure in figures:
        bound = ">=" if figure.higher_is_better else "<="
        table.add_row(
            figure.name,
            f"{_number(figure.ours)} {figure.unit}",
            "" if figure.peer is None else f"{_number(figure.peer)}, {figure.peer_name}",
            "" if figure.peer is None else _number(figure.judged),
            "" if figure.limit is None else f"{bound} {_number(figure.limit)}",
            "" if figure.limit is None else "met" if figure.met else "MISSED",
        )
    return table


def run(name: str, quick: bool) -> bool:
    """Whether every limit was met. What was measured before a failure is still printed."""
    figures: list[Figure] = []
    try:
        for figure in importlib.import_module(f"benchmarks.{name}").measure(quick):
            figures.append(figure)
            print(f"{figure.name}: {_number(figure.ours)} {figure.unit}", file=sys.stderr)
    finally:
        console = Console(markup=False, width=None if sys.stdout.isatty() else 150)
        console.print(_table(name, figures))
    return all(figure.met for figure in figures)
