"""No illegal action, and none that the log cannot speak for, in learning or in an export."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from dqn_core.errors import BadInput
from serving.policy import Policy
from tests.environments import Closed
from trainer import classic
from trainer.classic import Linear, Polynomials, QLearning, Table, Transitions
from trainer.classic.support import UNSUPPORTED


@pytest.mark.parametrize("source", ["observation", "info", "method"])
def test_acting_keeps_to_the_mask(source):
    env = Closed(source)  # a closed road raises
    q = Linear(classic.TileCoding(env.observation_space, 1, 3), 3)
    assert classic.control(env, q, QLearning(0.5), discount=0, episodes=60).scores[-20:].mean() > 9
    uniform = classic.collect(env, episodes=5)
    assert (uniform.probabilities == 0.5).all() and (uniform[:7].masks.sum(axis=1) == 2).all()
    q.weights = np.repeat([3, 2, 1], q.features.size)
    greedy = classic.collect(env, classic.epsilon_greedy(q), episodes=5)
    assert np.array_equal(greedy.actions, greedy.masks.argmax(axis=1))


@pytest.mark.parametrize(
    "method",
    [
        classic.lspi,
        lambda *given, **options: classic.lstd(*given, target=(0.5, 0.5), **options),
        lambda *given, **options: classic.learn(*given, QLearning(1), passes=2, **options),
    ],
)
def test_targets_keep_to_the_mask(method):
    # State 1 pays 100 for action 1, which is closed to whoever arrives from state 0.
    masks = [[1, 1], [1, 0], [1, 1]]
    data = Transitions([0, 1, 1], [0, 0, 1], [0, 2, 100], [1, 1, 1], [0, 1, 1], masks=masks)
    q = method(data, Linear(Table(spaces.Discrete(2)), 2), discount=0.5).approximator
    assert q([0])[0, 0] == pytest.approx(1)


def test_a_logged_action_that_its_mask_forbids_is_refused():
    with pytest.raises(BadInput, match=r"actions\[0\] is 1, which its mask forbids"):
        Transitions([0], [1], [0], [0], [True], masks=[[1, 0]])


@pytest.mark.parametrize("features", [Table, lambda space: Polynomials(space, 2)])
def test_lspi_keeps_to_what_a_log_of_costs_supports(features, tmp_path):
    # Action 0 never appears, and action 3 only in state 0, where it is best.
    states, actions = np.r_[np.repeat(np.arange(16), 2), 0], np.r_[[1, 2] * 16, 3]
    rewards = np.array([np.nan, -2, -3, -1])[actions]
    data = Transitions(states, actions, rewards, np.full(33, 5), np.zeros(33))
    q = Linear(features(spaces.Discrete(16)), 4)
    result = classic.lspi(data, q, discount=0.5)
    expected = [[UNSUPPORTED, -4, -5, -3], [UNSUPPORTED, -4, -5, UNSUPPORTED]]
    assert np.allclose(q([0, 9]), expected) and "supports" in result.note
    classic.export_policy(result, tmp_path, "FrozenLake-v1")
    assert np.allclose(Policy(tmp_path).run(np.array([0, 9]))[1], expected)


@pytest.mark.parametrize("env", ["Blackjack-v1", "tests.environments:Closed-v0"])
def test_tuples_and_dicts_export(env, tmp_path):
    made = gymnasium.make(env)
    features = (Table if env == "Blackjack-v1" else classic.TileCoding)(made.observation_space)
    q = Linear(features, made.action_space.n)
    result = classic.control(made, q, QLearning(0.1), discount=1, episodes=100)
    classic.export_policy(result, tmp_path, env)
    policy, best = Policy(tmp_path), classic.epsilon_greedy(q)
    for state in (made.reset(seed=seed)[0] for seed in range(20)):
        mask = state["action_mask"] if isinstance(state, dict) else None
        assert policy(state)[0] == best(state, mask).argmax()


def test_an_exported_table_finds_every_state_whatever_its_size(tmp_path):
    lake = {"desc": ["SFFFFFF", *["FFFFFFF"] * 5, "FFFFFFG"]}  # 49 * (1 / 49) is less than 1
    q = Linear(Table(spaces.Discrete(49)), 4, np.arange(4 * 49))
    classic.export_policy(classic.Result(q, "Given", 1, 0), tmp_path, "FrozenLake-v1", lake)
    assert np.array_equal(Policy(tmp_path).run(np.arange(49))[1], q(np.arange(49)))
