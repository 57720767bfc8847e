"""The vector arithmetic of the update rules. Its cost follows the entries that are not zero."""

import numba
import numpy as np

# The places of a vector's entries, and their amounts.
Vector = tuple[np.ndarray, np.ndarray]

# A trace that has faded below this no longer moves a weight, so it is dropped.
FADED = 1e-20

compiled = numba.njit(cache=True, boundscheck=True)


@compiled
def add(weights: np.ndarray, scale: float, places: np.ndarray, amounts: np.ndarray) -> None:
    """weights += scale * vector"""
    for k in range(len(places)):
        weights[places[k]] += scale * amounts[k]


@compiled
def dot(weights: np.ndarray, places: np.ndarray, amounts: np.ndarray, offset: int = 0) -> float:
    """weights[offset:] · vector"""
    total = 0.0
    for k in range(len(places)):
        total += weights[offset + places[k]] * amounts[k]
    return total


class Trace:
    """An eligibility trace, kept as the entries that have not yet faded."""

    def __init__(self, size: int, replacing: bool) -> None:
        self._places, self._amounts = np.zeros(size, np.int64), np.zeros(size)
        self._slots = np.full(size, -1)  # where each place is in the two arrays above
        self._length = 0
        self._replacing = replacing

    def advance(self, decay: float, scale: float, vector: Vector) -> Vector:
        """E = decay * E + scale * vector. A replacing trace overwrites the vector's places."""
        places, amounts = self._places, self._amounts
        self._length = length = _advance(
            places, amounts, self._slots, self._length, self._replacing, decay, scale, *vector
        )
        return places[:length], amounts[:length]

    def clear(self) -> None:
        self._slots[self._places[: self._length]] = -1
        self._length = 0


@compiled
def _advance(
    places: np.ndarray,
    amounts: np.ndarray,
    slots: np.ndarray,
    length: int,
    replacing: bool,
    decay: float,
    scale: float,
    new_places: np.ndarray,
    new_amounts: np.ndarray,
) -> int:
    for slot in range(length - 1, -1, -1):
        amounts[slot] *= decay
        if abs(amounts[slot]) < FADED:  # the last entry takes its slot
            length -= 1
            slots[places[length]] = slot
            slots[places[slot]] = -1
            places[slot], amounts[slot] = places[length], amounts[length]
    for k in range(len(new_places)):
        place = new_places[k]
        if slots[place] < 0:
            slots[place], places[length], amounts[length] = length, place, 0.0
            length += 1
        before = 0.0 if replacing else amounts[slots[place]]
        amounts[slots[place]] = before + scale * new_amounts[k]
    return length
