"""The default recipe on two cores and on one, timed over 8,000 steps after the first 1,000."""

import os

from benchmarks.common import Figure
from benchmarks.training import GAMES, steps_per_second


def _speed_on(cores: int, game: str, steps: int) -> float:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    return steps_per_second(
        steps, f"--env={game}", preexec_fn=lambda: os.sched_setaffinity(0, allowed)
    )


def measure(quick: bool) -> list[Figure]:
    steps = 1000 if quick else 8000
    return [
        Figure(
            f"Two cores, {game}",
            _speed_on(2, game, steps),
            "steps/s",
            _speed_on(1, game, steps),
            "one core",
            1.8,
        )
        for game in GAMES
    ]
