"""Experiments of the lecture and the papers. Each file has a `run` that returns `Findings`."""

import importlib
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput, unknown
from dqn_core.files import home_dir
from dqn_core.progress import Progress, silent

STUDIES = {
    "mountain-car": "The cost-to-go surface as it is learnt, and the learning curve.",
    "lambda": "Should we bootstrap? Error and steps over lambda and the step size.",
    "baird": "Off-policy TD diverges, and gradient TD does not.",
    "convergence": "The tables of what converges, each cell beside a measurement.",
    "least-squares": "Sample efficiency against TD, and time against the number of features.",
    "lspi-chain": "LSPI's policy after each iteration.",
    "dqn-ablation": "Replay and fixed targets, on and off.",
    "atari-2013": "The seven games of the 2013 paper, each trained to the paper's score.",
}
TRAIN_A_DQN = ("dqn-ablation", "atari-2013")


@dataclass(frozen=True)
class Study:
    """A finished study. `data` holds its tables by name, each a list of rows."""

    name: str
    out: Path
    report: Path
    summary: str
    seconds: float
    data: dict[str, list[dict[str, Any]]]


def study(
    name: str,
    out: Path | str | None = None,
    *,
    home: Path | str | None = None,
    seed: int = 0,
    runs: int | None = None,
    progress: Progress = silent,
    **training: Any,
) -> Study:
    """Run a study, and write its page and data in `out`, by default HOME/studies/NAME.

    `runs` is how many seeds each figure averages. Those that train a DQN take `training` options:
    `env`, `preset`, `steps`, `episodes` and `overrides`.
    """
    spelt = "-".join(name.lower().replace("_", " ").split())
    if spelt not in STUDIES:
        raise unknown("study", name, STUDIES)
    training = {key: value for key, value in training.items() if value not in (None, {})}
    if training and spelt not in TRAIN_A_DQN:
        raise BadInput(f"Only dqn-ablation and atari-2013 take {' and '.join(training)}.")
    if seed < 0 or not (runs is None or 1 <= runs <= 1000):
        raise BadInput("seed must be at least 0, and runs from 1 to 1,000.")
    folder = Path(out).expanduser().absolute() if out else home_dir(home) / "studies" / spelt
    if (folder / "report.html").exists() and not (folder / "data.json").exists():
        raise BadInput(f"{folder} holds a report that is not a study's. Choose another folder.")
    _check_writable(folder)

    from pipeline.studies.findings import Setup, write

    started = time.perf_counter()
    module = importlib.import_module(f"{__name__}.{spelt.replace('-', '_')}_study")
    setup = Setup(folder, seed, runs or module.RUNS, progress)
    findings = module.run(setup, **training)
    seconds = time.perf_counter() - started
    report = write(spelt, findings, setup, seconds)
    return Study(spelt, folder, report, findings.summary, seconds, findings.data)


def _check_writable(folder: Path) -> None:
    """Before the work, and without making the folder."""
    try:
        tempfile.TemporaryFile(dir=next(p for p in (folder, *folder.parents) if p.exists())).close()
    except OSError as error:
        raise BadInput(f"Cannot write in {folder}: {error.strerror}.") from None
