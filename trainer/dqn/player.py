"""A network that acts on NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from serving.contract import ACTION_MASK
from serving.repeatable import paired
from trainer.dqn.compiled import Compiled
from trainer.networks.q_network import QNetwork


class NetworkPlayer:
    def __init__(self, network: QNetwork, follows: QNetwork | None = None) -> None:
        """`refresh` copies the weights of `follows`, if there is one."""
        self._network, self._layout = network, network.layout
        self._follow = copier(follows, network) if follows else None
        self._to_states = Compiled(lambda *parts: network.to_states(parts))
        self._q_values = Compiled(lambda *parts: network.q_values(parts))
        self._unchanged = all(
            part.shape == part.input.shape and (not part.is_image or part.pixel_axes == (0, 1))
            for part in self._layout.parts
        )

    def to_states(self, observations: np.ndarray) -> np.ndarray:
        if self._unchanged:
            return observations
        count, layout = len(observations), self._layout
        parts = [
            part.numpy()[:count] for part in self._to_states(*layout.split(paired(observations)))
        ]
        if not layout.row.names:
            return parts[0]
        states = np.empty(count, layout.row)
        for name, part in zip(layout.row.names, parts, strict=False):
            states[name] = part
        if layout.interface.masked:
            states[ACTION_MASK] = observations[ACTION_MASK]
        return states

    def q_values(self, states: np.ndarray) -> np.ndarray:
        return self._q_values(*self._layout.split(paired(states))).numpy()[: len(states)]

    def refresh(self) -> None:
        if self._follow:
            self._follow()

    def load(self, weights: Sequence[np.ndarray]) -> None:
        self._network.set_weights(weights)


def copier(source: QNetwork, copy: QNetwork) -> Compiled:
    """A function that sets one network's weights to another's."""

    def assign() -> None:
        for variable, weight in zip(copy.parameters, source.parameters, strict=True):
            variable.assign(weight)

    return Compiled(assign)
