"""Estimates with 95% bootstrap intervals. A statistic works along the last axis of its arrays."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dqn_core.records import Record

RESAMPLES = 2000
MAX_DRAWS = 2000  # in one resample of one stratum

# One array for each stratum, to one value (or a last axis of values) for each resample.
Statistic = Callable[..., np.ndarray]


class Estimate(Record):
    value: float
    ci95: tuple[float, float] | None = None
    """None where the data cannot support an interval."""


def estimate(
    statistic: Statistic,
    strata: Sequence[np.ndarray],
    *,
    interval: bool = True,
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> Estimate:
    value = float(statistic(*strata))
    if not interval or all(len(stratum) < 2 for stratum in strata):
        return Estimate(value=value)
    low, high = np.clip(bootstrap(statistic, strata), *bounds)
    return Estimate(value=value, ci95=(low, high))


def bootstrap(statistic: Statistic, strata: Sequence[np.ndarray]) -> np.ndarray:
    """The two ends of a percentile interval, with each stratum resampled on its own.

    The plain interval is too narrow for a few values, such as three seeds, so it is widened as
    Student's t widens a normal one. A very large sample is resampled at a smaller size, and the
    interval shrunk by the square-root law, so that the cost stops growing.
    """
    from scipy.special import ndtri, stdtrit

    rng = np.random.default_rng(0)
    share = min(1, MAX_DRAWS / min(map(len, strata)))
    resamples = [rng.choice(values, (RESAMPLES, round(len(values) * share))) for values in strata]
    ends = np.quantile(statistic(*resamples), [0.025, 0.975], axis=0)

    sizes = [len(values) for values in strata if len(values) > 1]
    freedom = sum(sizes) - len(sizes)
    widening = math.sqrt(sum(sizes) / freedom) * stdtrit(freedom, 0.975) / ndtri(0.975)
    value = statistic(*strata)
    return value + (ends - value) * widening * math.sqrt(share)


def mean(*strata: np.ndarray) -> np.ndarray:
    """Each stratum weighs the same, whatever its size."""
    return np.mean([values.mean(axis=-1) for values in strata], axis=0)


def median(values: np.ndarray) -> np.ndarray:
    return np.median(values, axis=-1)


def median_of_means(*strata: np.ndarray) -> np.ndarray:
    return np.median([values.mean(axis=-1) for values in strata], axis=0)


def interquartile_mean(*strata: np.ndarray) -> np.ndarray:
    """The mean of the middle half of all the values."""
    ordered = np.sort(np.concatenate(strata, axis=-1))
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The chance that one of our values beats one of theirs, with a tie as a half."""
    from scipy.stats import rankdata

    count = ours.shape[-1]
    ranks = rankdata(np.concatenate([ours, theirs], axis=-1), axis=-1)[..., :count]
    return (ranks.mean(axis=-1) - (count + 1) / 2) / theirs.shape[-1]


def performance_profile(thresholds: np.ndarray, *strata: np.ndarray) -> np.ndarray:
    """The share of the values above each threshold. Each stratum weighs the same."""
    above = ((values[..., None] > thresholds).mean(axis=-2) for values in strata)
    return np.asarray(sum(above)) / len(strata)
