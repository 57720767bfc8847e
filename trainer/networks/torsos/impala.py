"""The residual network of IMPALA (Espeholt et al. 2018, figure 3)."""

import math
from dataclasses import dataclass
from typing import Any

from trainer.networks.layers import Initializers, Layer, Shape
from trainer.settings.schema import NetworkSettings

RESIDUAL_BLOCKS = 2


def layers(design: NetworkSettings, shape: Shape) -> list[Layer]:
    """A stage for each of `network.convolutions`, which gives only its filters."""
    last = len(design.convolutions) - 1
    return [Stage(row[0], index == last) for index, row in enumerate(design.convolutions)]


@dataclass(frozen=True)
class Stage:
    """A convolution, a max-pooling that halves the image, and residual blocks."""

    filters: int
    ends_in_relu: bool

    def output_shape(self, shape: Shape) -> Shape:
        return math.ceil(shape[0] / 2), math.ceil(shape[1] / 2), self.filters

    def weight_count(self, shape: Shape) -> int:
        channels = [shape[2], *[self.filters] * 2 * RESIDUAL_BLOCKS]
        return sum((9 * count + 1) * self.filters for count in channels)

    def build(self, shape: Shape, initializers: Initializers) -> list[Any]:
        from trainer.networks.backend import keras

        def convolved(x: Any) -> Any:
            options = {"padding": "same", "kernel_initializer": initializers()}
            return keras.layers.Conv2D(self.filters, 3, **options)(x)

        def relu(x: Any) -> Any:
            return keras.layers.ReLU()(x)

        image = keras.Input(shape)
        x = keras.layers.MaxPool2D(3, 2, "same")(convolved(image))
        for _ in range(RESIDUAL_BLOCKS):
            x = keras.layers.Add()([x, convolved(relu(convolved(relu(x))))])
        return [keras.Model(image, relu(x) if self.ends_in_relu else x)]
