"""How often the gate passes a candidate, and after how many episodes, on simulated scores.

Each figure is of 1,000 whole trials on the default budget, with every look. The reference's lead
over random play is 1. A candidate that is 5% worse stands just at the tolerance, which is the
hardest to refuse. Its limit is the promised 5%, plus two standard errors of so many trials.
"""

import math
from collections.abc import Callable
from functools import partial

from benchmarks.common import Figure
from pipeline.release.verdict import RISK


def measure(quick: bool) -> list[Figure]:
    from tests.trials import lognormal, normal, simulate, student, wins

    trials = 50 if quick else 1000
    most = 100 * (RISK + 2 * math.sqrt(RISK * (1 - RISK) / trials))
    kinds: dict[str, Callable[[float], object]] = {
        "normal, deviation 10%": partial(normal, deviation=0.1),
        "normal, deviation 40%": partial(normal, deviation=0.4),
        "Student's t with 3 degrees, deviation 40%": partial(student, scale=0.23, freedom=3),
        "lognormal falls, deviation 40%": partial(lognormal, scale=-0.3, sigma=1),
        "win or lose, deviation 40%": lambda mean: wins(0.86 * mean, 0),
        "win or lose, a perfect reference": lambda mean: wins(mean, 0),
    }
    candidates = {"equal": (1, 90), "5% worse": (0.95, most), "20% worse": (0.8, 1)}
    figures = []
    for kind, scores in kinds.items():
        for candidate, (mean, limit) in candidates.items():
            passed, episodes = simulate(scores(mean), scores(1), scores(0), trials=trials)
            name = f"{kind}, {candidate}"
            figures += [
                Figure(name, 100 * passed, "% pass", limit=limit, higher_is_better=mean == 1),
                Figure(name, episodes, "episodes a side", higher_is_better=False),
            ]
    return figures
