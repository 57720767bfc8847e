"""What least squares gains in data, and what it costs in time."""

import itertools
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pipeline.studies.findings import Findings, Rows, Section, Setup, lines, select
from trainer.classic import (
    TD,
    Fourier,
    Linear,
    MonteCarlo,
    Result,
    collect,
    learn,
    lsmc,
    lstd,
    problems,
)
from trainer.classic.solvers import SOLVERS

RUNS = 10
EPISODES = (2, 5, 10, 20, 50, 100, 200, 500)
SIZES, SAMPLES = (16, 32, 64, 128, 256, 512, 1024), 1000
METHODS: dict[str, Callable[..., Result]] = {
    "TD(0)": partial(learn, rule=TD(lambda step: 0.5 * 200 / (200 + step))),
    "Monte Carlo": partial(learn, rule=MonteCarlo(lambda step: 0.5 * 20 / (20 + step))),
    "LSMC": lsmc,
    "LSTD": lstd,
    "LSTD(0.5)": partial(lstd, lam=0.5),
}


def run(setup: Setup) -> Findings:
    errors, times = _errors(setup), _times(setup)
    td, direct = (
        select(errors, method=name, episodes=10)[0]["error"] for name in ("TD(0)", "LSTD")
    )
    log: dict[str, Any] = {"xscale": "log", "yscale": "log"}
    timed: Callable[..., Any] = partial(lines, x="features", y="seconds", by="method", **log)
    views: dict[str, dict[str, Any]] = {"Error": log, "The first 50 episodes": {"xlim": (0, 50)}}
    sections = [
        Section(
            "Sample efficiency",
            "Boyan's chain with its 4 features. Every method gets the same episodes, once. The "
            "step sizes start at 0.5, and halve in 200 steps for TD and 20 for Monte Carlo.",
            [
                lines(errors, "episodes", "error", "method", title, ylabel="RMS error", **scales)
                for title, scales in views.items()
            ],
        ),
        Section(
            "Time against the number of features",
            "Fourier features on the 1,000-state random walk. A direct solve costs O(n³) whenever "
            "weights are wanted. Sherman-Morrison costs O(n²) a sample, so it pays when they are "
            "wanted after every one. TD costs O(n).",
            [
                timed(select(times, job="batch"), title=f"One solution from {SAMPLES:,} samples"),
                timed(select(times, job="sample"), title="New weights after one more sample"),
            ],
        ),
    ]
    summary = f"After 10 episodes LSTD's error is {direct:.2f}, and that of TD(0) is {td:.2f}."
    return Findings("Least squares", summary, sections, {"errors": errors, "times": times})


def _errors(setup: Setup) -> Rows:
    chain, features = problems.boyan_chain(), problems.boyan_features()
    truth = chain.values()[chain.states]
    logs = [collect(chain, episodes=EPISODES[-1], seed=seed) for seed in setup.seeds]
    rows = []
    for method, episodes in setup.track(itertools.product(METHODS, EPISODES), "errors"):
        starts = [log[: np.flatnonzero(log.ends)[episodes - 1] + 1] for log in logs]
        fits = [METHODS[method](start, Linear(features), discount=1) for start in starts]
        error = np.mean([problems.rms(fit.approximator(chain.states) - truth) for fit in fits])
        rows.append({"method": method, "episodes": episodes, "error": float(error)})
    return rows


def _times(setup: Setup) -> Rows:
    walk = problems.random_walk(1000, jump=100)
    log = collect(walk, steps=SAMPLES, seed=setup.seed)
    rows = []
    for size in setup.track(SIZES, "times"):
        v = Linear(Fourier(walk.observation_space, size - 1))
        x = v.features(log.states[:1])
        td = _seconds(partial(learn, log, v, TD(0.1 / size), discount=1))
        seconds = {("TD(0)", "batch"): td, ("TD(0)", "sample"): td / SAMPLES}
        for name, kind in SOLVERS.items():
            solver, method = kind(np.ones(size)), name.title()
            solve = partial(lstd, log, v, discount=1, solver=name)  # type: ignore[arg-type]
            seconds[method, "batch"] = _seconds(solve)
            seconds[method, "sample"] = _seconds(partial(solver.add, x, x, np.ones(1)))
            seconds[method, "sample"] += _seconds(solver.solve)
        rows += [
            {"job": job, "method": method, "features": size, "seconds": taken}
            for (method, job), taken in seconds.items()
        ]
    return rows


def _seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=2))
