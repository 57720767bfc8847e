"""The gate's trials on simulated scores. Each player draws its own, whatever the seed."""

import numpy as np

from pipeline.release.bars import RANDOM_PLAY, Bar
from pipeline.release.gate import BUDGET
from pipeline.release.trial import Trial

REFERENCE = Bar("no worse than the reference", "reference", rival="reference")


def normal(mean, deviation=0):
    return lambda rng, n: rng.normal(mean, deviation, n)


def wins(chance, loss=-1.0):
    return lambda rng, n: np.where(rng.random(n) < chance, 1.0, loss)


def student(mean, scale, freedom):
    return lambda rng, n: mean + scale * rng.standard_t(freedom, n)


def lognormal(mean, scale, sigma):
    """A negative scale has the long tail below."""
    return lambda rng, n: mean + scale * (rng.lognormal(-(sigma**2) / 2, sigma, n) - 1)


def pareto(mean, scale, shape):
    return lambda rng, n: mean + scale * (rng.pareto(shape, n) * (shape - 1) - 1)


class WordlessTrial(Trial):
    def _explain(self, *_):
        return ""  # the numbers for a reason cost more than the verdict


def simulate(candidate, reference, random, budget=BUDGET, trials=200, bars=None):
    """How often the gate passes, and how many episodes it plays on average."""
    rng = np.random.default_rng(0)
    draws = {"candidate": candidate, "reference": reference, "random": random}
    bars = bars or [REFERENCE if reference else RANDOM_PLAY]

    def one():
        scores = {who: draw(rng, max(budget, 20)) for who, draw in draws.items() if draw}

        def play(players, episodes):
            return [scores[who][:episodes] for who in players]

        trial = WordlessTrial(play, "id", "candidate", "random")
        return trial.judge(bars, budget).passed, len(trial.scores["id"])

    return tuple(np.mean([one() for _ in range(trials)], axis=0))
