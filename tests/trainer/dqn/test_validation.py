"""Evaluation during training, on scores that the test decides."""

import json

import numpy as np
import pytest

from tests.trainer.parts import TINY, made_up_layout, settings_of
from trainer.dqn.validation import Validator
from trainer.envs import Timestep
from trainer.experience.source import Episode
from trainer.runs.training import train


class Table:
    """Player and environments at once. A network is a list of the means that it will score."""

    interface = made_up_layout().interface
    endless = False

    def load(self, weights):
        self.mean = weights.pop(0)

    def to_states(self, observations):
        return observations

    def q_values(self, states):
        return np.zeros((2, 3))

    def reset(self, seeds=None, which=None):
        return np.zeros((2, 2))

    def step(self, actions):
        no = np.zeros(2, bool)
        return Timestep(
            self.reset(), self.mean + np.array([-1, 1]), no | (not self.endless), no, no
        )


def validator_of(table=None, **changes):
    table = table or Table()
    return Validator(settings_of(validation__episodes=2, **changes), lambda: table, lambda: table)


def best_of(*networks, **changes):
    validator = validator_of(**changes)
    for step, means in enumerate(networks, 1):
        validator.evaluate(means, step, stopped=lambda: False)
    assert not any(networks), "each plays exactly as often as it has scores"
    return validator


@pytest.mark.parametrize(
    ("networks", "winner"),
    [
        (([5], [50]), 2),  # a wide margin needs no second look
        (([5, 5], [7, -9]), 1),  # a lucky newcomer
        (([7, 0], [5, 5]), 2),  # a lucky holder
        (([5], [7, 7], [5]), 2),
        (([5], [4.9, 4.9]), 2),  # level
    ],
)
def test_one_lucky_evaluation_does_not_win(networks, winner):
    assert best_of(*networks).best.step == winner


def test_a_target_must_be_shown_by_more_than_one_evaluation():
    assert not best_of([20, -20], target_score=10).reached_target
    assert best_of([20, 20], target_score=10).reached_target
    assert best_of([10.8] * 4, target_score=10).reached_target


def test_no_network_plays_more_than_eight_evaluations():
    always_in_reach = [10.75, 10.45, 10.5, 10.5, 10.55, 10.55, 10.55]
    assert not best_of([*always_in_reach, 10.2], target_score=10).reached_target


def test_a_mean_too_close_to_the_target_to_show_it_plays_no_more():
    assert not best_of([10.1], target_score=10).reached_target
    assert not best_of([11, 9.5], target_score=10).reached_target


def test_a_stuck_policy_is_cut_off_and_the_budget_then_skips_evaluations():
    table = Table()
    table.endless = True
    validator = validator_of(table, validation__period=1000, validation__budget=0.5)
    validator.observe([Episode(0, 500)])
    assert validator.evaluate([1], 1000, stopped=lambda: False) == 1500
    due = [validator.due(step, is_last=False) for step in (1999, 2000, 5000, 6000)]
    assert due == [False, False, False, True]
    assert validator.due(2000, is_last=True)


@pytest.mark.parametrize("restarts", [True, False])
def test_a_settled_network_is_evaluated_whatever_the_budget(restarts):
    settling = {"settling__start": 400, "settling__steps": 600, "settling__restarts": restarts}
    validator = validator_of(validation__period=100, validation__budget=1e-6, **settling)
    validator.evaluate([1], 100, stopped=lambda: False)
    assert [validator.due(step, is_last=False) for step in (999, 1008)] == [False, True]
    validator.evaluate([50], 1008, stopped=lambda: False)
    assert [validator.due(step, is_last=False) for step in (1999, 2000)] == [False, restarts]


def test_a_run_stops_at_its_target_and_exports_the_network_that_showed_it(tmp_path):
    options = {"home": tmp_path, "env": "catch", "steps": 10**6, "target_score": 0.7}
    options["overrides"] = TINY | {"validation.period": 1000, "exploration.decay_steps": 2000}
    options["overrides"] |= {"optimizer.learning_rate": 5e-3, "learning.update_period": 8}
    trained = train(**options)
    assert trained.steps < 20_000
    curve = (trained.model_dir / "assets.extra/learning_curve.jsonl").read_text().splitlines()
    assert json.loads(curve[-1])["evaluation"] >= 0.7
    again = train(**options)
    assert (again.steps, again.train_seconds) == (trained.steps, 0)
