"""Run the benchmarks, and print each figure beside its peer and its limit."""

import argparse
import importlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.common import Figure

NAMES = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[!_]*.py")
    if "def measure(" in path.read_text()
)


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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, and no long training")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark named {', '.join(unknown)}")
    console, met = Console(markup=False, width=None if sys.stdout.isatty() else 150), True
    for name in arguments.names or NAMES:
        measure = importlib.import_module(f"benchmarks.{name}").measure
        # A process of its own keeps one benchmark's threads and memory from the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures = process.submit(measure, arguments.quick).result()
        console.print(_table(name, figures))
        met &= all(figure.met for figure in figures)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
