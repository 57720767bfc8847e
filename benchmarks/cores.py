"""The default recipe on two cores and on one, and what a step's time on one core is made of.

Training is timed over 8,000 steps after the first 1,000. Acting alone is the same with no updates,
and the emulators alone take random actions.
"""

import os
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.common import Figure
from benchmarks.training import GAMES, steps_per_second
from serving.contract import TODAY
from trainer import envs

EMULATORS = 16


def _speed_on(cores: int, env: str, steps: int, *options: str) -> float:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    return steps_per_second(
        steps, f"--env={env}", *options, preexec_fn=lambda: os.sched_setaffinity(0, allowed)
    )


def _emulators_speed(game: str, steps: int) -> float:
    interface = envs.describe(game)
    rng = np.random.default_rng(0)
    rounds = rng.integers(len(interface.actions), size=(steps // EMULATORS, EMULATORS))
    with envs.make_environments(interface, TODAY, EMULATORS) as emulators:
        emulators.reset(np.arange(EMULATORS))
        started = time.perf_counter()
        for actions in rounds:
            emulators.step(actions)
        return rounds.size / (time.perf_counter() - started)


def _cost(name: str, speed: float) -> Figure:
    return Figure(name, 1e6 / speed, "µs a step", higher_is_better=False)


def measure(quick: bool) -> Iterator[Figure]:
    steps = 1000 if quick else 8000
    for game in GAMES:
        two, one = (_speed_on(cores, game, steps) for cores in (2, 1))
        yield Figure(f"Two cores, {game}", two, "steps/s", one, "one core", 1.8)
        acting = _speed_on(1, game, steps, "--set=learning.update_period=1M")
        yield _cost(f"Acting alone, {game}", acting)
        yield _cost(f"The emulators alone, {game}", _emulators_speed(game, steps))
    yield _cost("Training on one core, CartPole", _speed_on(1, "CartPole-v1", steps))
