"""The report on an estimate: one self-contained HTML page."""

from pathlib import Path

import numpy as np

from dqn_core.files import write_whole
from pipeline.estimation.results import LogEstimate
from pipeline.evaluation.statistics import Estimate
from pipeline.report.pages import render


def write_estimate_report(estimate: LogEstimate, path: Path | str) -> Path:
    from pipeline.report import figures, plots

    ours = _value(estimate.mean, estimate.ci95)
    logged = _value(estimate.logged_mean, estimate.logged_ci95)
    beside = chosen = None
    with figures.style():
        if ours and logged:
            rows = [("This model, estimated", 0, ours), ("The logged policy", 1, logged)]
            beside = plots.intervals(rows, "mean over episodes")
        if estimate.actions:
            shares = np.array([action.chosen for action in estimate.actions])
            chosen = plots.action_shares([action.name for action in estimate.actions], shares)
    values = {"ours": ours, "logged": logged, "beside": beside, "chosen": chosen}
    path = Path(path).expanduser()
    write_whole(path, render("estimate.html", "pipeline.estimation", estimate=estimate, **values))
    return path


def _value(mean: float | None, ci95: tuple[float, float] | None) -> Estimate | None:
    return None if mean is None else Estimate(value=mean, ci95=ci95)
