"""Is a candidate shown not to be worse? The statistics of the gate, on paired scores."""

from dataclasses import dataclass

import numpy as np

CONFIDENCE = 0.95
# A look before the last must be far surer, so that all of them add little to the 5% of errors.
EARLY_CONFIDENCE = 0.999
# The share of the reference's lead over random play that a candidate may fall short by.
TOLERANCE = 0.05
FIRST_LOOK = 20


@dataclass(frozen=True)
class Verdict:
    passed: bool
    games: int
    candidate: float
    reference: float
    random: float
    lower_bound: float
    """Of the candidate's score minus the reference's: one-sided, at 95%."""
    threshold: float
    """What the lower bound must be above."""


def looks(episodes: int) -> list[int]:
    """The numbers of games after which the scores are looked at: 20, 100, 500, ... and all."""
    games = [FIRST_LOOK]
    while games[-1] < episodes:
        games.append(games[-1] * 5)
    return [*games[:-1], episodes]


def judge(
    candidate: np.ndarray, reference: np.ndarray, random: float, *, last: bool
) -> Verdict | None:
    """Compare scores on the same seeds. Before the `last` look, None unless the case is plain."""
    differences = candidate - reference
    lead = max(float(reference.mean()) - random, 0.0)
    threshold = 0.0 - TOLERANCE * lead
    lower_bound = _lower_bound(differences, CONFIDENCE)
    passed = lower_bound > threshold
    if not last:
        # A few games can all miss a rare collapse. So an early verdict must also survive one more
        # game in which the side that it favours plays no better than random.
        side = 1 if passed else -1
        doubted = np.append(side * differences, -lead)
        if _lower_bound(doubted, EARLY_CONFIDENCE) <= side * threshold:
            return None
    means = float(candidate.mean()), float(reference.mean()), random
    return Verdict(passed, len(differences), *means, lower_bound, threshold)


def _lower_bound(sample: np.ndarray, confidence: float) -> float:
    """Student's one-sided bound on the mean."""
    from scipy.special import stdtrit

    standard_error = sample.std(ddof=1) / np.sqrt(len(sample))
    return float(sample.mean() - stdtrit(len(sample) - 1, confidence) * standard_error)
