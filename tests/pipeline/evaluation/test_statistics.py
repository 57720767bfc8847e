import numpy as np
import pytest

from pipeline.evaluation import statistics
from pipeline.evaluation.statistics import estimate


def runs(shift):
    """Six games of ten runs."""
    game, run = np.mgrid[:6, :10]
    return ((run * 37 + game * 11 + shift * 5) % 23) / 20 + game**2 / 25 + shift / 10


def test_estimates_equal_those_recorded_from_rliable_1_2_0():
    ours, theirs = runs(1), runs(0)
    assert statistics.interquartile_mean(*ours) == pytest.approx(0.987)
    assert statistics.interquartile_mean(*ours[:5, :3]) == pytest.approx(0.9377777777777779)
    assert statistics.median_of_means(*ours) == pytest.approx(0.89)
    assert statistics.mean(*ours) == pytest.approx(1.0058333333333334)
    improvement = statistics.probability_of_improvement(ours, theirs).mean()
    assert improvement == pytest.approx(0.5666666666666667)
    profile = statistics.performance_profile(np.array([0.5, 1, 1.5, 2]), *ours)
    assert profile == pytest.approx([0.83333333, 0.5, 0.16666667, 0.03333333])


@pytest.mark.parametrize(
    ("statistic", "recorded"),
    [(statistics.interquartile_mean, (0.88267, 1.08367)), (statistics.mean, (0.92333, 1.08583))],
)
def test_intervals_are_rliables_widened_for_ten_seeds(statistic, recorded):
    result = estimate(statistic, list(runs(1)))
    widening = np.sqrt(10 / 9) * 2.005 / 1.96
    expected = result.value + (np.array(recorded) - result.value) * widening
    assert result.ci95 == pytest.approx(expected, abs=0.008)


def test_a_tie_is_half_an_improvement():
    assert statistics.probability_of_improvement(np.array([1, 2]), np.array([1, 1, 3])) == 0.5


@pytest.mark.parametrize(
    ("statistic", "draw", "truth"),
    [
        (statistics.mean, lambda rng: [21 - rng.poisson(4, 100)], 17),
        (statistics.mean, lambda rng: [rng.gamma(2, 50, 100)], 100),
        (statistics.mean, lambda rng: [rng.normal(size=5)], 0),
        (statistics.median, lambda rng: [rng.normal(size=60)], 0),
        (statistics.interquartile_mean, lambda rng: [rng.normal(size=30)], 0),
        # A study of 12 games by 3 seeds, where the plain bootstrap covers about 87%.
        (statistics.interquartile_mean, lambda rng: [*rng.normal(np.c_[-5.5:6], 3, (12, 3))], 0),
        (statistics.mean, lambda rng: [rng.normal(size=2000)], 0),  # resampled at a smaller size
    ],
)
def test_a_95_percent_interval_covers_about_95_percent(statistic, draw, truth, monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 500)
    monkeypatch.setattr(statistics, "MAX_DRAWS", 100)
    rng = np.random.default_rng(1)
    low, high = np.array([estimate(statistic, draw(rng)).ci95 for _ in range(500)]).T
    assert 0.92 <= np.mean((low <= truth) & (truth <= high)) <= 0.98
