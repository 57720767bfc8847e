"""The Q-network: a preprocessor for each part of a state, a torso, and a head."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.networks.backend import keras, tf
from trainer.networks.head import Head
from trainer.networks.preprocessing import Preprocessor
from trainer.networks.torso import Torso
from trainer.settings.schema import NetworkSettings
from trainer.states import StateLayout

# A batch of states or observations, as a tensor for each of `layout.parts`.
PartTensors = Sequence[tf.Tensor]


class QNetwork:
    """Its Q-values count in `reward_unit`s."""

    def __init__(self, layout: StateLayout, design: NetworkSettings, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)

        def initializer() -> keras.initializers.Initializer:
            # Uniform within 1 / sqrt(inputs), as in the papers' Torch code.
            return keras.initializers.VarianceScaling(
                1 / 3, "fan_in", "uniform", int(rng.integers(1, 2**31))
            )

        self.layout, self.design = layout, design
        self.preprocessors = [Preprocessor(part, design, layout.stacked) for part in layout.parts]
        self.torso = Torso(layout, design, self.preprocessors, initializer)
        features = self.torso(
            self.centred([tf.zeros((2, *p.shape), p.dtype) for p in layout.parts])
        )
        head = importlib.import_module(f"trainer.networks.heads.{design.head_name}").HEAD
        self.head: Head = head(layout.actions, features.shape[1], design, initializer)
        self.head.outputs(features)  # makes its variables
        # Where rewards are scaled, 0 until the first that is not 0 shows their size.
        self.reward_unit = tf.Variable(0.0 if design.scale_rewards else 1.0, trainable=False)

    @property
    def parameters(self) -> list[tf.Variable]:
        """Every variable, in the order that checkpoints store them."""
        variables = [variable for one in self.preprocessors for variable in (one.mean, one.scale)]
        for layer in (*self.torso.layers, *self.head.layers):
            variables += layer.weights
        return [*variables, self.reward_unit] if self.design.scale_rewards else variables

    @property
    def trainable_weights(self) -> list[tf.Variable]:
        layers = (*self.torso.layers, *self.head.layers)
        return [weight for layer in layers for weight in layer.trainable_weights]

    def get_weights(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self.parameters]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        for variable, values in zip(self.parameters, weights, strict=True):
            variable.assign(values)

    def calibrate(self, states: Sequence[np.ndarray]) -> None:
        for preprocessor, part in zip(self.preprocessors, states, strict=True):
            preprocessor.calibrate(part)

    def to_states(self, observations: PartTensors) -> PartTensors:
        return [one.to_state(x) for one, x in zip(self.preprocessors, observations, strict=True)]

    def centred(self, states: PartTensors) -> PartTensors:
        return [one.centred(x) for one, x in zip(self.preprocessors, states, strict=True)]

    def outputs(self, centred: PartTensors, seed: tf.Tensor | None = None) -> Any:
        return self.head.outputs(self.torso(centred), seed)

    def q_values(self, states: PartTensors) -> tf.Tensor:
        return self.head.q_values(self.outputs(self.centred(states)))

    def serve(self, observations: tf.Tensor | dict[str, tf.Tensor]) -> tf.Tensor:
        """What an export computes: Q-values in the environment's units."""
        parts = list(observations.values()) if isinstance(observations, dict) else [observations]
        q_values = self.q_values(self.to_states(parts))
        return q_values * self.reward_unit if self.design.scale_rewards else q_values
