"""Sharing the work of equal patches changes no value and no gradient."""

import numpy as np
import pytest

from tests.trainer.parts import layout_of, settings_of
from trainer import envs
from trainer.dqn.backend import tf
from trainer.networks import patches
from trainer.networks.q_network import QNetwork


@pytest.fixture(scope="module")
def observations():
    """Real screens, which repeat, and noise, which does not."""
    rng = np.random.default_rng(0)
    with envs.make_environments(envs.describe("breakout"), settings_of().conditions, 4) as games:
        games.reset(np.arange(4))
        screens = [games.step(rng.integers(4, size=4)).observation for _ in range(21)]
    return np.concatenate([*screens[::10], rng.integers(256, size=(1, 84, 84, 4), dtype="u1")])


@pytest.mark.parametrize(
    ("preset", "changes", "shared"),
    [
        ("fast", {"network__convolution_norm": True}, 3),
        ("fast", {"network__torso": "impala"}, 0),
        ("nature2015", {}, 3),
        ("nips2013", {"network__atoms": 5}, 2),
        ("nature2015", {"network__convolutions": [[3, 4, 4], [5, 4, 2], [4, 1, 1]]}, 1),  # pads
        ("nature2015", {"network__convolutions": [[2, 42, 1]]}, 0),  # too large
        ("nature2015", {"network__linear": True}, 0),
    ],
)
def test_values_and_gradients_are_the_plain_layers(observations, preset, changes, shared):
    settings = settings_of("breakout", preset=preset, **changes)
    network, rng = QNetwork(layout_of(settings), settings.network), np.random.default_rng(1)
    (states,) = network.to_states([tf.constant(observations)])
    network.calibrate([states.numpy()])
    for weight in network.trainable_weights:
        weight.assign_add(rng.normal(0, 0.02, weight.shape).astype("f4"))

    def results(states):
        with tf.GradientTape() as tape:
            outputs = network.outputs(network.centred([states]))
            loss = tf.reduce_sum(tf.sin(outputs))
        return [outputs, *tape.gradient(loss, network.trainable_weights)]

    assert len(patches.suited(network.torso.layers, states.shape)) == shared
    # Only a batch of known size shares patches.
    any_size = tf.TensorSpec([None, *states.shape[1:]], states.dtype)
    sharing, not_sharing = (
        tf.function(results, input_signature=signature, autograph=False)
        for signature in (None, [any_size])
    )
    for ours, plain in zip(sharing(states), not_sharing(states), strict=True):
        largest = np.abs(plain).max()
        assert largest > 0
        np.testing.assert_allclose(ours, plain, rtol=0, atol=1e-4 * largest)


@pytest.mark.parametrize("seed", range(8))
def test_each_distinct_patch_is_kept_once(seed):
    rng = np.random.default_rng(seed)
    kernel, stride = [(2, 1), (3, 2)][seed % 2]
    # Words that differ in one high bit only are what a weak hash would confuse.
    words = (rng.random((5, *rng.integers(3, 12, 2), 2)) < 0.1).astype("u4") << 31
    table, grid = patches._finder(kernel, stride, 2)(words)

    windows = np.lib.stride_tricks.sliding_window_view(words, (kernel, kernel, 2), (1, 2, 3))
    windows = windows[:, ::stride, ::stride].reshape(grid.size, -1)
    assert np.array_equal(table[grid.ravel()], windows)
    assert grid.max() + 1 == len(np.unique(windows, axis=0))
    assert not table[grid.max() + 1 :].any()
