"""Rules of thumb for small problems, of any quality, and the logs that they leave.

A rule maps a batch of observations to actions. A problem draws one, `spread` away from a good one.
"""

from collections.abc import Callable

import numpy as np

from benchmarks.warehouse import ORDERS, WAREHOUSE
from serving.contract import TODAY
from trainer.envs import describe, make_environments
from trainer.experience.logs import Log

Rule = Callable[[np.ndarray], np.ndarray]


def cartpole(rng: np.random.Generator, spread: float) -> Rule:
    weights = np.array([0.05, 0.2, 3, 1]) + spread * rng.normal(size=4) * [0.3, 0.5, 3, 0.7]
    return lambda states: (states @ weights > 0).astype(np.int64)


def mountain_car(rng: np.random.Generator, spread: float) -> Rule:
    lean, idle = spread * rng.normal(size=2) * [0.02, 0.006]

    def rule(states: np.ndarray) -> np.ndarray:
        push = states[:, 1] + lean * (states[:, 0] + 0.5)
        return np.where(abs(push) < idle, 1, 2 * (push > 0))

    return rule


def lander(rng: np.random.Generator, spread: float) -> Rule:
    tilt, turn, sink, brake = 0.5 * np.exp(spread * 0.7 * rng.normal(size=4))

    def rule(states: np.ndarray) -> np.ndarray:
        x, y, dx, dy, angle, spin, left, right = states.T
        landed = left + right > 0
        side = np.where(landed, 0, turn * (np.clip(tilt * x + dx, -0.4, 0.4) - angle) - spin)
        lift = np.where(landed, 0, sink * (0.55 * abs(x) - y)) - brake * dy
        return np.select([lift > np.maximum(abs(side), 0.05), side < -0.05, side > 0.05], [2, 3, 1])

    return rule


def warehouse(rng: np.random.Generator, spread: float) -> Rule:
    """Order up to a level for each day of the week, as far as the mask allows."""
    levels = np.array([12, 12, 14, 30, 34, 22, 12]) + spread * (
        8 * rng.normal() + 6 * rng.normal(size=7)
    )

    def rule(states: np.ndarray) -> np.ndarray:
        wanted = levels[states["day"]][:, None] - states["stock"] - states["on_order"]
        return np.where(states["action_mask"], abs(ORDERS - wanted), np.inf).argmin(axis=1)

    return rule


def frozen_lake(rng: np.random.Generator, spread: float) -> Rule:
    best = np.array([0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0])
    table = np.where(rng.random(16) < 0.25 * spread, rng.integers(4, size=16), best)
    return lambda states: table[states]


def blackjack(rng: np.random.Generator, spread: float) -> Rule:
    hard, soft = np.array([15, 18]) + spread * 5 * rng.normal(size=2)

    def rule(states: np.ndarray) -> np.ndarray:
        total, _, has_ace = (states[name] for name in states.dtype.names or ())
        return (total < np.where(has_ace, soft, hard)).astype(np.int64)

    return rule


PROBLEMS = {
    "CartPole-v1": cartpole,
    WAREHOUSE: warehouse,
    "FrozenLake-v1": frozen_lake,
    "Blackjack-v1": blackjack,
    "MountainCar-v0": mountain_car,
    "LunarLander-v3": lander,
}


def play(env: str, rule: Rule, episodes: int, seed: int, epsilon: float = 0) -> Log:
    """Whole episodes of a rule that takes a random legal action with the chance `epsilon`."""
    interface, rng = describe(env), np.random.default_rng(seed)
    count, columns = min(episodes, 50), []
    with make_environments(interface, TODAY.on(interface), count) as environments:
        observations = environments.reset(rng.integers(2**31, size=count))
        names, started = np.arange(count), count
        while (wanted := names < episodes).any():
            legal = interface.legal(observations)
            legal = np.ones((count, len(interface.actions))) if legal is None else legal
            chances = epsilon * legal / legal.sum(axis=1, keepdims=True)
            chances[np.arange(count), rule(observations)] += 1 - epsilon
            actions = (chances / rng.exponential(size=chances.shape)).argmax(axis=1)
            step = environments.step(actions)
            row = names, observations, actions, step.reward, step.terminated, step.truncated
            columns.append([one[wanted] for one in (*row, chances[np.arange(count), actions])])
            observations, ended = step.observation, step.terminated | step.truncated
            if ended.any():
                observations = environments.reset(which=ended)
                names[ended] = started + np.arange(ended.sum())
                started += ended.sum()
    names, *arrays = map(np.concatenate, zip(*columns, strict=True))
    order = np.argsort(names, kind="stable")
    seen, actions, rewards, terminated, truncated, chances = (array[order] for array in arrays)
    first = np.diff(names[order], prepend=-1) != 0
    keys = names[order].astype(np.uint64)
    return Log(interface, seen, actions, rewards, terminated, truncated, first, chances, keys)
