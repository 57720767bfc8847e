"""Feature vectors x(S).

Each formula is written once over an array namespace `xp`: NumPy's while learning, and
TensorFlow's in an export.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numba.extending import register_jitable
from numpy.typing import ArrayLike

from dqn_core.errors import BadInput
from serving.contract import ACTION_MASK
from trainer.classic import checks
from trainer.classic.sparse import Vector, compiled
from trainer.envs.spaces import is_text, leaves

MAX_FEATURES = 20_000_000
# Features that are all computed for every state, times the dimensions of a state.
MAX_DENSE_TERMS = 2_000_000
_ADVICE = "Use fewer for each dimension, or fewer dimensions."

# One number for every dimension, or a number for each.
PerDimension = int | Sequence[int]


class Features(ABC):
    """`features(states)` is the matrix `[N, size]` of their feature vectors."""

    binary = False
    """Whether a code lists the features that are 1. If not, it is the feature vector itself."""

    def __init__(self, size: int, active: int) -> None:
        self.size, self.active = size, active
        self._other_half = np.ones(active) if self.binary else np.arange(active)

    @abstractmethod
    def encode(self, states: Any) -> np.ndarray:
        """The codes `[N, active]` of a batch of states."""

    def vector(self, code: np.ndarray) -> Vector:
        return (code, self._other_half) if self.binary else (self._other_half, code)

    def __call__(self, states: Any) -> np.ndarray:
        return self.expand(self.encode(states))

    def expand(self, codes: np.ndarray) -> np.ndarray:
        if not self.binary:
            return codes
        matrix = np.zeros((len(codes), self.size))
        np.put_along_axis(matrix, codes, 1.0, axis=1)
        return matrix


class Custom(Features):
    """Your own function from one state to `size` numbers. It cannot be exported."""

    def __init__(self, function: Callable[[Any], ArrayLike], size: int) -> None:
        size = checks.count("size", size)
        checks.within_limit("features", size, MAX_DENSE_TERMS, "Use fewer.")
        super().__init__(size, size)
        self._function = function

    def encode(self, states: Any) -> np.ndarray:
        codes = np.empty((len(states), self.size))
        for code, state in zip(codes, states, strict=True):
            vector = np.asarray(self._function(state), float)
            if vector.size != self.size or not np.isfinite(vector).all():
                raise BadInput(
                    f"The feature function must return {self.size} finite numbers. "
                    f"For the state {state} it returned {vector}."
                )
            code[:] = vector.ravel()
        return codes


class Bounds:
    """The states of a Gymnasium space, as points in a box."""

    def __init__(self, space: Space) -> None:
        parts = {
            path: part
            for path, part in leaves(space)
            if not (isinstance(part, Space) and is_text(part)) and path != (ACTION_MASK,)
        }
        self.paths = list(parts)
        """The keys that lead to each array of a Dict or Tuple state."""
        lows, highs = zip(*map(self._edges, parts.values() or [space]), strict=True)
        self.low, self.high = (np.concatenate(edge, None, dtype=float) for edge in (lows, highs))
        self.discrete = all(np.dtype(part.dtype).kind in "iub" for part in parts.values())
        self.edges, self.dimensions = np.array([self.low, self.high]), len(self.low)
        # Some environments write "no bound" as the largest float32.
        if not (self.high - self.low < 1e30).all():
            raise BadInput(
                f"The space {space} is unbounded, and features need a range. "
                "Pass gymnasium.spaces.Box(low, high) with the range that matters."
            )
        self.width = np.where(self.high > self.low, self.high - self.low, 1.0)

    @staticmethod
    def _edges(space: Space) -> Any:
        match space:
            case spaces.Box():
                return space.low, space.high
            case spaces.Discrete():
                return space.start, space.start + space.n - 1
            case spaces.MultiDiscrete():
                return space.start, space.start + space.nvec - 1
            case spaces.MultiBinary():
                return np.zeros(space.shape), np.ones(space.shape)
        raise BadInput(
            f"Built-in features cannot cover {space!r}. "
            "Pass an observation space of a fixed size, or use Custom."
        )

    def each(self, name: str, counts: PerDimension) -> list[int]:
        listed = np.ravel(counts).tolist()
        if len(listed) not in (1, self.dimensions):
            raise BadInput(f"{name} needs one number or {self.dimensions}, not {counts}.")
        return [checks.count(name, one) for one in listed] * (self.dimensions // len(listed))

    def points(self, states: Any) -> np.ndarray:
        """A batch of states as `[N, dimensions]`."""
        try:
            if self.paths[0] and not (isinstance(states, np.ndarray) and states.dtype != object):
                states = [self._flat(state) for state in states]
            return np.asarray(states, float).reshape(len(states), self.dimensions)
        except LookupError, TypeError, ValueError:
            raise BadInput(
                f"Expected a batch of states, each of {self.dimensions} numbers: {states!r:.80}"
            ) from None

    def _flat(self, state: Any) -> np.ndarray:
        return np.concatenate([reduce(getitem, path, state) for path in self.paths], None)

    def check(self, points: np.ndarray) -> np.ndarray:
        if (stray := _first_stray(points, self.edges, self.discrete)) >= 0:
            raise BadInput(f"The state {points[stray]} is not in the features' space.") from None
        return points

    def unit(self, xp: Any, points: Any) -> Any:
        """Points scaled to [0, 1]. One beyond the box counts as on its edge."""
        return xp.clip((points - self.low) / self.width, 0.0, 1.0)


@compiled
def _first_stray(points: np.ndarray, edges: np.ndarray, discrete: bool) -> int:
    for row in range(len(points)):
        for axis in range(points.shape[1]):
            x, low, high = points[row, axis], edges[0, axis], edges[1, axis]
            if not np.isfinite(x) or (discrete and (x % 1 or not low <= x <= high)):
                return row
    return -1


class BuiltIn(Features):
    """Features that are a formula over a space, and so can be exported."""

    def __init__(self, bounds: Bounds, size: int, active: int, **settings: Any) -> None:
        super().__init__(size, active)
        self.bounds = bounds
        edges = {"low": bounds.low.tolist(), "high": bounds.high.tolist()}
        self.settings = {"kind": type(self).__name__, "discrete": bounds.discrete}
        self.settings |= edges | settings

    @abstractmethod
    def formula(self, xp: Any, points: Any) -> Any:
        """The codes of float64 points `[N, dimensions]`."""

    def encode(self, states: Any) -> np.ndarray:
        points = self.bounds.check(self.bounds.points(states))
        return np.ascontiguousarray(self.formula(np, points))


class TileCoding(BuiltIn):
    """`tilings` grids, each `tiles` tiles across, shifted by odd multiples of a tile / tilings.

    One tile of each grid is active, so divide a step size by `tilings`.
    """

    binary = True

    def __init__(self, space: Space, tilings: int = 8, tiles: PerDimension = 8) -> None:
        bounds, tilings = Bounds(space), checks.count("tilings", tilings)
        across = bounds.each("tiles", tiles)
        # A shifted grid needs one more tile to reach the far edge.
        shape = [count + (tilings > 1) for count in across]
        size = tilings * math.prod(shape)
        checks.within_limit("features", size, MAX_FEATURES, _ADVICE)
        super().__init__(bounds, size, tilings, tilings=tilings, tiles=across)
        steps = np.outer(2 * np.arange(bounds.dimensions) + 1, np.arange(tilings))
        width = bounds.high - bounds.low + 1 if bounds.discrete else bounds.width
        shifts = steps % tilings / tilings
        if bounds.discrete:  # states lie on tiles' very edges, where rounding must not decide
            shifts += 0.25 / (width[:, None] * tilings)
        # A row for each dimension. One array, because each argument slows a compiled call.
        self._grid = np.c_[bounds.low, width, across, shape, shifts]

    def formula(self, xp: Any, points: Any) -> Any:
        return _active_tiles(xp, points, self._grid)

    def encode(self, states: Any) -> np.ndarray:
        points, bounds = self.bounds.points(states), self.bounds
        try:
            return _active_tiles_compiled(points, self._grid, bounds.edges, bounds.discrete)
        except ValueError:
            bounds.check(points)  # says which state
            raise


@register_jitable
def _active_tiles(xp: Any, points: Any, grid: np.ndarray) -> Any:
    """A tile's number has its tiling as the first digit, then its cell along each dimension."""
    number = np.arange(grid.shape[1] - 4.0).reshape(1, -1)
    for axis in range(len(grid)):
        low, width, tiles, base = grid[axis, :4]
        x, shifts, last = points[:, axis : axis + 1], grid[axis, 4:], tiles - 1e-6
        number = number * base + xp.floor(
            xp.minimum(xp.maximum((x - low) * (tiles / width), 0.0), last) + shifts
        )
    return number


@compiled
def _active_tiles_compiled(
    points: np.ndarray, grid: np.ndarray, edges: np.ndarray, discrete: bool
) -> np.ndarray:
    """The same formula. For one state, NumPy's calls would cost more than the rest of a step."""
    if _first_stray(points, edges, discrete) >= 0:
        raise ValueError
    return _active_tiles(np, points, grid).astype(np.int64)


class Aggregation(TileCoding):
    """One feature for each of `groups` equal runs of states, along each dimension."""

    def __init__(self, space: Space, groups: PerDimension) -> None:
        super().__init__(space, tilings=1, tiles=Bounds(space).each("groups", groups))


class Table(Aggregation):
    """One feature for each state of a discrete space."""

    def __init__(self, space: Space) -> None:
        bounds = Bounds(space)
        if not bounds.discrete:
            raise BadInput(f"A table needs discrete states, not {space}. Use Aggregation.")
        super().__init__(space, (bounds.high - bounds.low + 1).tolist())


class RadialBases(BuiltIn):
    """A constant, and Gaussians on an even grid of `centres` along each dimension.

    `width` is their standard deviation in the state's own units; by default, their spacing.
    """

    def __init__(self, space: Space, centres: PerDimension, width: ArrayLike | None = None) -> None:
        bounds = Bounds(space)
        across = bounds.each("centres", centres)
        size = _dense_size(bounds, math.prod(across) + 1)
        spacing = bounds.width / np.maximum(np.array(across) - 1, 1)
        widths = spacing if width is None else np.ravel(width).astype(float)
        if len(widths) not in (1, bounds.dimensions) or not all(0 < w < math.inf for w in widths):
            raise BadInput(f"width needs one positive number or {bounds.dimensions}, not {widths}.")
        super().__init__(bounds, size, size, centres=across, width=widths.tolist())
        axes = [np.linspace(0, 1, count) if count > 1 else [0.5] for count in across]
        self._centres = np.array([np.zeros(len(axes)), *itertools.product(*axes)])
        self._sharpness = np.ones_like(self._centres) * bounds.width / widths
        self._sharpness[0] = 0  # the constant is a Gaussian of infinite width

    def formula(self, xp: Any, points: Any) -> Any:
        gaps = xp.expand_dims(self.bounds.unit(xp, points), 1) - self._centres
        return xp.exp(-0.5 * xp.sum(xp.square(gaps * self._sharpness), axis=2))


class Polynomials(BuiltIn):
    """Every product of up to `degree` coordinates, each scaled to [-1, 1]."""

    def __init__(self, space: Space, degree: int) -> None:
        bounds, degree = Bounds(space), checks.count("degree", degree, least=0)
        checks.within_limit("powers", degree, 100, "Use a lower degree.")
        size = _dense_size(bounds, math.comb(bounds.dimensions + degree, degree))
        super().__init__(bounds, size, size, degree=degree)
        # Each feature multiplies `degree` columns of (1, s1, s2, ...).
        terms = itertools.combinations_with_replacement(
            range(bounds.dimensions + 1), max(degree, 1)
        )
        self._factors = np.array(list(terms))[:size].T

    def formula(self, xp: Any, points: Any) -> Any:
        scaled = 2 * self.bounds.unit(xp, points) - 1
        columns = xp.concatenate([xp.ones_like(scaled[:, :1]), scaled], axis=1)
        return math.prod(xp.take(columns, factor, axis=1) for factor in self._factors)


class Fourier(BuiltIn):
    """cos(π c · s) for every c in {0, ..., order} along each dimension, with s scaled to [0, 1]."""

    def __init__(self, space: Space, order: int) -> None:
        bounds, order = Bounds(space), checks.count("order", order, least=0)
        size = _dense_size(bounds, (order + 1) ** bounds.dimensions)
        super().__init__(bounds, size, size, order=order)
        waves = itertools.product(range(order + 1), repeat=bounds.dimensions)
        self._frequencies = np.pi * np.array(list(waves)).T

    def formula(self, xp: Any, points: Any) -> Any:
        return xp.cos(self.bounds.unit(xp, points) @ self._frequencies)


def _dense_size(bounds: Bounds, size: int) -> int:
    checks.within_limit("features", size, MAX_DENSE_TERMS // bounds.dimensions, _ADVICE)
    return size
