"""What torsos are made of. A layer knows its shapes before TensorFlow is loaded to build it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

Shape = tuple[int, ...]
# Gives the initializer of the next kernel.
Initializers = Callable[[], Any]


class Layer(Protocol):
    def output_shape(self, shape: Shape) -> Shape: ...

    def weight_count(self, shape: Shape) -> int: ...

    def build(self, shape: Shape, initializers: Initializers) -> list[Any]:
        """The Keras layers that do this to inputs of this shape."""


@dataclass(frozen=True)
class Convolution:
    """With its ReLU."""

    filters: int
    kernel: int
    stride: int
    layer_norm: bool = False

    def padded(self, shape: Shape) -> bool:
        """A kernel that does not tile the image would never see its last rows."""
        gaps = [side - self.kernel for side in shape[:2]]
        return any(gap < 0 or gap % self.stride for gap in gaps)

    def output_shape(self, shape: Shape) -> Shape:
        lost = 0 if self.padded(shape) else self.kernel - 1
        return (*(math.ceil((side - lost) / self.stride) for side in shape[:2]), self.filters)

    def weight_count(self, shape: Shape) -> int:
        return (self.kernel**2 * shape[2] + 1) * self.filters

    def build(self, shape: Shape, initializers: Initializers) -> list[Any]:
        from trainer.networks.backend import keras

        convolution = keras.layers.Conv2D(
            self.filters,
            self.kernel,
            self.stride,
            "same" if self.padded(shape) else "valid",
            activation=_normalised_relu if self.layer_norm else "relu",
            kernel_initializer=initializers(),
        )
        return [convolution]


@dataclass(frozen=True)
class Dense:
    """With its ReLU."""

    width: int
    layer_norm: bool = False

    def output_shape(self, shape: Shape) -> Shape:
        return (self.width,)

    def weight_count(self, shape: Shape) -> int:
        return (shape[0] + 1) * self.width

    def build(self, shape: Shape, initializers: Initializers) -> list[Any]:
        from trainer.networks.backend import keras

        layers = [keras.layers.Dense(self.width, kernel_initializer=initializers())]
        if self.layer_norm:
            # Below 1e-5 Keras avoids its channels-first kernel, which an export must not hold.
            layers.append(keras.layers.LayerNormalization(epsilon=1e-6))
        return [*layers, keras.layers.Activation("relu")]


def _normalised_relu(x: Any) -> Any:
    """Layer normalisation over the channels, without weights of its own, then ReLU."""
    from trainer.networks.backend import tf

    centred = x - tf.reduce_mean(x, axis=-1, keepdims=True)
    variance = tf.reduce_mean(centred * centred, axis=-1, keepdims=True)
    return tf.nn.relu(centred * tf.math.rsqrt(variance + 1e-3))
