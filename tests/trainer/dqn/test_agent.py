"""Targets and losses, worked by hand and against TF-Agents' stock agents."""

import numpy as np
import pytest

from serving.contract import Interface
from tests.trainer.dqn.parts import layout_of, settings_of
from trainer.dqn.agent import Agent
from trainer.dqn.backend import tf
from trainer.dqn.loop import settled
from trainer.experience.replay import Transitions
from trainer.networks.q_network import QNetwork, shifted
from trainer.states import StateLayout

LN2, LN4 = np.log(2), np.log(4)


def layout(shape=(2,), dtype="float32", downsample=1):
    fields = {"env": "table", "atari": False, "frame_skip": 1, "full_action_space": False}
    interface = Interface(
        **fields, actions=("a", "b", "c"), observation_shape=shape, observation_dtype=dtype
    )
    return StateLayout(interface, downsample)


def table_agent(online, target, preset="nature2015", **changes):
    """Linear networks on one-hot states: row 0 of a table is s_tm1's outputs, and row 1 s_t's."""
    settings = settings_of(
        preset=preset, network__linear=True, **{"optimizer__reduction": "mean"} | changes
    )
    networks = [QNetwork(layout(), settings.network) for _ in range(2)]
    for network, table in zip(networks, (online, target), strict=True):
        network.head.kernel.assign(np.float32(table).reshape(2, -1))
    return Agent(*networks, settings), *networks


def batch(actions, rewards, discounts):
    s_tm1, s_t = (tf.one_hot([row] * len(actions), 2) for row in (0, 1))
    numbers = (tf.constant(values, tf.float32) for values in (rewards, discounts))
    return Transitions(s_tm1, tf.constant(actions), *numbers, s_t)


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


def test_huber_on_a_summed_batch():
    agent, *_ = table_agent(ONLINE, TARGET, optimizer__reduction="sum")
    info = agent._loss(batch([1, 0], [1, 0.5], [0.5, 0]), weights=tf.ones(2))
    assert float(info.loss) == pytest.approx((2 - 0.5) + 0.5 * 0.5**2)


def test_one_step_of_the_2015_optimiser_moves_only_the_action_taken():
    agent, online, target = table_agent(ONLINE, TARGET, learning__target_network=False)
    agent.train(batch([1], [1], [0.5]), weights=tf.ones(1))
    # The clipped gradient is -1, so its running mean is -0.05 and its mean square 0.05.
    step = 2.5e-4 / np.sqrt(0.05 - 0.05**2 + 0.01)
    moved = online.head.kernel.numpy() - ONLINE
    assert moved == pytest.approx(np.array([[0, step, 0], [0, 0, 0]]), abs=2e-7)
    assert target.head.kernel.numpy().tolist() == TARGET


def test_settling_lowers_the_rate_on_its_schedule():
    settings = settings_of(settling__start=100, settling__steps=200)
    assert [settled(settings, step) for step in (0, 100, 150, 300, 999)] == [0, 0, 0.25, 1, 1]
    assert settled(settings_of(preset="nature2015"), 10**8) == 0

    agent, online, _ = table_agent(
        ONLINE, TARGET, optimizer__name="adam", optimizer__epsilon=1e-9, settling__rate_share=0.25
    )
    agent.settled.assign(0.5)
    agent.train(batch([1], [1], [0.5]), weights=tf.ones(1))
    # Adam's first step is its rate, here half-way down to a quarter.
    assert online.head.kernel.numpy()[0, 1] - 2 == pytest.approx(2.5e-4 * 0.625, abs=3e-7)


def test_dueling_adds_the_value_to_centred_advantages():
    _, online, _ = table_agent([[10, 1, 2, 6], [0] * 4], np.zeros((2, 4)), network__dueling=True)
    assert online.q_values(tf.one_hot([0], 2)).numpy().tolist() == [[8, 9, 13]]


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
    from tf_agents.trajectories import Trajectory

    rng = np.random.default_rng(0)
    agent, online, target = table_agent(*rng.normal(size=(2, 2, 3)), learning__double=double)
    s_tm1, s_t = np.float32(rng.normal(size=(2, 16, 2)))
    actions, (rewards, discounts, weights) = rng.integers(3, size=16), rng.random((3, 16), "f4")

    stock = (dqn_agent.DdqnAgent if double else dqn_agent.DqnAgent)(
        agent.time_step_spec, agent.action_spec, online, None, target_q_network=target
    )
    middle = tf.ones((16, 2), tf.int32)
    a, r, d = (tf.stack([column, column], 1) for column in (actions, rewards, discounts))
    steps = Trajectory(middle, tf.stack([s_tm1, s_t], 1), a, (), middle, r, d)
    ours = agent._loss(Transitions(s_tm1, actions, rewards, discounts, s_t), weights=weights)
    assert float(ours.loss) == pytest.approx(float(stock._loss(steps, weights=weights).loss))


@pytest.mark.parametrize(
    ("preset", "kernels"),
    [
        ("nips2013", [(8, 8, 4, 16), (4, 4, 16, 32), (2592, 256), (256, 6)]),
        ("nature2015", [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (3136, 512), (512, 6)]),
    ],
)
def test_the_papers_networks(preset, kernels):
    settings = settings_of("pong", preset=preset)
    network = QNetwork(layout_of(settings), settings.network)
    assert [tuple(weight.shape) for weight in network.trainable_weights[::2]] == kernels


@pytest.mark.parametrize(
    ("shape", "dtype", "state"),
    [
        ((21, 16, 3), "uint8", (10, 8, 3)),
        ((4, 12, 12), "float32", (6, 6, 4)),
        ((12, 12), "uint8", (6, 6, 1)),
        ((128,), "uint8", (128,)),
        ((4, 3), "float32", (4, 3)),
    ],
)
def test_any_image_or_vector_fits_the_network(shape, dtype, state):
    network = QNetwork(layout(shape, dtype, downsample=2), settings_of("pong").network)
    states = network.to_states(tf.fill((2, *shape), tf.constant(9, dtype)))
    assert states.shape[1:] == network.layout.shape == state
    assert (states.numpy() == 9).all()
    assert network.q_values(states).shape == (2, 3)


def test_what_stands_still_is_damped_and_what_moves_is_not():
    settings = settings_of("pong", network__still_gain=0.25, network__pixel_gain=255)
    network = QNetwork(layout_of(settings), settings.network)
    network.calibrate(np.full((2, 42, 42, 4), 10, np.uint8))
    state = np.full((1, 42, 42, 4), 10, np.uint8)
    state[0, 0, :3] = [[18, 18, 18, 18], [12, 8, 10, 10], [10, 10, 10, 26]]
    expected = [[2, 2, 2, 2], [2, -2, 0, 0], [-3, -3, -3, 13], [0, 0, 0, 0]]
    inputs = network.scaled(network.centred(state))
    assert inputs.numpy()[0, 0, :4] == pytest.approx(np.array(expected))


def test_a_shift_moves_each_image_whole_and_repeats_its_edges():
    images = np.random.default_rng(0).random((90, 5, 6, 2), "f4")
    moved = shifted(tf.constant(images), 1, tf.constant(7, tf.int64)).numpy()
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    offsets = [
        (y, x)
        for image, whole in zip(moved, padded, strict=True)
        for y, x in np.ndindex(3, 3)
        if np.array_equal(image, whole[y : y + 5, x : x + 6])
    ]
    assert (len(offsets), len(set(offsets))) == (90, 9)

    some = shifted(tf.constant(images), 0.25, tf.constant(7, tf.int64)).numpy()
    assert (some != images).any(axis=(1, 2, 3)).sum() == pytest.approx(20, abs=10)
