"""The networks and the optimiser, as compiled functions on NumPy arrays."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from serving.repeatable import paired
from trainer.dqn.agent import Agent
from trainer.dqn.backend import tf
from trainer.experience.replay import Transitions
from trainer.networks.q_network import QNetwork
from trainer.settings.schema import Settings
from trainer.states import StateLayout


class Learner:
    def __init__(self, layout: StateLayout, settings: Settings, seed: int) -> None:
        self.online, self.target, self.average = (
            QNetwork(layout, settings.network, seed) for _ in range(3)
        )
        self.agent = Agent(self.online, self.target, settings)
        self._layout = layout
        self._settings = settings

        def batch(shape: tuple[int, ...], dtype: Any) -> tf.TensorSpec:
            return tf.TensorSpec((settings.learning.batch_size, *shape), dtype)

        states, numbers = batch(layout.shape, layout.dtype), batch((), tf.float32)
        observations = tf.TensorSpec((None, *layout.interface.observation_shape), layout.dtype)
        self._to_states = _compile(self.online.to_states, observations)
        act = partial(self.online.q_values, training=True)
        self._q_values = cache(lambda shape: _compile(act, tf.TensorSpec(shape, layout.dtype)))
        self._update = _compile(
            self._train, states, batch((), tf.int32), numbers, numbers, states, numbers
        )
        self._settled = 0.0
        self.copy_to_target = _compile(lambda: self._copy(self.target))
        self._copy_to_average = _compile(lambda: self._copy(self.average))
        self._blend = _compile(self._blend_into_average, tf.TensorSpec((), tf.float32))

    def to_states(self, observations: np.ndarray) -> np.ndarray:
        if observations.shape[1:] == self._layout.shape:
            return observations
        return self._to_states(paired(observations)).numpy()[: len(observations)]

    def q_values(self, states: np.ndarray) -> np.ndarray:
        rows = paired(states)
        return self._q_values(rows.shape)(rows).numpy()[: len(states)]

    def update(self, transitions: Transitions, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """One gradient step. Returns the loss, and each transition's priority."""
        try:
            loss, priorities = self._update(*transitions, weights)
        except tf.errors.InvalidArgumentError as error:
            if "Loss is inf or nan" in error.message:
                raise FloatingPointError("the loss is not finite") from None
            raise
        return float(loss), priorities.numpy()

    def settle(self, share: float) -> None:
        if share != self._settled:
            self._settled = share
            self.agent.settled.assign(share)

    def calibrate(self, states: np.ndarray) -> None:
        if self._settings.network.normalise:
            for network in (self.online, self.target, self.average):
                network.calibrate(states)

    def blend_into_average(self, share: float) -> None:
        self._blend(np.float32(share))

    def get_state(self) -> dict[str, np.ndarray]:
        if not self._settings.learning.average_steps:
            self._copy_to_average()
        state = {name: variable.numpy() for name, variable in self._variables().items()}
        if not all(np.isfinite(values).all() for values in state.values()):
            raise FloatingPointError("the weights are not finite")
        return state

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        for name, variable in self._variables().items():
            variable.assign(state[name])

    def _variables(self) -> dict[str, tf.Variable]:
        optimizer = self.agent.optimizer
        groups = {name: getattr(self, name).parameters for name in ("online", "target", "average")}
        for slot in optimizer.get_slot_names():
            groups[f"optimizer.{slot}"] = [
                optimizer.get_slot(weight, slot) for weight in groups["online"] if weight.trainable
            ]
        groups["optimizer.iterations"] = [optimizer.iterations]
        return {
            f"{name}.{index}": variable
            for name, variables in groups.items()
            for index, variable in enumerate(variables)
        }

    def _train(self, *batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tuple(self.agent.train(Transitions(*batch[:-1]), weights=batch[-1]))

    def _copy(self, network: QNetwork) -> None:
        for copy, weight in zip(network.parameters, self.online.parameters, strict=True):
            copy.assign(weight)

    def _blend_into_average(self, share: tf.Tensor) -> None:
        for mean, weight in zip(self.average.parameters, self.online.parameters, strict=True):
            mean.assign_add(share * (weight - mean))


def _compile(function: Callable[..., Any], *signature: tf.TensorSpec) -> Callable[..., Any]:
    # With a default argument in sight, each call would first build and discard an error message.
    traced = tf.function(lambda *tensors: function(*tensors), autograph=False)
    concrete = traced.get_concrete_function(*signature)
    return lambda *arrays: concrete(*map(tf.constant, arrays))
