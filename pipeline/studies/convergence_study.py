"""The lecture's tables of convergence, each cell beside an experiment."""

from collections.abc import Callable
from typing import Any

from pipeline.studies import trials
from pipeline.studies.findings import Cell, Findings, Rows, Section, Setup, select

RUNS = 1
KINDS = ("table", "linear", "non-linear")
ON, OFF, CONTROL = "Prediction, on-policy", "Prediction, off-policy", "Control"
LECTURE = {
    ON: {
        "Monte Carlo": "yes yes yes",
        "TD(0)": "yes yes no",
        "TD(λ)": "yes yes no",
        "Gradient TD": "yes yes yes",
        "LSMC": "yes yes",
        "LSTD": "yes yes",
    },
    OFF: {
        "Monte Carlo": "yes yes yes",
        "TD(0)": "yes no no",
        "TD(λ)": "yes no no",
        "Gradient TD": "yes yes yes",
        "LSMC": "yes yes",
        "LSTD": "yes yes",
    },
    CONTROL: {
        "Monte Carlo": "yes chatters no",
        "Sarsa": "yes chatters no",
        "Q-learning": "yes no no",
        "Gradient Q-learning": "yes yes no",
        "LSPI": "yes chatters",
    },
}
TEXTS = {
    ON: f"TD(λ) has λ = {trials.LAMBDA}, and gradient TD is TDC. A run has converged if its error "
    "fell to a tenth, and diverged if it grew a hundredfold.",
    OFF: "The same, with importance ratios. On Baird's counterexample, gradient methods are judged "
    "by the projected Bellman error that they descend.",
    CONTROL: "A run chatters if its values stay bounded while its greedy policy keeps changing. "
    "With the spiral there is one action, so only the evaluation inside control is tried.",
}
TONES = {"converged": "good", "diverged": "bad"}
# The worst outcome that each entry of the lecture allows.
WORST = {"yes": "converged", "chatters": "chattered", "no": "diverged"}
ORDER = ("converged", "chattered", "unsettled", "diverged")


def run(setup: Setup) -> Findings:
    cells = [
        {"task": task, "method": method, "approximator": kind, "lecture": claim}
        for task, methods in LECTURE.items()
        for method, claims in methods.items()
        for kind, claim in zip(KINDS, claims.split(), strict=False)
    ]
    experiments: dict[str, Callable[[str, str, int], trials.Outcome]] = {
        ON: trials.on_policy,
        OFF: trials.off_policy,
        CONTROL: trials.controlled,
    }
    for cell in setup.track(cells):
        trial = experiments[cell["task"]]
        outcomes = [trial(cell["method"], cell["approximator"], seed) for seed in setup.seeds]
        cell |= max(outcomes, key=lambda outcome: ORDER.index(outcome.measured))._asdict()
    gaps = [ORDER.index(cell["measured"]) - ORDER.index(WORST[cell["lecture"]]) for cell in cells]
    summary = (
        f"Of {len(cells)} cells, {gaps.count(0)} behaved as tabulated, "
        f"{sum(gap < 0 for gap in gaps)} better and {sum(gap > 0 for gap in gaps)} worse. "
        "“No” and “chatters” say what can happen on some problem, so a method may do better on "
        "the one tried."
    )
    sections = [Section(task, TEXTS[task], table=_table(cells, task)) for task in LECTURE]
    return Findings("What converges?", summary, sections, {"cells": cells})


def _table(cells: Rows, task: str) -> Rows:
    rows = []
    for method in LECTURE[task]:
        row: dict[str, Any] = {"Method": method} | {kind.capitalize(): "" for kind in KINDS}
        for cell in select(cells, task=task, method=method):
            row[cell["approximator"].capitalize()] = Cell(
                f"lecture: {cell['lecture']} · here: {cell['measured']}",
                TONES.get(cell["measured"], "warn"),
                f"{cell['problem']}: {cell['evidence']}",
            )
        rows.append(row)
    return rows
