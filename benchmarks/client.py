"""The client as an application installs it: with pip, from the last commit, and nothing else."""

import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import ROOT, Figure, run_json

IMPORT = """
import time
started = time.perf_counter()
import serving.client, serving.frames
imported = time.perf_counter()
serving.client.Client("pong").close()
print([imported - started, time.perf_counter() - imported])
"""


def _megabytes(folder: Path) -> float:
    return sum(path.lstat().st_size for path in folder.rglob("*")) / 1e6


def measure(quick: bool) -> list[Figure]:
    with TemporaryDirectory() as folder:
        venv = Path(folder)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        empty = _megabytes(venv)
        source = f"git+{ROOT.absolute().as_uri()}#subdirectory=client"
        subprocess.run([venv / "bin/pip", "install", "-q", source], check=True)
        size = _megabytes(venv) - empty
        python = venv / "bin/python", "-I", "-c", IMPORT
        runs = [run_json(*python) for _ in range(3 if quick else 15)]
    seconds, first = map(statistics.median, zip(*runs, strict=True))
    return [
        Figure("The client alone, installed", size, "MB", limit=200, higher_is_better=False),
        Figure("Its import", seconds, "s", limit=0.3, higher_is_better=False),
        Figure("Making the first Client", first, "s", higher_is_better=False),
    ]
