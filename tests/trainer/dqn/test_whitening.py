import numpy as np
import pytest

from trainer.dqn.backend import tf
from trainer.dqn.whitening import Whitener, Whitening


def fitted(gradient, fits=30):
    whitener = Whitener(len(gradient))
    for _ in range(fits):
        whitener(tf.constant(gradient, tf.float32))
        whitener.fit()
    return whitener


@pytest.mark.parametrize("scale", [1e-8, 1, 1e4])
def test_the_strongest_half_of_the_directions_fall_to_the_last_among_them(scale):
    rng = np.random.default_rng(0)
    inputs, outputs = (np.linalg.qr(rng.normal(size=(8, 8)))[0] for _ in range(2))
    gradient = scale * inputs * [80, 40, 20, 10, 4, 3, 2, 1] @ outputs
    whitened = fitted(gradient)(tf.constant(gradient, tf.float32)).numpy() / scale
    assert whitened == pytest.approx(inputs * [10, 10, 10, 10, 4, 3, 2, 1] @ outputs, abs=0.01)


def test_a_long_time_without_a_gradient_changes_nothing():
    gradient = tf.constant(np.random.default_rng(0).normal(size=(8, 3)), tf.float32)
    whitened = fitted(np.zeros((8, 3)), fits=300)(gradient)
    assert whitened.numpy() == pytest.approx(gradient.numpy(), abs=1e-4)


def test_a_gradient_of_one_direction_shrinks_and_keeps_its_sign():
    gradient = np.outer(np.arange(1, 9), [1, -2, 3])
    whitened = fitted(gradient)(tf.constant(gradient, tf.float32)).numpy()
    assert whitened == pytest.approx(gradient / 1000, rel=0.3)


def test_a_convolution_is_whitened_over_its_patch_and_a_bias_not_at_all():
    kernel, bias = tf.Variable(tf.zeros((2, 2, 1, 4))), tf.Variable(tf.zeros(4))
    gradients = [(tf.reshape(tf.linalg.diag([9.0, 4, 2, 1]), kernel.shape), kernel)]
    gradients.append((tf.constant([9.0, 4, 2, 1]), bias))
    whitening = Whitening([kernel, bias])
    for _ in range(30):
        (of_kernel, _), (of_bias, _) = whitening(gradients)
        whitening.fit()
    assert of_kernel.numpy().reshape(4, 4) == pytest.approx(np.diag([4, 4, 2, 1]), abs=0.01)
    assert of_bias.numpy().tolist() == [9, 4, 2, 1]
