"""Is a candidate shown not to be worse? The statistics of the gate.

Student's bound fails on the scores that agents have: ties have no variance, and a few episodes
all miss a rare collapse. So the bound here is Gaffke's (2005): the Bayesian bootstrap of the
episodes played, and of one more that went as badly for the candidate as any could. It is
Clopper and Pearson's for win-or-lose scores, and tends to Student's for many normal ones.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# The chance that a candidate passes though it is worse than the tolerance allows, over all looks.
RISK = 0.05
# The share of a rival's lead over random play that a candidate may fall short by.
TOLERANCE = 0.05
# At each look before the last, the chance of giving up on a candidate that is just good enough.
REFUSAL_RISK = 0.02
FIRST_LOOK, SECOND_LOOK = 20, 100
# A tail is taken to reach past its last score by three times the spread of its last five.
TAIL, TAIL_REACH = 5, 3


class Look(NamedTuple):
    """A look at the scores so far."""

    episodes: int
    risk: float
    """Its share of `RISK`."""
    last: bool


def looks(budget: int) -> list[Look]:
    """After 20, 100, 200, 400, ... episodes, and after all. The last has at least half the risk."""
    counts = [FIRST_LOOK, *(SECOND_LOOK * 2**power for power in range(budget.bit_length()))]
    early = [count for count in counts if count < budget]
    risk = RISK / max(2 * len(early), 10)
    return [
        *(Look(count, risk, last=False) for count in early),
        Look(budget, RISK - risk * len(early), last=True),
    ]


@dataclass(frozen=True)
class Margin:
    """By how much the candidate's mean score clears a bar, as one term for each episode."""

    terms: np.ndarray
    worst: float
    """The term of an episode that goes as badly for the candidate as any could."""
    best: float
    episodes: int

    def judge(self, look: Look) -> bool | None:
        """Whether the margin is shown to be above zero. None means: play on."""
        if _chance_not_positive(np.append(self.terms, self.worst)) <= look.risk:
            return True
        if look.last or self.best <= 0:
            return False
        hope = _chance_not_positive(-np.append(self.terms, self.best))
        return False if hope <= REFUSAL_RISK else None

    def lower_bound(self, risk: float) -> float:
        """It is above zero just when `judge` passes at this risk."""
        from scipy.optimize import brentq

        terms = np.append(self.terms, self.worst)
        # Terms past the candidate's episodes hold only the noise of random play's mean.
        own = np.r_[np.ones(self.episodes), np.zeros(len(self.terms) - self.episodes), 1]
        reach = np.abs(terms).max() * len(terms)
        if not reach:
            return 0.0
        return float(brentq(lambda x: _chance_not_positive(terms - x * own) - risk, -reach, reach))


def margin(candidate: np.ndarray, rival: np.ndarray | None, random: np.ndarray) -> Margin:
    """The candidate's mean, less the rival's, plus the tolerance. With no rival, less random's.

    All play the same seeds, though random play may have more or fewer of them. The tolerance is
    linear in the means, so the doubt about the rival's lead is in the bound like any other.
    """
    baseline = random[0] + (random - random[0]).mean()  # exact when all are tied
    # What an episode of random play weighs in its mean, beside one of the candidate's in its own.
    weight = (len(candidate) + 1) / (len(random) + 1)
    if rival is None:
        share, bar = 1.0, baseline
        low, high = _extremes(candidate, random)
        collapse, jackpot = baseline - low, weight * (high - baseline)
    else:
        share, bar = TOLERANCE, rival + TOLERANCE * (baseline - rival)
        low, high = _extremes(candidate, rival, random)
        weaker, better = np.clip(sorted([candidate.mean(), rival.mean()]), low, high)
        collapse, jackpot = better - low, high - weaker

    terms = np.zeros(max(len(candidate), len(random)))
    terms[: len(candidate)] = candidate - bar
    terms[: len(random)] -= share * weight * (random - baseline)
    # At worst the candidate collapses or the other side hits the jackpot. At best, the reverse.
    swing = max(collapse, jackpot)
    return Margin(terms, min(-swing, terms.min()), max(swing, terms.max()), len(candidate))


def surplus(candidate: np.ndarray, minimum: float) -> Margin:
    """The candidate's mean less a minimum, with no tolerance, and going by its own scores alone."""
    terms = candidate - np.nextafter(minimum, -np.inf)  # to reach the minimum is enough
    return Margin(terms, terms.min(), terms.max(), len(terms))


def _extremes(*scores: np.ndarray) -> tuple[float, float]:
    """How low and how high a score can be, going by those seen.

    Wins and losses tie at their ends, and get nothing added. A heavy tail gets much.
    """
    seen = np.sort(np.concatenate(scores))
    tail = min(TAIL, *map(len, scores))
    below, above = seen[tail - 1] - seen[0], seen[-1] - seen[-tail]
    return seen[0] - TAIL_REACH * below, seen[-1] + TAIL_REACH * above


def _chance_not_positive(terms: np.ndarray) -> float:
    """The chance that the terms' sum is not positive, under independent exponential weights.

    By Barndorff-Nielsen's saddlepoint formula, which needs no sampling. Only small chances
    matter, so one of about a half or more is given as 1.
    """
    from scipy.optimize import brentq
    from scipy.special import ndtr

    if terms.sum() <= 0.01 * np.linalg.norm(terms):
        return 1.0
    if terms.min() >= 0:
        return 0.0
    terms = terms / -terms.min()
    tilt = brentq(lambda x: np.sum(terms / (1 + x * terms)), 0, 1 - 1e-12)
    root = np.sqrt(2 * np.log1p(tilt * terms).sum())
    score = tilt * np.linalg.norm(terms / (1 + tilt * terms))
    return float(ndtr(-root - np.log(score / root) / root))
