"""The doubly robust correction of fitted values (Jiang and Li, 2016), for a greedy policy.

An episode's weight is the inverse chance that the log took the policy's action at every step so
far. Weights soon fall on a few episodes, so the correction stops when they do, as in Thomas and
Brunskill's j-step returns (2016).
"""

from typing import NamedTuple

import numpy as np

from trainer.experience.logs import Log

# The weights of all episodes, and of those still running, must be worth so many equal ones.
FEWEST_EFFECTIVE, FEWEST_RUNNING = 25, 5
# The share of the weight that may be left in running episodes by a correction that is whole.
NEGLIGIBLE = 0.02


class Importance(NamedTuple):
    weights: np.ndarray
    """Of each row. They are 0 after `steps`."""
    steps: int
    whole: bool
    """Whether they last to the episodes' ends, so that the estimate needs no good fit."""


def importance(log: Log, chosen: np.ndarray) -> Importance:
    """`chosen` is the policy's action in each row."""
    by_row, weights = np.zeros(len(log)), np.ones(len(log.starts))
    if log.probabilities is None:
        return Importance(by_row, 0, False)
    ratios = (chosen == log.actions) / log.probabilities
    for step in range(log.lengths.max()):
        running = log.lengths > step
        rows, left = log.starts[running] + step, weights[running].sum() / weights.sum()
        weights[running] *= ratios[rows]
        if not _usable(weights) or effective_size(weights[running]) < FEWEST_RUNNING:
            return Importance(by_row, step, bool(left <= NEGLIGIBLE))
        by_row[rows] = weights[running]
    return Importance(by_row, int(log.lengths.max()), True)


def corrections(log: Log, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each episode's weighted sum of errors. The `values` must be fitted on other episodes."""
    errors = log.rewards + np.where(log.last, 0, np.roll(values, -1)) - values
    unfinished = log.last & ~log.terminated & ~log.truncated
    return np.add.reduceat(weights * errors * ~unfinished, log.starts)


def effective_size(weights: np.ndarray) -> float:
    """How many equal weights would give a mean that is as precise (Kish)."""
    return float(weights.sum() ** 2 / np.sum(weights**2)) if weights.any() else 0.0


def _usable(weights: np.ndarray) -> bool:
    # They average 1, unless the probabilities are wrong or the log never takes some actions.
    plausible = abs(weights.mean() - 1) <= 3 * weights.std() / np.sqrt(len(weights)) + 1e-3
    return plausible and effective_size(weights) >= FEWEST_EFFECTIVE
