"""For each logged state, the steps on which the log took the policy's action in states like it.

They are the regression behind fitted Q evaluation, and the measure of how far the log covers the
policy. Distances are in standard deviations of the observation's elements.
"""

import math
import zlib
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from trainer.experience.logs import Log

# In more dimensions, nearness says nothing about what follows. Such a state is like itself alone.
MOST_DIMENSIONS = 64
# Between two categories, and between the values of an element that has only a few.
CATEGORY_GAP, LEVEL_GAP, FEW_LEVELS = 100.0, 1.5, 8
# A regression reaches this far, or twice as far as its nearest step, and no further.
REACH = 1.0
# A state is covered by so many steps within reach, and familiar after so many visits.
FEWEST_STEPS, FAMILIAR = 3, 10
RIDGE = 0.01
CHUNK = 2048


def dimensions(log: Log) -> int:
    return sum(math.prod(one.shape) for one in log.interface.observed)


def coordinates(log: Log) -> np.ndarray:
    """Each row's state as a point, `[N, dimensions]`."""
    if dimensions(log) > MOST_DIMENSIONS:
        hashes = [zlib.crc32(log.observations[row].tobytes()) for row in range(len(log))]
        return CATEGORY_GAP * np.unique(hashes, return_inverse=True)[1][:, None]
    arrays, columns = log.interface.split(log.observations[:]), []
    for one in log.interface.observed:
        for values in arrays[one.name].reshape(len(log), -1).T.astype(np.float64):
            levels, ranks = np.unique(values, return_inverse=True)
            if one.name in log.interface.categories:
                columns.append(CATEGORY_GAP * ranks)
            elif len(levels) <= FEW_LEVELS:
                columns.append(LEVEL_GAP * ranks)
            else:
                columns.append((values - values.mean()) / values.std())
    return np.stack(columns, axis=1)


class Neighbours:
    """Steps with the same state and action form a cell. Each state has its nearest cells."""

    def __init__(self, log: Log, chosen: np.ndarray, among: np.ndarray) -> None:
        """`chosen` is the policy's action in each row. Cells are made of the rows `among`."""
        points = np.column_stack([coordinates(log), chosen])
        states, self.state = np.unique(points, axis=0, return_inverse=True)
        self._points, chosen = states[:, :-1], states[:, -1]
        self._size = 10 + 2 * self._points.shape[1]

        self._rows = np.flatnonzero(among)
        pairs = np.column_stack([self.state, log.actions])[self._rows]
        cells, self._cell = np.unique(pairs, axis=0, return_inverse=True)
        self._cell_points = self._points[cells[:, 0]]

        # There are enough for a regression on half of the episodes as well.
        self._nearest = np.zeros((len(states), 3 * self._size), np.int32)
        self._distances = np.full(self._nearest.shape, np.inf, np.float32)
        for action in np.intersect1d(chosen, cells[:, 1]):
            asking, taking = chosen == action, np.flatnonzero(cells[:, 1] == action)
            tree = KDTree(self._cell_points[taking])
            self._distances[asking], found = tree.query(self._points[asking], 3 * self._size)
            self._nearest[asking] = taking[np.minimum(found, len(taking) - 1)]
        # Another category is no evidence. Nor is a distant state for one that the log knows well:
        # there may be a reason why the action was never taken in it.
        self._distances[self._distances >= CATEGORY_GAP] = np.inf
        familiar = np.bincount(self.state) >= FAMILIAR
        self._distances[familiar & (self._distances[:, 0] > REACH)] = np.inf

    @cached_property
    def covered(self) -> np.ndarray:
        """For each state, whether a few steps within reach took the policy's action."""
        counts = np.bincount(self._cell)[self._nearest]
        return np.sum(counts * (self._distances <= REACH), axis=1) >= FEWEST_STEPS

    def regression(self, emphasis: np.ndarray, *, averaging: bool = False) -> Regression:
        """A local linear regression with a weight for each row. `averaging` allows no negative."""
        used = emphasis[self._rows] > 0
        rows, cell = self._rows[used], self._cell[used]
        counts = np.bincount(cell, emphasis[rows], len(self._cell_points))
        shares = emphasis[rows] / counts[cell]
        pooling = sparse.csr_array((shares, (cell, rows)), (len(counts), len(emphasis)))
        chunks = [
            self._weights(slice(start, start + CHUNK), counts, averaging)
            for start in range(0, len(self._points), CHUNK)
        ]
        return Regression(pooling, sparse.vstack(chunks, format="csr"))

    def _weights(self, states: slice, counts: np.ndarray, averaging: bool) -> sparse.csr_array:
        cells, distances = self._nearest[states], self._distances[states]
        distances = np.where(counts[cells] > 0, distances, np.inf)
        order = np.argsort(distances, axis=1, kind="stable")[:, : self._size]
        cells = np.take_along_axis(cells, order, 1)
        distances = np.take_along_axis(distances, order, 1)

        known = np.isfinite(distances)
        enough = np.where(counts[cells].cumsum(axis=1) >= self._size, distances, np.inf)
        reach = np.minimum(enough.min(axis=1), np.maximum(2 * distances[:, 0], REACH))[:, None]
        with np.errstate(invalid="ignore"):
            kernel = np.exp(-2 * (distances / (reach + 1e-9)) ** 2)
        weights = _normalised(np.where(known & (distances <= reach), kernel * counts[cells], 0))

        offsets = self._cell_points[cells] - self._points[states, None]
        weights = _without_slope(weights, offsets)
        if averaging:
            weights = _normalised(np.maximum(weights, 0))
        rows, places = np.nonzero(weights)
        entries = weights[rows, places], (rows, cells[rows, places])
        return sparse.csr_array(entries, (len(cells), len(counts)))


class Regression:
    """From a target for each row to a fitted value for each state, as one linear map."""

    def __init__(self, pooling: sparse.csr_array, weights: sparse.csr_array) -> None:
        self._pooling, self._weights = pooling, weights
        self._back = pooling.T.tocsr(), weights.T.tocsr()
        self.unknown = np.diff(weights.indptr) == 0
        """The states for which no row can stand in."""

    def fit(self, targets: np.ndarray) -> np.ndarray:
        """Never beyond the targets' range. An unknown state gets the worst of them."""
        means = self._pooling @ targets
        worst = means.min()
        return np.where(self.unknown, worst, np.clip(self._weights @ means, worst, means.max()))

    def spread(self, visits: np.ndarray) -> np.ndarray:
        """The transpose: visits to states, shared among the rows that stand in for them."""
        return self._back[0] @ (self._back[1] @ visits)


def _without_slope(weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The weights that give a weighted linear fit's value at offset 0, in place of the mean."""
    centre = weights[:, None] @ offsets
    centred = offsets - centre
    scatter = (centred * weights[..., None]).mT @ centred
    size = offsets.shape[-1]
    ridge = RIDGE * np.linalg.trace(scatter) / size + 1e-9
    scatter += ridge[:, None, None] * np.eye(size)
    return weights * (1 - (centred @ np.linalg.solve(scatter, centre.mT))[..., 0])


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
