"""Draw items in proportion to their weights, in logarithmic time."""

import numpy as np
from numba import njit


class SumTree:
    """A binary heap: node i is the sum of nodes 2i and 2i + 1, and the weights are its leaves.

    A sum is always recomputed from its two parts, so the same weights give the same draws.
    """

    def __init__(self, size: int) -> None:
        self._nodes = np.zeros(2 * size)
        self.weights = self._nodes[size:]

    @property
    def total(self) -> float:
        return self._nodes[1]

    def set(self, items: np.ndarray, weights: np.ndarray | float) -> None:
        self.weights[items] = weights
        _resum(self._nodes, items)

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The item that holds each share, from 0 to 1, of the total weight."""
        return _find(self._nodes, shares)


@njit(cache=True)
def _resum(nodes: np.ndarray, items: np.ndarray) -> None:
    for item in items:
        node = (item + len(nodes) // 2) // 2
        while node:
            nodes[node] = nodes[2 * node] + nodes[2 * node + 1]
            node //= 2


@njit(cache=True)
def _find(nodes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    size = len(nodes) // 2
    items = np.empty(len(shares), np.int64)
    for draw in range(len(shares)):
        node, mass = 1, shares[draw] * nodes[1]
        while node < size:
            node *= 2
            # Rounding must not lead into a branch without weight.
            if mass >= nodes[node] and nodes[node + 1] > 0:
                mass -= nodes[node]
                node += 1
        items[draw] = node - size
    return items
