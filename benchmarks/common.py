"""What every benchmark shares. Each has `measure(quick: bool) -> Iterable[Figure]`."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uv import find_uv_bin

ROOT = Path(__file__).parent.parent
KEPT = ROOT / "artifacts/benchmarks"  # runs that are too long to throw away
OLDER_PYTHONS = {"mushroom": "3.11"}  # its NumPy and pygame have no build for ours


@dataclass(frozen=True)
class Figure:
    """One measurement. With a peer, `limit` bounds ours / peer; without one, ours itself."""

    name: str
    ours: float
    unit: str
    peer: float | None = None
    peer_name: str = ""
    limit: float | None = None
    higher_is_better: bool = True

    @property
    def judged(self) -> float:
        return self.ours if self.peer is None else self.ours / self.peer

    @property
    def met(self) -> bool:
        if self.limit is None:
            return True
        return self.judged >= self.limit if self.higher_is_better else self.judged <= self.limit


def timed(work: Callable[[], object]) -> float:
    """The seconds that `work` takes."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def peer_python(name: str) -> Path:
    """The interpreter of a peer's own environment, installed from `peers/NAME.txt` on first use."""
    folder, requirements = ROOT / f".venv-{name}", ROOT / "benchmarks" / "peers" / f"{name}.txt"
    installed, uv = folder / "installed", [find_uv_bin(), "--quiet", "--directory", str(ROOT)]
    if not installed.exists() or installed.read_text() != requirements.read_text():
        python = OLDER_PYTHONS.get(name, sys.executable)
        subprocess.run([*uv, "venv", "--clear", "--python", python, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", folder, "-r", requirements], check=True)
        installed.write_text(requirements.read_text())
    return folder / "bin/python"


def run_json(*command: object, **options: Any) -> Any:
    """Run a program, and parse the last line that it prints."""
    done = subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, **options
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def dqn(*arguments: object, **options: Any) -> Any:
    """Run one of our commands as a user would, and return its JSON result."""
    return run_json(sys.executable, "-m", "pipeline", *arguments, "--json", **options)
