"""Estimates from logs: right where the answer is known, and withheld where it cannot be."""

import csv
import dataclasses

import numpy as np
import pytest

from benchmarks.estimates import try_pair
from benchmarks.rules import cartpole, play
from benchmarks.warehouse import WAREHOUSE
from pipeline.estimation import estimate, estimator, write_estimate_report
from pipeline.estimation.estimator import estimate_policy
from serving.contract import Interface
from tests.browser import open_page
from tests.models import linear_model, masked_model
from trainer.experience.logs import Log

COINS = Interface(
    env="log",
    atari=False,
    frame_skip=1,
    full_action_space=False,
    actions=("0", "1"),
    observation_shape=(1,),
    observation_dtype="float32",
)


def coins(lengths, chance=0.5, ending="truncated", width=1):
    """Action 1, taken with `chance`, earns 1. Observations are noise."""
    rng, rows = np.random.default_rng(0), sum(lengths)
    actions = (rng.random(rows) < chance).astype(np.int64)
    names = np.repeat(np.arange(len(lengths), dtype=np.uint64), lengths)
    last = np.diff(names, append=0) != 0
    return Log(
        interface=COINS.model_copy(update={"observation_shape": (width,)}),
        observations=rng.random((rows, width), np.float32),
        actions=actions,
        rewards=actions.astype(np.float32),
        terminated=last & (ending == "terminated"),
        truncated=last & (ending == "truncated"),
        first=np.roll(last, 1),
        probabilities=np.where(actions, chance, 1 - chance),
        keys=names,
    )


def always(action):
    return lambda batch: np.full(len(batch), action)


def without_probabilities(log):
    return dataclasses.replace(log, probabilities=None)


def test_the_estimate_is_undiscounted_and_stops_at_the_time_limit():
    log = without_probabilities(coins([40] * 50))
    better, worse = estimate_policy(log, always(1)), estimate_policy(log, always(0))
    assert (better.mean, better.method) == (pytest.approx(40), "fitted Q evaluation")
    assert (worse.mean, better.logged_mean) == (0, pytest.approx(20, abs=1))
    assert better.ci95[0] < 39.9  # episodes that agree are no proof
    assert (better.passed, worse.passed) == (True, False)
    assert better.reason.startswith("Shown") and "estimate from logs" in better.reason


def test_episodes_cut_off_at_any_length_do_not_flatter_the_policy():
    log = without_probabilities(coins([10, 50] * 30))
    assert estimate_policy(log, always(1)).mean == pytest.approx(30)


@pytest.mark.parametrize("length", [1, 10])
def test_episodes_that_terminate_on_a_count_keep_their_length_and_last_reward(length):
    log = without_probabilities(coins([length] * 400, ending="terminated"))
    noise = np.random.default_rng(0).normal(0, 0.01, len(log))
    log = dataclasses.replace(log, rewards=log.rewards + noise - 5 * log.terminated)
    result = estimate_policy(log, always(1))
    assert (result.mean, result.horizon_known) == (pytest.approx(length - 5, abs=0.2), True)


def test_probabilities_give_an_estimate_where_no_fit_could():
    log = coins([2] * 3000, ending="terminated", width=100)
    robust = estimate_policy(log, always(1))
    assert robust.method == "doubly robust" and robust.passed
    assert robust.ci95[0] < 2 <= robust.ci95[1] and np.ptp(robust.ci95) < 0.5
    assert not estimate_policy(without_probabilities(log), always(1)).trusted
    wrong = dataclasses.replace(log, probabilities=log.probabilities / 2)
    assert not estimate_policy(wrong, always(1)).trusted


DOUBTS = {
    "needs 20 episodes": coins([40] * 19),
    "covers 0% of the policy's actions": coins([40] * 50, chance=0),
    "would rest on about": coins([40] * 50, chance=0.02),
    "followed by another": coins([1] * 50),
    "neither terminated nor truncated": coins([40] * 50, ending=None),
}


@pytest.mark.parametrize(("doubt", "log"), DOUBTS.items(), ids=DOUBTS)
def test_a_thin_log_gives_no_number_and_no_pass(doubt, log):
    result = estimate_policy(log, always(1))
    assert (result.mean, result.ci95, result.passed) == (None, None, False)
    assert "No estimate can be trusted" in result.reason and doubt in result.reason


@pytest.mark.parametrize("elsewhere", [0, 0.5], ids=["never", "in other states"])
def test_one_step_that_the_log_never_tried_is_not_taken_to_be_harmless(elsewhere):
    log = coins([30] * 100, chance=elsewhere, ending="terminated")
    interface = COINS.model_copy(update={"categories": {"observation": ((0, 30),)}})
    actions = np.where(log.steps == 5, 0, log.actions)
    costs = -1 - np.random.default_rng(0).random(len(log)) + actions
    log = dataclasses.replace(
        log, interface=interface, observations=log.steps[:, None], actions=actions, rewards=costs
    )
    result = estimate_policy(
        without_probabilities(log), lambda batch: (batch[:, 0] == 5) | bool(elsewhere)
    )
    assert not result.trusted and result.coverage < 0.2


def test_the_interval_allows_for_a_time_limit_that_the_log_never_reached():
    rule = cartpole(np.random.default_rng(0), 0)
    log = play("CartPole-v1", rule, 60, seed=0, epsilon=0.7)
    result = estimate_policy(log, rule)
    assert result.horizon == log.lengths.max() < 300 and not result.horizon_known
    assert result.passed and result.mean <= result.horizon and result.ci95[1] > 500


def test_of_a_large_log_a_sample_is_used(monkeypatch):
    monkeypatch.setattr(estimator, "MOST_ROWS", 1000)
    result = estimate_policy(coins([10] * 500), always(1))
    assert (result.episodes, result.logged_episodes) == (100, 500)


def test_intervals_hold_the_truth_and_worse_policies_fail():
    pairs = [try_pair(WAREHOUSE, seed, truth_episodes=50) for seed in range(100, 116)]
    given = [pair for pair in pairs if pair.estimate.trusted]
    worse = [pair for pair in pairs if pair.truth < pair.logged_truth]
    assert len(given) >= 4 and sum(pair.held for pair in given) >= 0.9 * len(given)
    assert len(worse) >= 4 and not any(pair.estimate.passed for pair in worse)


@pytest.fixture
def shop_log(tmp_path):
    """The model of `masked_model` takes action 0 here, which earns 3 a step."""
    rng = np.random.default_rng(0)
    with (tmp_path / "log.csv").open("w", newline="") as file:
        table = csv.writer(file)
        inputs = ["observation.day", "observation.stock", "action_mask"]
        table.writerow(["episode", *inputs, "action", "profit", "terminated"])
        for row, action in enumerate(rng.integers(3, size=3000)):
            table.writerow([row // 10, 0, [2, 1], [1, 1, 1], action, 3 - action, False])
    return tmp_path / "log.csv"


def test_a_model_is_estimated_once_and_reported(tmp_path, shop_log, monkeypatch):
    model = masked_model(tmp_path / "model")
    options = {"columns": {"reward": "profit"}, "out": tmp_path / "out"}
    result = estimate(model, shop_log, **options)
    assert (result.summary()["mean"], result.episodes) == (pytest.approx(30), 300)

    kept = tmp_path / "out/estimate.json"
    kept.write_text(kept.read_text().replace('"episodes": 300', '"episodes": 900'))
    assert estimate(model, shop_log, **options) == result
    monkeypatch.delattr(estimator, "estimate_policy")
    assert estimate(model, shop_log, **options) == result

    page = open_page(write_estimate_report(result, tmp_path / "report.html"), width=390)
    assert page.title == "An estimated 30.0 an episode" and "real score" in page.text
    assert len(page.images) == 2 and all(page.images) and not (page.outside or page.overflows)


def test_a_model_trained_on_logs_is_judged_on_the_held_out_episodes(tmp_path):
    rows = ["0,[0 0 0 0],0,1,false", *(f"{episode},[0 0 0 0],0,1,true" for episode in range(20))]
    (tmp_path / "log.csv").write_text("\n".join(["episode,state,action,reward,terminated", *rows]))
    data = {"path": "log.csv", "columns": {"observation": "state"}}
    model = linear_model(tmp_path / "model", "CartPole-v1", settings={"data": data})
    result = estimate(model, tmp_path / "log.csv")
    assert (result.held_out, result.episodes, result.logged_episodes) == (True, 4, 20)
    assert (result.horizon, result.horizon_known) == (500, True)


def test_the_report_says_when_no_estimate_can_be_trusted(tmp_path):
    log = coins([40] * 50, chance=0)
    log = dataclasses.replace(log, interface=COINS.model_copy(update={"actions": ("<b>", "<i>")}))
    page = write_estimate_report(estimate_policy(log, always(1)), tmp_path / "r.html").read_text()
    assert "No estimate can be trusted" in page and "<td>&lt;i&gt;</td>" in page
