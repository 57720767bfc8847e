"""Run the benchmarks, and fail if a limit is missed."""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.runner import run

NAMES = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[!_]*.py")
    if "def measure(" in path.read_text()
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, and no long training")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark named {', '.join(unknown)}")
    met = True
    for name in arguments.names or NAMES:
        # A process of its own keeps one benchmark's threads and memory from the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            met &= process.submit(run, name, arguments.quick).result()
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
