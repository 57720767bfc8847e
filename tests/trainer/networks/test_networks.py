import numpy as np
import pytest

from tests.trainer.parts import layout_of, made_up_layout, settings_of
from trainer.networks.architecture import Architecture
from trainer.networks.backend import tf
from trainer.networks.preprocessing import shifted
from trainer.networks.q_network import QNetwork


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
        ((4, 12, 12, 3), "uint8", (6, 6, 12)),
        ((4, 3, 12, 12), "uint8", (6, 6, 12)),
        ((), "float32", ()),
        ((128,), "uint8", (128,)),
        ((4, 3), "float32", (4, 3)),
    ],
)
def test_any_image_or_vector_fits_the_network(shape, dtype, state):
    network = QNetwork(made_up_layout(shape, dtype, downsample=2), settings_of("pong").network)
    (states,) = network.to_states([tf.fill((2, *shape), tf.constant(9, dtype))])
    assert states.shape[1:] == network.layout.row.shape == state
    assert (states.numpy() == 9).all()
    assert network.q_values([states]).shape == (2, 3)


def test_what_stands_still_is_damped_and_what_moves_is_not():
    settings = settings_of("pong", network__still_gain=0.25, network__pixel_gain=255)
    network = QNetwork(layout_of(settings), settings.network).preprocessors[0]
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


@pytest.mark.parametrize("torso", ["plain", "impala"])
@pytest.mark.parametrize("shape", [(21, 16, 3), (42, 42, 4)])
def test_the_shapes_known_without_tensorflow_are_those_that_keras_builds(torso, shape):
    design = settings_of("pong", network__torso=torso, network__layer_norm=False).network
    layout = made_up_layout(shape, "uint8")
    planned = sum(layer.weight_count(at) for layer, at in Architecture(layout, design).layers)
    built = QNetwork(layout, design.model_copy(update={"downsample": 1})).torso.layers
    assert planned == sum(layer.count_params() for layer in built)


def test_an_impala_stage_pools_and_adds_its_blocks():
    options = {
        "network__convolutions": [[1, 3, 1]],
        "network__hidden": [],
        "network__torso": "impala",
    }
    design = settings_of(preset="nature2015", **options).network
    network = QNetwork(made_up_layout((2, 4, 1)), design)
    for kernel in network.trainable_weights[:10:2]:
        kernel.assign(np.pad([[2.0]], 1)[..., None, None])  # each convolution doubles
    image = np.float32([[1, 3, -5, -5], [2, 0, -4, -1]])[None, ..., None]
    # Pooling leaves 6 and -2, each block adds four times what is above 0, and a ReLU ends it.
    assert network.torso([image]).numpy().tolist() == [[6 * 5 * 5, 0]]


def test_categories_become_one_hot_codes_side_by_side():
    layout = made_up_layout((2,), "int64", categories={"observation": ((-1, 3), (5, 2))})
    (codes,) = QNetwork(layout, settings_of().network).centred(
        [tf.constant([[1, 5], [-1, 6]], tf.int64)]
    )
    assert codes.numpy().tolist() == [[0, 0, 1, 1, 0], [1, 0, 0, 0, 1]]


@pytest.mark.parametrize("shape", [(5,), (6, 6, 2)])
def test_the_size_of_observations_does_not_reach_the_torso(shape):
    states, inputs = np.random.default_rng(0).normal(3, 2, (50, *shape)).astype("f4"), []
    for factor in np.float32([1e-8, 1, 1e6]):
        (preprocessor,) = QNetwork(made_up_layout(shape), settings_of().network).preprocessors
        preprocessor.calibrate(states * factor)
        inputs.append(preprocessor.scaled(preprocessor.centred(states * factor)).numpy())
    np.testing.assert_allclose(inputs, [inputs[1]] * 3, atol=1e-4)
