"""Two ways to solve A w = b, where A = Σ z dᵀ and b = Σ z r grow with the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from scipy import linalg, sparse

from trainer.classic.approximators import blocks

# The share of each feature's energy that is added to A's diagonal, so that it has an inverse.
NUDGE = 1e-7
# Solving again for what is left over takes the nudge's bias out.
REFINEMENTS = 8


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


class Solver(ABC):
    """`energy` is each feature's sum of squares, which makes the nudge independent of units.

    A singular system that has solutions gets the smallest. `ridge` is added to A's diagonal.
    """

    def __init__(self, energy: np.ndarray, ridge: float = 0.0) -> None:
        self.nudge = NUDGE * np.where(energy > 0, energy, 1.0)
        self.a, self.b = np.diag(np.full(len(energy), ridge)), np.zeros(len(energy))

    def add(self, z: Any, d: Any, r: np.ndarray) -> None:
        """Take in samples, one a row."""
        self.a += dense(z.T @ d)
        self.b += z.T @ r

    @abstractmethod
    def inverse(self) -> Callable[[np.ndarray], np.ndarray]:
        """Multiplication by the inverse of the nudged A."""

    def solve(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights and their last refinement, which is negligible if there is a solution."""
        inverse, weights = self.inverse(), np.zeros_like(self.b)
        for _ in range(REFINEMENTS):
            change = inverse(self.b - self.a @ weights)
            weights += change
        return weights, change


class Direct(Solver):
    """Factorises A for each solution, in O(n³)."""

    def inverse(self) -> Callable[[np.ndarray], np.ndarray]:
        nudged = self.a.copy(order="F")
        nudged[np.diag_indices_from(nudged)] += self.nudge
        factors = linalg.lu_factor(nudged, overwrite_a=True, check_finite=False)
        return lambda vector: linalg.lu_solve(factors, vector, check_finite=False)


class ShermanMorrison(Solver):
    """Keeps the inverse up to date, in O(n²) for each sample and each solution."""

    def __init__(self, energy: np.ndarray, ridge: float = 0.0) -> None:
        super().__init__(energy, ridge)
        self._inverse = np.diag(1 / (self.nudge + ridge))

    def add(self, z: Any, d: Any, r: np.ndarray) -> None:
        super().add(z, d, r)
        for rows in blocks(len(r), len(self.b)):
            _update_inverse(self._inverse, *(np.ascontiguousarray(dense(m[rows])) for m in (z, d)))

    def inverse(self) -> Callable[[np.ndarray], np.ndarray]:
        return self._inverse.dot


# Plain loops: BLAS would wake its threads three times for every sample.
@numba.njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _update_inverse(inverse: np.ndarray, zs: np.ndarray, ds: np.ndarray) -> None:
    """(A + z dᵀ)⁻¹ = A⁻¹ - (A⁻¹ z)(dᵀ A⁻¹) / (1 + dᵀ A⁻¹ z)"""
    size = len(inverse)
    for t in range(len(zs)):
        left, right, denominator = np.zeros(size), np.zeros(size), 1.0
        for i in range(size):
            total, d = 0.0, ds[t, i]
            for j in range(size):
                total += inverse[i, j] * zs[t, j]
                right[j] += d * inverse[i, j]
            left[i] = total
            denominator += d * total
        for i in range(size):
            scale = left[i] / denominator
            for j in range(size):
                inverse[i, j] -= scale * right[j]


SOLVERS: dict[str, type[Solver]] = {"direct": Direct, "sherman-morrison": ShermanMorrison}
