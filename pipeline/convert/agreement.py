"""Whether a converted model answers as its SavedModel does."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from dqn_core.errors import BadInput, DqnError
from serving.contract import ACTION_MASK, FORBIDDEN, Input, Interface
from serving.policy import Policy

# From each input's array to the actions and the Q-values.
Runtime = Callable[[dict[str, np.ndarray]], tuple[np.ndarray, np.ndarray]]

# As a share of the largest Q-value in a batch. Rounding alone gives about a hundredth of it.
TOLERANCE = 1e-4
# A Q-value near 0 can be the mean of large atoms, and then carries their rounding.
LEAST_SIZE = 0.02
# The model's own range is not recorded, so numbers of every usual size are tried.
SCALES = (0.01, 0.1, 1, 10, 100, 1000)
NUMBERS_PER_BATCH, MOST_ROWS, FEWEST_ROWS = 2**18, 512, 4
# The share of a batch that may differ by lying on a jump of the Q-values, such as a tile's edge.
ON_AN_EDGE = 0.01


def agreement(policy: Policy, converted: Runtime) -> tuple[int, float]:
    """How many observations were tried, and the largest error. A disagreement is a DqnError."""
    interface = policy.manifest.interface
    checked, worst = 0, 0.0
    for batch in _batches(interface):
        if len(batch := _answerable(policy, batch)) == 0:
            continue
        _, expected = policy.run(batch)
        errors = _errors(expected, *converted(interface.split(batch)))
        wrong = np.flatnonzero(errors > TOLERANCE)
        if len(wrong) > ON_AN_EDGE * len(batch) or not _on_edges(policy, batch, wrong):
            raise DqnError(
                f"Nothing was written: the converted model differs from the SavedModel on "
                f"{len(wrong):,} of {len(batch):,} observations, by up to {errors.max():.1e} of "
                "the Q-values' size."
            )
        checked, worst = checked + len(batch), max(worst, float(np.delete(errors, wrong).max()))
    if not checked:
        raise DqnError(
            "Nothing was written: the SavedModel refuses every observation of the check."
        )
    return checked, worst


def _errors(expected: np.ndarray, actions: np.ndarray, q_values: np.ndarray) -> np.ndarray:
    """For each row, the most that a Q-value is off, or that the action gives away."""
    if q_values.shape != expected.shape or actions.shape != (len(expected),):
        return np.full(len(expected), np.inf)
    wide = expected.astype(np.float64)
    given_away = wide.max(axis=1) - wide[np.arange(len(wide)), actions]
    errors = np.maximum(np.abs(q_values - wide).max(axis=1), given_away)
    size = np.abs(wide[expected != FORBIDDEN]).max()
    return np.nan_to_num(errors / max(size, LEAST_SIZE), nan=np.inf)


def _on_edges(policy: Policy, batch: np.ndarray, rows: np.ndarray) -> bool:
    """Whether, in each of these rows, the slightest nudge changes the SavedModel's own answer."""
    if len(rows) == 0:
        return True
    interface = policy.manifest.interface

    def nudged(by: float) -> tuple[np.ndarray, np.ndarray]:
        arrays = {
            name: array + by * (1 + np.abs(array)) if array.dtype.kind == "f" else array
            for name, array in interface.split(batch).items()
        }
        return policy.run(interface.join(arrays))

    return bool((_errors(nudged(-1e-5)[1], *nudged(1e-5))[rows] > TOLERANCE).all())


def _answerable(policy: Policy, batch: np.ndarray) -> np.ndarray:
    """The rows that the SavedModel accepts. A format-1 table does not say which states it has."""
    try:
        return batch[np.isfinite(policy.run(batch)[1]).all(axis=1)]
    except BadInput:
        if len(batch) == 1:
            return batch[:0]
        return np.concatenate([_answerable(policy, half) for half in np.array_split(batch, 2)])


def _batches(interface: Interface) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    numbers = sum(math.prod(one.shape) for one in interface.observed)
    rows = int(np.clip(NUMBERS_PER_BATCH // numbers, FEWEST_ROWS, MOST_ROWS))
    for scale in SCALES:
        arrays = {one.name: _values(one, interface, rows, scale, rng) for one in interface.observed}
        mask = rng.integers(2, size=(rows, len(interface.actions)), dtype=np.uint8)
        mask[np.arange(rows), rng.integers(mask.shape[1], size=rows)] = 1
        batch = interface.join(arrays | {ACTION_MASK: mask})
        yield batch
        if scale == 1:
            yield batch[:1]  # as an application calls it


def _values(
    one: Input, interface: Interface, rows: int, scale: float, rng: np.random.Generator
) -> np.ndarray:
    shape = (rows, *one.shape)
    if categories := interface.categories.get(one.name):
        first, counts = np.array(categories).T
        values = (first + rng.integers(counts, size=(rows, len(counts)))).reshape(shape)
    elif one.dtype == "uint8" and len(one.shape) > 1:
        # From an image that is nearly black to one that is all noise.
        values = rng.integers(256, size=shape) * (rng.random(shape) < scale)
    elif one.dtype == "float32":
        values = rng.normal(0, scale, shape)
    else:
        values = rng.uniform(0, min(scale, np.iinfo(one.dtype).max), shape)
    return values.astype(one.dtype)
