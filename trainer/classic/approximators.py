"""Differentiable value functions. v(s) is treated as q(s, a) with one action, numbered 0."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dqn_core.errors import BadInput
from trainer.classic import checks
from trainer.classic.features import Features
from trainer.classic.sparse import Vector, compiled, dot
from trainer.classic.support import Support

MAX_WEIGHTS = 100_000_000
# Long inputs are worked through in blocks of about this many numbers.
BLOCK_NUMBERS = 1 << 20


def blocks(rows: int, width: int) -> Iterator[slice]:
    length = max(BLOCK_NUMBERS // width, 1)
    return (slice(start, min(start + length, rows)) for start in range(0, rows, length))


class Approximator(ABC):
    """Action values if it has `actions`, else state values. Methods change `weights` in place.

    `x` is one state as `encode` gives it.
    """

    features: Features | None = None
    support: Support | None = None
    """What the log of `lspi` or `lstdq` speaks for, until the weights are changed otherwise."""

    def __init__(self, weights: ArrayLike, actions: int | None) -> None:
        self._weights = np.array(weights, float).ravel()
        self.actions = None if actions is None else checks.count("actions", actions)
        self.outputs = self.actions or 1

    @property
    def weights(self) -> np.ndarray:
        return self._weights

    @weights.setter
    def weights(self, weights: ArrayLike) -> None:
        flat = np.asarray(weights, float).ravel()
        if flat.size not in (1, self._weights.size) or not np.isfinite(flat).all():
            raise BadInput(f"weights needs one finite number or {self._weights.size}.")
        self._weights[:], self.support = flat, None

    def __call__(self, states: Any) -> np.ndarray:
        """v `[N]` or q `[N, actions]` for a batch of states."""
        values = np.empty((len(states), self.outputs))
        for rows in self.blocks(len(states)):
            values[rows] = self.supported_values(self.encode(states[rows]))
        return values if self.actions else values[:, 0]

    def blocks(self, rows: int) -> Iterator[slice]:
        """Runs of rows that are few enough to encode at once."""
        return blocks(rows, self.features.active if self.features else 1024)

    def encode(self, states: Any) -> np.ndarray:
        """The part of the work that does not depend on the weights."""
        return self.features.encode(states) if self.features else np.asarray(states)

    @abstractmethod
    def values(self, xs: np.ndarray) -> np.ndarray:
        """`[N, outputs]` for a batch of encoded states."""

    def supported_values(self, xs: np.ndarray) -> np.ndarray:
        values = self.values(xs)
        return self.support.limit(np, xs, values) if self.support else values

    def best(self, xs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """The first best action that is legal, for each of a batch of encoded states."""
        values = self.supported_values(xs)
        return (values if masks is None else np.where(masks, values, -np.inf)).argmax(axis=1)

    def value(self, x: np.ndarray, action: int) -> float:
        return float(self.values(x[None])[0, action])

    @abstractmethod
    def gradient(self, x: np.ndarray, action: int) -> Vector:
        """The gradient of a value by the weights."""

    @abstractmethod
    def curvature(self, x: np.ndarray, action: int, direction: np.ndarray) -> Vector | None:
        """The Hessian of a value times `direction`, which gradient TD needs. None means zero."""


class Linear(Approximator):
    """x(s) · w. With `actions`, each action has its own run of `features.size` weights."""

    features: Features

    def __init__(
        self, features: Features, actions: int | None = None, weights: ArrayLike = 0.0
    ) -> None:
        size = features.size * (1 if actions is None else checks.count("actions", actions))
        checks.within_limit("weights", size, MAX_WEIGHTS, "Use fewer features.")
        super().__init__(np.zeros(size), actions)
        self.features, self.weights = features, weights
        self._table = self._weights.reshape(self.outputs, features.size)
        # Where each action's weights start. NumPy adds a row faster than it adds a number.
        self._starts = [np.full(features.active, a * features.size) for a in range(self.outputs)]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Keep the table a view of the weights in a copy, too."""
        vars(self).update(state, _table=state["_weights"].reshape(state["_table"].shape))

    def values(self, xs: np.ndarray) -> np.ndarray:
        return _sum_active(self._table, xs) if self.features.binary else xs @ self._table.T

    def value(self, x: np.ndarray, action: int) -> float:
        return dot(self._weights, *self.features.vector(x), action * self.features.size)

    def gradient(self, x: np.ndarray, action: int) -> Vector:
        places, amounts = self.features.vector(x)
        return places + self._starts[action] if action else places, amounts

    def curvature(self, x: np.ndarray, action: int, direction: np.ndarray) -> None:
        return None


@compiled
def _sum_active(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    values = np.zeros((len(codes), len(table)))
    for row in range(len(codes)):
        for action in range(len(table)):
            for place in codes[row]:
                values[row, action] += table[action, place]
    return values
