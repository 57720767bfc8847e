"""From the centred parts of a state to one vector of features."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from dqn_core.errors import BadInput
from dqn_core.user_code import user_function
from trainer.networks import TORSOS, patches
from trainer.networks.architecture import Architecture, Placed
from trainer.networks.backend import keras, tf
from trainer.networks.layers import Initializers
from trainer.networks.preprocessing import Preprocessor
from trainer.settings.schema import NetworkSettings
from trainer.states import StateLayout


class Torso:
    def __init__(
        self,
        layout: StateLayout,
        design: NetworkSettings,
        preprocessors: Sequence[Preprocessor],
        initializers: Initializers,
    ) -> None:
        def built(layers: Sequence[Placed]) -> list[keras.layers.Layer]:
            return [made for layer, shape in layers for made in layer.build(shape, initializers)]

        architecture = Architecture(layout, design)
        self._preprocessors = preprocessors
        self._branches = [built(branch) for branch in architecture.branches]
        self._own = design.torso not in TORSOS
        self._names = [part.input.name for part in layout.parts]
        self._trunk = (
            [_users_model(design.torso, layout, initializers)]
            if self._own
            else built(architecture.trunk)
        )
        # The search for equal patches runs on the CPU, and would hold a GPU up.
        self._repetitive = layout.stacked and not tf.config.get_visible_devices("GPU")

    @property
    def layers(self) -> list[keras.layers.Layer]:
        return [layer for layers in (*self._branches, self._trunk) for layer in layers]

    def __call__(self, centred: Sequence[tf.Tensor]) -> tf.Tensor:
        parts = [self._branch(index, part) for index, part in enumerate(centred)]
        if self._own:
            inputs = parts[0] if len(parts) == 1 else dict(zip(self._names, parts, strict=True))
            return _flat(tf.cast(self._trunk[0](inputs, training=False), tf.float32))
        x = tf.concat([_flat(part) for part in parts], axis=1)
        for layer in self._trunk:
            x = layer(x)
        return x

    def _branch(self, index: int, centred: tf.Tensor) -> tf.Tensor:
        preprocessor, layers = self._preprocessors[index], self._branches[index]
        shared = patches.suited(layers, centred.shape) if self._repetitive else []
        if shared:
            x = patches.convolve(centred, preprocessor.mixing(), shared)
        else:
            x = preprocessor.scaled(centred)
        for layer in layers[len(shared) :]:
            x = layer(x)
        return x if x.shape.rank > 1 else x[:, None]


def _flat(x: tf.Tensor) -> tf.Tensor:
    return x if x.shape.rank == 2 else tf.reshape(x, [-1, x.shape[1:].num_elements()])


def _users_model(name: str, layout: StateLayout, initializers: Initializers) -> keras.Model:
    """`module:function` takes the symbolic input, or a dict of them, and returns the features."""
    function = user_function(name, "A torso")
    named = {part.input.name: keras.Input(part.encoded_shape) for part in layout.parts}
    inputs: Any = next(iter(named.values())) if len(named) == 1 else named
    # Keras seeds its initializers only together with Python's and NumPy's global generators.
    generators = random.getstate(), np.random.get_state()
    keras.utils.set_random_seed(initializers().seed)
    try:
        return keras.Model(inputs, function(inputs))
    except Exception as error:
        raise BadInput(
            f"The torso {name} failed: {type(error).__name__}: {error}. It must apply layers of "
            "`tf.keras` (Keras 2) to its argument, and return the result."
        ) from error
    finally:
        random.setstate(generators[0])
        np.random.set_state(generators[1])
