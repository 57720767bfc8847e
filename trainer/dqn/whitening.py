"""Gradients whitened along a layer's inputs, for Adam to follow.

Frames are much alike, so a few directions of a layer's input make nearly all of its kernel's
gradient: on Pong the strongest has a thousand times the power of the 64th. They set the largest
safe learning rate, at which the directions that tell states apart hardly move. So each of the
strongest is scaled down to the power of the last among them. It is a cheap form of SOAP (Vyas et
al. 2024): one side of each kernel, and a low rank.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from trainer.dqn.backend import tf

RANK = 64
PERIOD = 50  # updates between two fits of the directions
MEMORY = 0.7  # how much of one fit is kept for the next
LEAST_POWER = 1e-6  # beside the strongest direction's. Below it is float32's rounding.
TINY = 1e-30  # keeps the directions as they are while there is no gradient

type Gradient = tuple[tf.Tensor, tf.Variable]


class Whitener:
    """For gradients G, `[inputs, outputs]`. Each fit is a step of power iteration on G @ G.T."""

    def __init__(self, inputs: int) -> None:
        rank = min(RANK, inputs // 2)
        directions, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(inputs, rank)))
        self._directions = tf.Variable(directions, False, dtype=tf.float32)
        self._cuts = tf.Variable(tf.zeros((rank, 1)), False)
        self._sums = tf.Variable(tf.zeros((inputs, rank)), False)  # of G @ G.T @ directions
        self.variables = [self._directions, self._cuts, self._sums]

    def __call__(self, gradient: tf.Tensor) -> tf.Tensor:
        along = tf.matmul(self._directions, gradient, transpose_a=True)
        self._sums.assign_add(tf.matmul(gradient, along, transpose_b=True))
        return gradient - self._directions @ (self._cuts * along)

    def fit(self) -> None:
        powers, directions, _ = tf.linalg.svd(self._sums + TINY * self._directions)
        self._directions.assign(directions)
        self._sums.assign(MEMORY * powers * directions)
        powers += LEAST_POWER * powers[0]
        self._cuts.assign(1 - tf.sqrt(powers[-1] / powers)[:, None])


class Whitening:
    """A gradient transformer for a Keras optimiser. What is not a kernel passes as it is."""

    def __init__(self, weights: Sequence[tf.Variable]) -> None:
        inputs = {weight.ref(): weight.shape[:-1].num_elements() for weight in weights}
        self._whiteners = {key: Whitener(count) for key, count in inputs.items() if count > 1}
        self.variables = [v for whitener in self._whiteners.values() for v in whitener.variables]

    def __call__(self, gradients: Iterable[Gradient]) -> list[Gradient]:
        return [(self._whitened(gradient, weight), weight) for gradient, weight in gradients]

    def due(self, updates: int) -> bool:
        """The first fits come sooner, since the directions start at random."""
        early = updates < PERIOD and updates.bit_count() == 1
        return bool(self._whiteners) and (early or updates % PERIOD == 0)

    def fit(self) -> None:
        for whitener in self._whiteners.values():
            whitener.fit()

    def _whitened(self, gradient: tf.Tensor, weight: tf.Variable) -> tf.Tensor:
        whitener = self._whiteners.get(weight.ref())
        if not whitener:
            return gradient
        return tf.reshape(whitener(tf.reshape(gradient, [-1, weight.shape[-1]])), weight.shape)
