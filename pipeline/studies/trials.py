"""The experiment behind each cell of the convergence tables."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from trainer import classic
from trainer.classic import (
    Approximator,
    Linear,
    Result,
    Rule,
    Table,
    Transitions,
    collect,
    learn,
    problems,
)
from trainer.classic.checks import Schedule
from trainer.classic.problems import BAIRD_BEHAVIOUR, BAIRD_TARGET, BAIRD_WEIGHTS, Spiral, rms

LAMBDA = 0.3
EVEN, UNEVEN = (0.5, 0.5), (0.6, 0.4)
RULES: dict[str, Callable[..., Rule]] = {
    "Monte Carlo": classic.MonteCarlo,
    "TD(0)": classic.TD,
    "TD(λ)": partial(classic.TD, lam=LAMBDA),
    "Gradient TD": classic.TDC,
    "Sarsa": classic.Sarsa,
    "Q-learning": classic.QLearning,
    "Gradient Q-learning": classic.GradientQ,
}
SOLVED: dict[str, Callable[..., Result]] = {"LSMC": classic.lsmc, "LSTD": classic.lstd}


class Outcome(NamedTuple):
    problem: str
    measured: str
    evidence: str


def on_policy(method: str, kind: str, seed: int) -> Outcome:
    if kind == "non-linear":
        return _spiral(method, seed, Spiral())
    return _boyan(method, kind, seed, EVEN)


def off_policy(method: str, kind: str, seed: int) -> Outcome:
    if kind == "non-linear":
        return _spiral(method, seed, Spiral(), off_policy=True)
    # Baird's rewards are all 0, which least squares would get right without trying.
    if kind == "table" or method in SOLVED:
        return _boyan(method, kind, seed, UNEVEN)
    return _baird(method, seed)


def controlled(method: str, kind: str, seed: int) -> Outcome:
    if kind == "non-linear":
        return _spiral(method, seed, Spiral(actions=1))
    if method == "LSPI":
        return _lspi(kind, seed)
    if kind == "linear" and "Q-learning" in method:
        return _baird_control(method, seed)
    return _control(method, kind, seed)


def _judge(
    problem: str, error: Callable[[], float], fit: Callable[[], Result], name: str = "error"
) -> Outcome:
    before, result, after = error(), fit(), error()
    if result.diverged or after > 100 * before:
        measured = "diverged"
    else:
        measured = "converged" if after < before / 10 else "unsettled"
    return Outcome(
        problem, measured, f"{name} {before:.2g} → {after:.2g} in {result.steps:,} steps"
    )


def _falling(first: float, halved_at: int) -> Schedule:
    return lambda step: first * halved_at / (halved_at + step)


def _boyan(method: str, kind: str, seed: int, behaviour: tuple[float, float]) -> Outcome:
    chain = problems.boyan_chain()
    v = Linear(Table(chain.observation_space) if kind == "table" else problems.boyan_features())
    log, truth = collect(chain, behaviour, episodes=1500, seed=seed), chain.values()[chain.states]
    fit = SOLVED.get(method) or partial(learn, rule=RULES[method](_falling(0.1, 3000)))
    if method == "Gradient TD":
        fit = partial(learn, rule=classic.TDC(_falling(0.2, 3000), 0.002))
    return _judge(
        "Boyan's chain",
        lambda: rms(v(chain.states) - truth),
        lambda: fit(log, v, discount=1, target=EVEN),
    )


def _baird(method: str, seed: int) -> Outcome:
    # Monte Carlo needs episodes that end.
    baird = problems.baird().episodic() if method == "Monte Carlo" else problems.baird()
    v = Linear(problems.baird_features(), weights=BAIRD_WEIGHTS)
    log, rule = collect(baird, BAIRD_BEHAVIOUR, steps=10_000, seed=seed), RULES[method](0.005)
    fit = partial(learn, log, v, rule, discount=baird.discount, target=BAIRD_TARGET)
    if method == "Gradient TD":
        error = partial(baird.projected_error, v, BAIRD_TARGET)
        return _judge("Baird's counterexample", error, fit, "projected error")
    return _judge("Baird's counterexample", lambda: rms(v(baird.states)), fit)


def _baird_control(method: str, seed: int) -> Outcome:
    baird = problems.baird()
    q = Linear(problems.baird_features(), 2, np.r_[np.zeros(8), BAIRD_WEIGHTS])
    log = collect(baird, BAIRD_BEHAVIOUR, steps=20_000, seed=seed)

    def error() -> float:
        """These features can fit any values, so projecting the Bellman error changes nothing."""
        values = q(baird.states)
        return rms(baird.backup(values.max(axis=1)) - values)

    fit = partial(learn, log, q, RULES[method](0.01), discount=baird.discount)
    return _judge("Baird's counterexample", error, fit, "projected error")


@lru_cache(4)
def _ring_log(actions: int, behaviour: tuple[float, float] | None, seed: int) -> Transitions:
    return collect(problems.ring(actions).episodic(), behaviour, steps=30_000, seed=seed)


def _spiral(method: str, seed: int, v: Approximator, off_policy: bool = False) -> Outcome:
    ring = problems.ring(v.actions or 2).episodic()
    log = _ring_log(ring.actions, UNEVEN if off_policy else None, seed)

    def scaled(size: float) -> Schedule:
        """Steps shrink as the gradient grows, so that the weight never leaps a turn."""
        return lambda step: size * math.exp(-2 * Spiral.TWIST.real * v.weights.item())

    passes = 2 if method == "Monte Carlo" else 1  # its way in is the slowest
    sizes = (0.2, 0.02) if "Gradient" in method else (0.2,)
    rule, target = RULES[method](*map(scaled, sizes)), EVEN if off_policy else None
    return _judge(
        "Tsitsiklis and Van Roy's spiral",
        lambda: rms(v(ring.states)),
        lambda: learn(log, v, rule, discount=1, target=target, passes=passes),
    )


def _control(method: str, kind: str, seed: int) -> Outcome:
    corridor, episodes = problems.corridor().episodic(), 3000
    space = corridor.observation_space
    q = Linear(Table(space) if kind == "table" else classic.Aggregation(space, 1), actions=2)
    policies = []
    result = classic.control(
        corridor,
        q,
        RULES[method](_falling(0.05, 2000)),
        episodes=episodes,
        discount=1,
        epsilon=0.2,
        seed=seed,
        watch=lambda episode: policies.append(q(corridor.states).argmax(axis=1)),
    )
    changes = int(np.diff(policies[episodes // 2 :], axis=0).any(axis=1).sum())
    optimal = (policies[-1] == corridor.optimal_q()[corridor.states].argmax(axis=1)).all()
    measured = "diverged" if result.diverged else "chattered" if changes else "converged"
    if measured == "converged" and kind == "table" and not optimal:
        measured = "unsettled"
    problem = "The short corridor" + (", its states alike" if kind == "linear" else "")
    evidence = f"the policy changed {changes} times in the last {episodes // 2:,} episodes"
    return Outcome(problem, measured, evidence)


def _lspi(kind: str, seed: int) -> Outcome:
    """Whether LSPI cycles depends on the samples, so it is given many sets."""
    chain, sets = problems.chain(20), 30
    space = chain.observation_space
    features = Table(space) if kind == "table" else classic.Polynomials(space, 4)
    logs = [collect(chain, steps=200, max_steps=1, seed=seed + index) for index in range(sets)]
    cycles = sum(
        not classic.lspi(log, Linear(features, 2), discount=chain.discount).converged
        for log in logs
    )
    evidence = f"the policy cycled on {cycles} of {sets} sets of 200 samples"
    return Outcome("The 20-state chain", "chattered" if cycles else "converged", evidence)
