"""Baird's counterexample."""

import numpy as np

from pipeline.studies.findings import Findings, Rows, Section, Setup, lines, select
from trainer.classic import GTD2, TD, TDC, Linear, Rule, Transitions, collect, learn, problems
from trainer.classic.problems import BAIRD_BEHAVIOUR, BAIRD_TARGET, BAIRD_WEIGHTS

RUNS = 5
STEPS, PERIOD = 3000, 20


def run(setup: Setup) -> Findings:
    rules = {"TD(0)": TD(0.01), "GTD2": GTD2(0.005, 0.05), "TDC": TDC(0.005, 0.05)}
    logs = [
        collect(problems.baird(), BAIRD_BEHAVIOUR, steps=STEPS, max_steps=PERIOD, seed=seed)
        for seed in setup.seeds
    ]
    errors: Rows = []
    weights: Rows = []
    for method, rule in setup.track(rules.items()):
        means = np.mean([_follow(rule, log) for log in logs], axis=0).tolist()
        for index, (projected, value, *ws) in enumerate(means):
            at = {"method": method, "step": index * PERIOD}
            errors.append(at | {"projected_error": projected, "value_error": value})
            weights += [at | {"weight": i, "value": w} for i, w in enumerate(ws, 1)]
    last = {row["method"]: row["projected_error"] for row in errors}
    summary = (
        f"In {STEPS:,} steps the projected Bellman error goes from "
        f"{errors[0]['projected_error']:.1f} to {last['TD(0)']:,.0f} under TD(0), "
        f"to {last['GTD2']:.3f} under GTD2, and to {last['TDC']:.3f} under TDC."
    )
    sections = [
        Section(
            "The errors",
            "Every reward is 0, so the true values are 0, and the features can represent them. "
            "The behaviour visits seven states evenly, while the target policy always goes to the "
            "last. Gradient TD descends the projected error, and its value error lags far behind.",
            [
                lines(errors, "step", error, "method", title, yscale="log")
                for error, title in [
                    ("projected_error", "RMS projected Bellman error"),
                    ("value_error", "RMS value error"),
                ]
            ],
        ),
        Section(
            "The weights",
            "The step size is 0.01 for TD(0), and 0.005 for TDC with 0.05 for its second weights.",
            [
                lines(select(weights, method=method), "step", "value", "weight", method, "w{}")
                for method in ("TD(0)", "TDC")
            ],
        ),
    ]
    data = {"errors": errors, "weights": weights}
    return Findings("Baird's counterexample", summary, sections, data)


def _follow(rule: Rule, log: Transitions) -> list[list[float]]:
    """Both errors and the weights, at the start and after each period."""
    baird, v = problems.baird(), Linear(problems.baird_features(), weights=BAIRD_WEIGHTS)
    path = []

    def watch(episode: int) -> None:
        errors = baird.projected_error(v, BAIRD_TARGET), problems.rms(v(baird.states))
        path.append([*errors, *v.weights])

    watch(0)
    learn(log, v, rule, discount=baird.discount, target=BAIRD_TARGET, watch=watch)
    return path
