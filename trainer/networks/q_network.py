"""The Q-network: a torso, then a head that is plain or dueling, scalar or categorical."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from serving.contract import FRAME_STACK
from trainer.dqn.backend import Network, keras, tf
from trainer.networks import patches
from trainer.settings import schema as settings
from trainer.states import StateLayout


class QNetwork(Network):
    """States to Q-values `[N, actions]`, or with atoms to logits `[N, actions, atoms]`."""

    def __init__(self, layout: StateLayout, design: settings.Network, seed: int = 0) -> None:
        # The spec only serves to build the layers, and TF-Agents cannot sample a uint8 one.
        super().__init__(tf.TensorSpec(layout.shape, tf.float32), name="QNetwork")
        self.layout, self.design = layout, design
        self.actions = len(layout.interface.actions)
        self.support = np.linspace(design.value_min, design.value_max, design.atoms, dtype="f4")
        # The search for equal patches runs on the CPU, and would hold a GPU up.
        self._by_patches = layout.stacked and not tf.config.get_visible_devices("GPU")
        pixels = layout.is_image and layout.dtype == np.uint8
        self.mean = tf.Variable(tf.zeros(layout.shape), trainable=False)
        self.scale = tf.Variable(
            tf.fill(
                () if layout.is_image else layout.shape, design.pixel_gain / 255 if pixels else 1.0
            ),
            trainable=False,
        )
        self.torso = list(_torso(layout, design, np.random.default_rng(seed)))
        # A head of zeros starts with no preference for any action, and no error to unlearn.
        self.head = keras.layers.Dense(
            (self.actions + design.dueling) * design.atoms, kernel_initializer="zeros"
        )
        self.create_variables()

    @property
    def parameters(self) -> list[tf.Variable]:
        """Every variable, in the order that checkpoints store them."""
        layers = [*self.torso, self.head]
        return [self.mean, self.scale, *(weight for layer in layers for weight in layer.weights)]

    def calibrate(self, states: np.ndarray) -> None:
        """Fit the input's normalisation to a sample of states."""
        self.mean.assign(states.mean(axis=0, dtype=np.float32))
        if not self.layout.is_image:
            deviation = states.std(axis=0, dtype=np.float32)
            self.scale.assign(1 / np.where(deviation > 1e-6, deviation, 1))

    def to_states(self, observations: tf.Tensor) -> tf.Tensor:
        layout, side = self.layout, self.design.downsample
        if layout.channels_first:
            observations = tf.transpose(observations, [0, 2, 3, 1])
        elif layout.is_image and observations.shape.rank == 3:
            observations = observations[..., None]
        if side == 1 or not layout.is_image:
            return observations
        pooled = tf.nn.avg_pool2d(tf.cast(observations, tf.float32), side, side, "VALID")
        return tf.cast(pooled, layout.dtype)

    def call(
        self,
        states: tf.Tensor,
        step_type: Any = None,
        network_state: Any = (),
        training: bool = False,
    ) -> tuple[tf.Tensor, Any]:
        return self.outputs(self.centred(states), training), network_state

    def centred(self, states: tf.Tensor) -> tf.Tensor:
        return tf.cast(states, tf.float32) - self.mean if self.design.normalise else states

    def mixing(self) -> tf.Tensor:
        """The gains, as a matrix on each pixel's four frames."""
        still = (1 - self.design.still_gain) / FRAME_STACK
        return self.scale * (np.eye(FRAME_STACK, dtype="f4") - still)

    def scaled(self, centred: tf.Tensor) -> tf.Tensor:
        x = tf.cast(centred, tf.float32)
        if not self.layout.stacked or self.design.still_gain == 1:
            return x * self.scale
        return tf.reshape(tf.reshape(x, [-1, FRAME_STACK]) @ self.mixing(), [-1, *x.shape[1:]])

    def outputs(self, centred: tf.Tensor, training: bool = False) -> tf.Tensor:
        """`training` gives the same sooner. It needs a batch of fixed size, and calls Python."""
        first = patches.suited(self.torso, centred.shape) if training and self._by_patches else []
        x = patches.convolve(centred, self.mixing(), first) if first else self.scaled(centred)
        for layer in self.torso[len(first) :]:
            x = layer(x)
        x = tf.reshape(self.head(x), [-1, self.actions + self.design.dueling, self.design.atoms])
        if self.design.dueling:
            value, advantages = tf.split(x, [1, self.actions], axis=1)
            x = value + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)
        return x if self.design.atoms > 1 else tf.squeeze(x, 2)

    def expectation(self, outputs: tf.Tensor) -> tf.Tensor:
        """The Q-values that this network's outputs stand for."""
        if self.design.atoms == 1:
            return outputs
        return tf.reduce_sum(tf.nn.softmax(outputs) * self.support, axis=-1)

    def q_values(self, states: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.expectation(self.call(states, training=training)[0])


def shifted(images: tf.Tensor, share: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """A share of the images moved by up to a pixel each way, with their edges repeated."""
    count, height, width, channels = images.shape
    chosen = tf.cast(tf.random.stateless_uniform([count, 1], [seed, 0]) < share, tf.int32)
    offsets = tf.random.stateless_uniform([2, count, 1], [seed, 1], -1, 2, tf.int32)
    down, right = tf.unstack(chosen * offsets)
    rows = tf.clip_by_value(tf.range(height) + down, 0, height - 1)
    columns = tf.clip_by_value(tf.range(width) + right, 0, width - 1)
    pixels = ((tf.range(count)[:, None] * height + rows) * width)[..., None] + columns[:, None]
    return tf.gather(tf.reshape(images, [-1, channels]), pixels)


def _torso(
    layout: StateLayout, design: settings.Network, rng: np.random.Generator
) -> Iterator[keras.layers.Layer]:
    def initializer() -> keras.initializers.Initializer:
        # Uniform within 1 / sqrt(inputs), as in the papers' Torch code.
        seed = int(rng.integers(1, 2**31))
        return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform", seed)

    sides = layout.shape[:2]
    for filters, kernel, stride in design.convolutions * (layout.is_image and not design.linear):
        # A kernel that does not tile the image would never see its last rows, so it is padded.
        tiles = all(side >= kernel and (side - kernel) % stride == 0 for side in sides)
        sides = tuple(math.ceil((side - (kernel - 1) * tiles) / stride) for side in sides)
        padding = "valid" if tiles else "same"
        yield keras.layers.Conv2D(
            filters, kernel, stride, padding, activation="relu", kernel_initializer=initializer()
        )
    yield keras.layers.Flatten()
    for width in design.hidden * (not design.linear):
        yield keras.layers.Dense(width, kernel_initializer=initializer())
        if design.layer_norm:
            # Below 1e-5 Keras avoids its channels-first kernel, which an export must not hold.
            yield keras.layers.LayerNormalization(epsilon=1e-6)
        yield keras.layers.Activation("relu")
