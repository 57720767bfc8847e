"""Should we bootstrap?"""

import itertools

import numpy as np

from pipeline.studies.findings import Findings, Rows, Section, Setup, lines, select
from trainer.classic import (
    TD,
    Linear,
    Sarsa,
    Table,
    TileCoding,
    Transitions,
    collect,
    control,
    learn,
    problems,
)
from trainer.classic.rules import TRACES, Traces

RUNS = 1
# A walk is far cheaper than a drive, so each run has several.
WALKS_A_RUN = 8
WALK_EPISODES, CAR_EPISODES = 10, 50
CAR_STEPS = 440 * CAR_EPISODES  # a run that needs more is off the figure, and is given up
WALK_LAMBDAS, WALK_STEP_SIZES = (0.0, 0.4, 0.8, 0.9, 0.95, 1.0), (0.02, 0.1, 0.2, 0.4, 0.6, 0.9)
CAR_LAMBDAS = (0.0, 0.7, 0.9, 0.95, 0.99)
CAR_STEP_SIZES = {"accumulating": (0.1, 0.2, 0.5, 1.0), "replacing": (0.4, 0.9, 1.4, 1.8)}


def run(setup: Setup) -> Findings:
    walk, car = _walk(setup), _car(setup)
    best_walk, best_car = _best(walk, "error"), _best(car, "steps")
    least, fewest = (
        min(best_walk, key=lambda r: r["error"]),
        min(best_car, key=lambda r: r["steps"]),
    )
    error_axis = {"ylabel": "RMS error", "ylim": (0.2, 0.6)}
    steps_axis = {"ylabel": "steps an episode", "ylim": (140, 440)}
    sections = [
        Section(
            "At each λ's best step size",
            "λ = 0 bootstraps after one step, and λ = 1 never does.",
            [
                lines(best_walk, "lambda", "error", "traces", "Random walk", ylabel="RMS error"),
                lines(best_car, "lambda", "steps", "traces", "Mountain Car", ylabel="steps"),
            ],
        ),
        Section(
            "The 19-state random walk",
            f"TD(λ) on a table: the error over the first {WALK_EPISODES} episodes, on the same "
            f"{WALKS_A_RUN * setup.runs} sets of walks. A line stops where a run diverged.",
            _over_step_size(walk, "error", error_axis),
        ),
        Section(
            "Mountain Car",
            f"Greedy Sarsa(λ) with 8 tilings: the first {CAR_EPISODES} episodes. A line stops "
            "where a run diverged, or left the top of the figure.",
            _over_step_size(car, "steps", steps_axis | {"xlabel": "step size, times 8"}),
        ),
    ]
    summary = (
        f"The random walk's error is least at λ = {least['lambda']:g}, and Mountain Car takes "
        f"the fewest steps at λ = {fewest['lambda']:g}."
    )
    data = {"random_walk": walk, "mountain_car": car}
    return Findings("Should we bootstrap?", summary, sections, data)


def _walk(setup: Setup) -> Rows:
    walk = problems.random_walk()
    truth, table = walk.values()[walk.states], Table(walk.observation_space)
    logs = [
        collect(walk, episodes=WALK_EPISODES, seed=seed + index)
        for seed, index in itertools.product(setup.seeds, range(WALKS_A_RUN))
    ]

    def error(log: Transitions, rule: TD) -> float:
        v, errors = Linear(table), []

        def watch(episode: int) -> None:
            errors.append(problems.rms(v(walk.states) - truth))

        diverged = learn(log, v, rule, discount=1, watch=watch).diverged
        return np.nan if diverged else float(np.mean(errors))

    jobs = itertools.product(TRACES, WALK_LAMBDAS, WALK_STEP_SIZES)
    return [
        _row(traces, lam, size, "error", [error(log, TD(size, lam, traces)) for log in logs])
        for traces, lam, size in setup.track(jobs, "random walk")
    ]


def _car(setup: Setup) -> Rows:
    def steps(traces: Traces, lam: float, size: float, seed: int) -> float:
        env = problems.mountain_car()
        q, rule = Linear(TileCoding(env.observation_space), 3), Sarsa(size / 8, lam, traces)
        result = control(
            env, q, rule, episodes=CAR_EPISODES, steps=CAR_STEPS, discount=1, epsilon=0, seed=seed
        )
        finished = not result.diverged and result.steps < CAR_STEPS
        return float(result.lengths.mean()) if finished else np.nan

    jobs = [(t, lam, size) for t in TRACES for lam in CAR_LAMBDAS for size in CAR_STEP_SIZES[t]]
    return [
        _row(*job, "steps", [steps(*job, seed) for seed in setup.seeds])
        for job in setup.track(jobs, "Mountain Car")
    ]


def _row(traces: str, lam: float, step_size: float, name: str, runs: list[float]) -> dict:
    mean = None if np.isnan(runs).any() else float(np.mean(runs))
    return {"traces": traces, "lambda": lam, "step_size": step_size, name: mean}


def _best(rows: Rows, name: str) -> Rows:
    finished = [row for row in rows if row[name] is not None]
    groups = itertools.groupby(finished, lambda row: (row["traces"], row["lambda"]))
    return [min(group, key=lambda row: row[name]) for _, group in groups]


def _over_step_size(rows: Rows, name: str, axis: dict) -> list:
    return [
        lines(
            select(rows, traces=traces),
            *("step_size", name, "lambda", f"{traces.capitalize()} traces", "λ = {:g}"),
            **axis,
        )
        for traces in TRACES
    ]
