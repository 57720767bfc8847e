import numpy as np
import pytest
from scipy import stats

from pipeline.release.verdict import judge, looks

TRIALS = 1000


def simulate(candidate, reference, random, episodes=100):
    """How often the gate passes, and its mean number of games. Each side draws its own scores."""
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(TRIALS):
        ours, theirs = candidate(rng, episodes), reference(rng, episodes)
        judged = (judge(ours[:n], theirs[:n], random, last=n == episodes) for n in looks(episodes))
        verdicts.append(next(filter(None, judged)))
    return np.mean([v.passed for v in verdicts]), np.mean([v.games for v in verdicts])


def normal(mean, deviation):
    return lambda rng, games: rng.normal(mean, deviation, games)


def test_the_bound_and_the_threshold_by_hand():
    # The differences are -1, 0, 1, 0: their standard error is 0.408, and Student's t is 2.353.
    verdict = judge(np.array([9.0, 20, 31, 20]), np.array([10.0, 20, 30, 20]), random=0, last=True)
    assert verdict.lower_bound == pytest.approx(-0.9608, abs=1e-4)
    assert verdict.threshold == -1
    assert verdict.passed
    assert not judge(np.array([9.0, 20, 31, 20]), np.array([10.0, 20, 30, 20]), 1, last=True).passed


def test_the_bound_is_that_of_a_paired_t_test():
    ours, theirs = np.random.default_rng(0).normal(10, 3, (2, 50))
    expected = stats.ttest_rel(ours, theirs, alternative="greater").confidence_interval(0.95).low
    assert judge(ours, theirs, 0, last=True).lower_bound == pytest.approx(expected)


def test_a_tie_passes_beside_a_good_reference_but_does_not_beat_random_play():
    scores = np.full(100, 21.0)
    assert judge(scores, scores, random=-21, last=True).passed
    assert not judge(scores, scores, random=21, last=True).passed


def test_the_looks():
    assert [looks(n) for n in (2, 20, 21, 100, 1000)] == [
        [2],
        [20],
        [20, 21],
        [20, 100],
        [20, 100, 500, 1000],
    ]


@pytest.mark.parametrize(
    ("lead", "least", "most"),
    [(1.1, 0.999, 1), (1, 0.95, 1), (0.95, 0.03, 0.07), (0.8, 0, 0)],
    ids=["better", "equal", "at the tolerance", "20% worse"],
)
def test_pass_rates_on_scores_like_pongs(lead, least, most):
    passed, _ = simulate(normal(-20 + 36 * lead, 3.5), normal(16, 3.5), random=-20)
    assert least <= passed <= most


@pytest.mark.parametrize(
    ("lead", "episodes", "least", "most"),
    [(1.2, 100, 0.97, 1), (1, 100, 0.18, 0.28), (1, 1500, 0.93, 1), (0.8, 100, 0, 0.001)],
    ids=["better", "equal", "equal, with more games", "20% worse"],
)
def test_pass_rates_on_scores_that_vary_by_two_fifths(lead, episodes, least, most):
    passed, _ = simulate(normal(100 * lead, 40), normal(100, 40), 0, episodes)
    assert least <= passed <= most


def test_a_model_that_is_a_little_better_but_collapses_now_and_then_does_not_pass_early():
    def brittle(rng, games):
        return np.where(rng.random(games) < 0.2, 0, 101.0)

    assert simulate(brittle, normal(100, 0.1), random=0)[0] == 0


def test_a_first_version_must_beat_random_play():
    assert simulate(normal(0, 1), normal(0, 1), random=0)[0] < 0.07


def test_a_plain_case_takes_twenty_games():
    assert simulate(normal(16, 3.5), normal(-20, 1), random=-20) == (1, 20)
    assert simulate(normal(-10, 3.5), normal(16, 3.5), random=-20) == (0, 20)
