"""The gate's statistics: against exact results, and in simulations of whole trials."""

import numpy as np
import pytest
from scipy import stats

from pipeline.release.bars import asked_bars
from pipeline.release.gate import BUDGET, FIRST_BUDGET
from pipeline.release.verdict import RISK, Look, Margin, looks, margin
from tests.trials import lognormal, normal, pareto, simulate, student, wins


@pytest.mark.parametrize(("won", "played"), [(20, 20), (15, 20), (3, 10), (90, 100)])
def test_on_wins_and_losses_the_bound_is_clopper_and_pearsons(won, played):
    scores = (np.arange(played) < won).astype(float)
    exact = stats.beta.ppf(0.05, won, played - won + 1)
    assert Margin(scores, 0, 1, played).lower_bound(0.05) == pytest.approx(exact, abs=0.002)


def test_on_many_normal_scores_the_bound_is_near_that_of_a_paired_t_test():
    ours, theirs, random = np.random.default_rng(0).normal([[10], [10], [0]], 3, (3, 50_000))
    test = stats.ttest_1samp(ours - 0.95 * theirs - 0.05 * random, 0, alternative="greater")
    bound = margin(ours, theirs, random).lower_bound(0.05)
    assert bound == pytest.approx(test.confidence_interval(0.95).low, abs=0.001)


def test_ties_pass_once_a_collapse_could_not_have_been_missed():
    # Losing 5% of episodes is the tolerance here. The chance to miss that is 5% after 59.
    for episodes, passed in [(2, False), (56, False), (64, True)]:
        ties = margin(np.ones(episodes), np.ones(episodes), np.zeros(20))
        assert ties.judge(Look(episodes, 0.05, last=True)) is passed
        assert (ties.lower_bound(0.05) > 0) is passed


@pytest.mark.parametrize("score", [0.0, 0.1, -200.0, 1e-9 / 3, 1e12 / 7])
def test_a_tie_with_random_play_is_refused_at_once(score):
    assert simulate(normal(score), None, normal(score), trials=1) == (0, 20)
    assert simulate(normal(score), normal(score), normal(score), trials=1) == (0, 20)


def test_the_looks_share_the_risk():
    assert [look.episodes for look in looks(1000)] == [20, 100, 200, 400, 800, 1000]
    for budget in (2, 20, 21, 100, BUDGET, 10**6):
        assert sum(look.risk for look in looks(budget)) == pytest.approx(RISK)
        assert looks(budget)[-1].episodes == budget


# Each candidate is worse by exactly the tolerance, or no better than random play: the hardest case.
JUST_TOO_BAD = {
    "normal": (normal(0.95, 0.4), normal(1, 0.4), normal(0, 0.4)),
    "a perfect reference": (wins(1 - 0.03625), wins(1), wins(0.275)),
    "win or lose": (wins(0.675), wins(0.7), wins(0.2)),
    "rare wins": (wins(0.095, 0), wins(0.1, 0), normal(0)),
    "all tied": (normal(0.95), normal(1), normal(0)),
    "an uncertain lead": (normal(0.95), normal(1), normal(0, 2)),
    "heavy tails": (student(0.95, 0.1, 2), student(1, 0.1, 2), student(0, 0.1, 2)),
    "long falls": (lognormal(0.95, -0.3, 1.5), normal(1), normal(0)),
    "power-law falls": (pareto(0.95, -0.3, 2.5), normal(1), normal(0)),
    "the reference's jackpots": (normal(0.95), lognormal(1, 1, 1.5), normal(0)),
    "random, normal": (normal(0, 1), None, normal(0, 1)),
    "random, win or lose": (wins(0.275), None, wins(0.275)),
    "random, mostly wins": (wins(0.9), None, wins(0.9)),
    "random's jackpots": (normal(1), None, lognormal(1, 1, 1)),
}


@pytest.mark.parametrize("case", JUST_TOO_BAD)
def test_a_worse_model_passes_about_5_percent_of_the_time_at_most_on_any_budget(case):
    for budget, trials in [(2, 200), (5, 300), (20, 400), (100, 300), (BUDGET, 120)]:
        passed, _ = simulate(*JUST_TOO_BAD[case], budget, trials)
        assert passed <= stats.binom.ppf(0.99, trials, RISK) / trials, budget


@pytest.mark.parametrize("budget", [2, 5, 20, 50])
def test_a_model_that_loses_one_in_ten_never_replaces_a_perfect_one_on_few_episodes(budget):
    assert simulate(wins(0.9), wins(1), wins(0.275), budget)[0] == 0


@pytest.mark.parametrize(
    "scores",
    [
        lambda mean: normal(mean, 0.4),
        lambda mean: wins(0.86 * mean, 0),
        lambda mean: student(mean, 0.23, 3),
        lambda mean: lognormal(mean, 0.3, 1),
    ],
    ids=["normal", "win or lose", "heavy tails", "skewed"],
)
def test_an_equal_model_passes_where_scores_vary_by_two_fifths_of_the_lead(scores):
    assert simulate(scores(1), scores(1), scores(0))[0] >= 0.9


def test_plain_cases_stop_early():
    pong, random = normal(16, 3.5), normal(-20, 1)
    assert simulate(pong, None, random, FIRST_BUDGET) == (1, 20)
    assert simulate(wins(1), None, wins(0.275), FIRST_BUDGET) == (1, 20)
    assert simulate(normal(-10, 3.5), pong, random) == (0, 20)
    assert simulate(wins(1), wins(1), wins(0.275)) == (1, 200)
    passed, episodes = simulate(pong, pong, random)
    assert (passed, episodes < 300) == (1, True)
    assert simulate(pong, None, random, 4)[0] == 1


@pytest.mark.parametrize(
    ("candidate", "random", "minimum", "least", "most"),
    [
        (normal(7.9, 2.6), normal(-770, 90), 7, 0.99, 1),
        (normal(7, 2.6), normal(-770, 90), 7, 0, 0.08),
        (normal(-200), normal(-770, 90), 0, 0, 0),
        (normal(-13), normal(-6e4, 1e4), -13, 1, 1),
        (wins(0.96), wins(0.275), 1, 0, 0.05),
    ],
    ids=["above", "at", "never delivers", "always just reaches it", "collapses now and then"],
)
def test_a_minimum_score_holds_however_badly_random_play_does(
    candidate, random, minimum, least, most
):
    bars = asked_bars(None, None, None, (), minimum)
    assert least <= simulate(candidate, None, random, bars=bars)[0] <= most
