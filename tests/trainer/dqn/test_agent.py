"""Targets and losses, worked by hand and against TF-Agents' stock agents."""

import numpy as np
import pytest

from tests.trainer.parts import made_up_layout, settings_of
from trainer.dqn import schedules
from trainer.dqn.agent import Agent, Experience
from trainer.dqn.backend import tf
from trainer.networks.head import Target
from trainer.networks.q_network import QNetwork

LN2, LN4 = np.log(2), np.log(4)


def table_agent(online, target, preset="nature2015", **changes):
    """Linear networks on one-hot states: row 0 of a table is s_tm1's outputs, and row 1 s_t's."""
    settings = settings_of(
        preset=preset, network__linear=True, **{"optimizer__reduction": "mean"} | changes
    )
    networks = [QNetwork(made_up_layout(), settings.network) for _ in range(2)]
    for network, table in zip(networks, (online, target), strict=True):
        network.head.dense.kernel.assign(np.float32(table).reshape(2, -1))
    return Agent(*networks, settings), *networks


def batch(actions, rewards, discounts, *legal):
    s_tm1, s_t = (tf.one_hot([row] * len(actions), 2) for row in (0, 1))
    numbers = (tf.constant(values, tf.float32) for values in (rewards, discounts))
    return Experience([s_tm1], tf.constant(actions), *numbers, [s_t], *map(tf.constant, legal))


# The best action in s_t differs between the networks, and every number is a decoy for the others.
ONLINE = [[1, 2, 5], [30, 10, 20]]
TARGET = [[-7, -8, -9], [2, 6, 4]]


@pytest.mark.parametrize(
    ("changes", "errors"),
    [
        ({}, [1 + 0.5 * 6 - 2, 0.5 - 1]),
        ({"learning__double": True}, [1 + 0.5 * 2 - 2, 0.5 - 1]),
        ({"learning__target_network": False}, [1 + 0.5 * 30 - 2, 0.5 - 1]),
        ({"learning__advantage": 0.25}, [1 - 0.25 * 3 + 0.5 * 6 - 2, 0.5 - 0.25 * 4 - 1]),
    ],
)
def test_td_errors(changes, errors):
    agent, *_ = table_agent(ONLINE, TARGET, learning__loss="squared", **changes)
    info = agent._loss(batch([1, 0], [1, 0.5], [0.5, 0]), weights=tf.constant([1.0, 0.5]))
    assert info.extra.numpy() == pytest.approx(np.abs(errors))
    assert float(info.loss) == pytest.approx((errors[0] ** 2 + 0.5 * errors[1] ** 2) / 2)


def test_an_illegal_action_is_never_bootstrapped_from():
    agent, *_ = table_agent(ONLINE, TARGET)
    experience = batch([1], [1], [0.5], [[True] * 3], [[True, False, True]])
    assert agent._loss(experience, weights=tf.ones(1)).extra.numpy() == pytest.approx(
        [1 + 0.5 * 4 - 2]
    )


def test_munchausen_adds_the_log_chance_and_bootstraps_softly():
    # At temperature 1, the online policy in s_tm1 is 1:1:2, and the target's in s_t 1:2:1.
    options = {"learning__munchausen": 0.5, "learning__temperature": 1}
    agent, *_ = table_agent([[0, 0, LN2], [9, 0, 0]], [[9, 9, 0], [0, LN2, 0]], **options)
    info = agent._loss(batch([2, 0], [3, 3], [0.5, 0.5]), weights=tf.ones(2))
    soft_value = LN4  # the logarithm of 1 + 2 + 1
    clipped = -1  # for the logarithm of a quarter
    errors = [3 - 0.5 * LN2 + 0.5 * soft_value - LN2, 3 + 0.5 * clipped + 0.5 * soft_value]
    assert info.extra.numpy() == pytest.approx(errors)


def test_the_conservative_penalty_counts_only_legal_actions():
    agent, *_ = table_agent(
        [[0, np.log(3), 9], [0] * 3], np.zeros((2, 3)), learning__conservative=1
    )
    agent.conservatism.assign(2)
    experience = batch([0], [0], [0], [[True, True, False]], [[True] * 3])
    assert float(agent._loss(experience, weights=tf.ones(1)).loss) == pytest.approx(2 * LN4)


def test_a_histogram_learns_a_gaussian_around_the_squashed_target():
    # The bins -1, 0 and 1 stand for -3, 0 and 3. In s_t, action 1 is surely worth 3.
    options = {"network__head": "histogram", "network__bins": 3, "network__histogram_max": 3}
    online = [[[0, 0, 0], [0, 0, LN2], [0, 0, 0]], np.zeros((3, 3))]
    target = [np.zeros((3, 3)), [[0, 0, 0], [0, 0, 99], [99, 0, 0]]]
    agent, network, _ = table_agent(online, target, **options)
    q_tm1 = 1.25**2 - 1  # the mean bin is 1/4
    assert network.q_values([tf.one_hot([0], 2)])[0].numpy() == pytest.approx(
        [0, q_tm1, 0], abs=1e-6
    )

    info = agent._loss(batch([1], [-0.25], [0.5]), weights=tf.ones(1))
    # The target 1.25 squashes to 0.5. The edges then lie -8/3, -4/3, 0 and 4/3 sigmas from it.
    shares = np.diff([0.00383, 0.09121, 0.5, 0.90879])
    assert float(info.loss) == pytest.approx(shares @ [LN4, LN4, LN2] / shares.sum(), abs=1e-4)
    assert float(info.extra[0]) == pytest.approx(1.25 - q_tm1)


def test_quantile_regression():
    online = [[[9, 9], [0, 4], [9, 9]], np.zeros((3, 2))]
    target = [np.zeros((3, 2)), [[-9, 9], [-1, 5], [0, 1]]]
    agent, *_ = table_agent(online, target, network__head="qr", network__quantiles=2)
    info = agent._loss(batch([1], [1], [0.5]), weights=tf.ones(1))
    # The targets are 0.5 and 3.5. Both lie above the 1/4 quantile, and below the 3/4 one.
    lower, upper = (0.125 + 3) / 2 * 0.25, (3 + 0.125) / 2 * (1 - 0.75)
    assert (float(info.loss), float(info.extra[0])) == pytest.approx((lower + upper, 0))


def test_implicit_quantiles_are_a_function_of_the_fraction():
    options = {"network__head": "iqn", "network__quantiles": 2}
    _, network, _ = table_agent([[1, 2, 3], [0, 0, 0]], np.zeros((2, 3)), **options)
    head, features = network.head, tf.one_hot([0], 2)
    kernel = np.zeros((64, 2), "f4")
    kernel[:2, 0] = [1, -1]  # so that the embedding is 1 - cos(pi tau)
    head.embedding.kernel.assign(kernel)
    even = head.outputs(features)
    assert even.values[0, 1].numpy() == pytest.approx([2 - 2**0.5, 2 + 2**0.5])
    assert head.q_values(even)[0].numpy() == pytest.approx([1, 2, 3])

    drawn = head.outputs(features, seed=tf.constant(5, tf.int64))
    taus = drawn.taus.numpy()[0]
    assert not np.allclose(taus, [0.25, 0.75])
    target = Target(tf.constant([10.0]), tf.zeros(1), even, tf.one_hot([0], 3))
    loss, _ = head.loss(drawn, tf.constant([0]), target, None)
    assert float(loss[0]) == pytest.approx(taus @ (10 - (1 - np.cos(np.pi * taus)) - 0.5))


def test_schedules():
    fast = settings_of("pong", settling__start=100, settling__steps=200)
    steps = (0, 200, 300, 301, 500, 3 * 10**8)
    assert [schedules.decay_progress(fast, step) for step in steps] == [0, 0.5, 1, 0, 0.5, 1]

    annealed = settings_of(
        learning__anneal_steps=100,
        learning__first_n_step=16,
        learning__n_step=1,
        learning__first_discount=0.9,
        learning__discount=0.999,
    )
    horizons = [schedules.horizon(annealed, step) for step in (0, 50, 100, 10**9)]
    assert np.ravel(horizons) == pytest.approx([16, 0.9, 4, 0.99, 1, 0.999, 1, 0.999])


def test_huber_on_a_summed_batch():
    agent, *_ = table_agent(ONLINE, TARGET, optimizer__reduction="sum")
    info = agent._loss(batch([1, 0], [1, 0.5], [0.5, 0]), weights=tf.ones(2))
    assert float(info.loss) == pytest.approx((2 - 0.5) + 0.5 * 0.5**2)


def test_one_step_of_the_2015_optimiser_moves_only_the_action_taken():
    agent, online, target = table_agent(ONLINE, TARGET, learning__target_network=False)
    agent.train(batch([1], [1], [0.5]), weights=tf.ones(1))
    # The clipped gradient is -1, so its running mean is -0.05 and its mean square 0.05.
    step = 2.5e-4 / np.sqrt(0.05 - 0.05**2 + 0.01)
    moved = online.head.dense.kernel.numpy() - ONLINE
    assert moved == pytest.approx(np.array([[0, step, 0], [0, 0, 0]]), abs=2e-7)
    assert target.head.dense.kernel.numpy().tolist() == TARGET


def test_settling_lowers_the_rate_on_its_schedule():
    settings = settings_of(settling__start=100, settling__steps=200, settling__restarts=False)
    assert [schedules.decay_progress(settings, step) for step in (0, 100, 150, 300, 999)] == [
        0,
        0,
        0.25,
        1,
        1,
    ]
    assert schedules.decay_progress(settings_of(preset="nature2015"), 10**8) == 0

    agent, online, _ = table_agent(
        ONLINE, TARGET, optimizer__name="adam", optimizer__epsilon=1e-9, settling__rate_share=0.25
    )
    agent.decay_progress.assign(0.5)
    agent.train(batch([1], [1], [0.5]), weights=tf.ones(1))
    # Adam's first step is its rate, here half-way down to a quarter.
    assert online.head.dense.kernel.numpy()[0, 1] - 2 == pytest.approx(2.5e-4 * 0.625, abs=3e-7)


def test_dueling_adds_the_value_to_centred_advantages():
    _, online, _ = table_agent([[10, 1, 2, 6], [0] * 4], np.zeros((2, 4)), network__dueling=True)
    assert online.q_values([tf.one_hot([0], 2)]).numpy().tolist() == [[8, 9, 13]]


C51 = {"network__atoms": 3, "network__value_min": -1, "network__value_max": 1}
# In s_tm1, action 1 has the odds 1:2:1. In s_t the target prefers action 2, and online action 0.
C51_ONLINE = [[[0, 0, 9], [0, LN2, 0], [9, 0, 0]], [[0, 0, 9], [0, 0, 0], [9, 0, 0]]]
C51_TARGET = [np.zeros((3, 3)), [[LN2, 0, 0], [0, 0, 0], [0, 0, LN2]]]


@pytest.mark.parametrize(
    ("double", "reward", "discount", "projected"),
    [
        # The atoms move to 0, 0.5 and 1, with the chances 1/4, 1/4 and 1/2.
        (False, 0.5, 0.5, [0, 1 / 4 + 1 / 8, 1 / 8 + 1 / 2]),
        (True, 0.5, 0.5, [0, 1 / 2 + 1 / 8, 1 / 8 + 1 / 4]),
        (False, -0.25, 0.0, [1 / 4, 3 / 4, 0]),
        (False, 5.0, 1.0, [0, 0, 1]),
    ],
)
def test_c51_cross_entropy(double, reward, discount, projected):
    agent, *_ = table_agent(C51_ONLINE, C51_TARGET, learning__double=double, **C51)
    info = agent._loss(batch([1], [reward], [discount]), weights=tf.constant([0.5]))
    entropy = np.dot(projected, [LN4, LN2, LN4])
    assert (float(info.loss), float(info.extra[0])) == pytest.approx((entropy / 2, entropy))


@pytest.mark.parametrize("double", [False, True])
def test_the_loss_is_the_stock_agents(double):
    from tf_agents.agents.dqn import dqn_agent
    from tf_agents.networks import Sequential
    from tf_agents.trajectories import Trajectory

    from trainer.dqn.backend import time_step_spec

    rng = np.random.default_rng(0)
    agent, online, target = table_agent(*rng.normal(size=(2, 2, 3)), learning__double=double)
    s_tm1, s_t = np.float32(rng.normal(size=(2, 16, 2)))
    actions, (rewards, discounts, weights) = rng.integers(3, size=16), rng.random((3, 16), "f4")

    def stock_of(network):
        kernel = tf.constant_initializer(network.head.dense.kernel.numpy())
        return Sequential([tf.keras.layers.Dense(3, kernel_initializer=kernel)])

    stock = (dqn_agent.DdqnAgent if double else dqn_agent.DqnAgent)(
        time_step_spec(tf.TensorSpec([2])),
        agent.action_spec,
        stock_of(online),
        None,
        target_q_network=stock_of(target),
    )
    middle = tf.ones((16, 2), tf.int32)
    a, r, d = (tf.stack([column, column], 1) for column in (actions, rewards, discounts))
    steps = Trajectory(middle, tf.stack([s_tm1, s_t], 1), a, (), middle, r, d)
    ours = agent._loss(Experience([s_tm1], actions, rewards, discounts, [s_t]), weights=weights)
    assert float(ours.loss) == pytest.approx(float(stock._loss(steps, weights=weights).loss))
