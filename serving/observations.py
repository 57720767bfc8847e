"""What people pass as observations, turned into what a model takes, or refused."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dqn_core.errors import BadInput
from serving.contract import ACTION_MASK, Input, Interface


def as_batch(
    observations: Any, interface: Interface, action_mask: ArrayLike | None = None
) -> np.ndarray:
    """The model's batch, from one observation as the environment gives it, or from many.

    Many are a list of observations, or one whose arrays all have a first axis more.
    """
    if action_mask is not None and not interface.masked:
        raise BadInput("The model was trained without action masks, so it cannot keep to one.")
    arrays = {
        one.name: conformed(_find(observations, one, interface), one, interface)
        for one in interface.observed
    }
    if interface.masked:
        arrays[ACTION_MASK] = _mask(observations, action_mask, interface)
    return joined(arrays, interface)


def joined(arrays: Mapping[str, np.ndarray], interface: Interface) -> np.ndarray:
    """The batch of each input's array."""
    if len(arrays) > 1 and len({len(array) for array in arrays.values()}) > 1:
        rows = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise BadInput(f"The inputs must have equally many rows, and {rows}.")
    return interface.join(arrays)


def noise(interface: Interface, rows: int, high: float = 256) -> np.ndarray:
    """A fixed batch of random observations that the model accepts, with numbers below `high`."""
    rng, arrays = np.random.default_rng(0), {}
    for one in interface.observed:
        if categories := interface.categories.get(one.name):
            first, counts = np.array(categories).T
            values = first + rng.integers(counts, size=(rows, len(counts)))
        else:
            # In format 1 an integer is a category of unknown count, so only 0 is sure to exist.
            top = {"uint8": 256, "float32": high, "int64": 1}[one.dtype]
            values = rng.uniform(0, top, (rows, *one.shape))
        arrays[one.name] = values.reshape(rows, *one.shape).astype(one.dtype)
    return interface.join(arrays | {ACTION_MASK: np.ones((rows, len(interface.actions)), np.uint8)})


def takes_any_integer(wanted: Input) -> bool:
    """Whether booleans and integers of any width may stand for this input. Pixels are no flags."""
    return wanted.dtype == "int64" or (wanted.dtype == "uint8" and len(wanted.shape) != 3)


def mismatch(interface: Interface, got: str, wanted: Input | None = None) -> BadInput:
    """The error that says what a model wants for one of its inputs, by default the first."""
    wanted = wanted or interface.inputs[0]
    shape = ", ".join(["N", *map(str, wanted.shape)])
    named = f" as {wanted.name!r}" if interface.row.names else ""
    message = f"The model takes {wanted.dtype} [{shape}]{named}, and got {got}."
    if interface.atari and len(wanted.shape) == 3:
        message += (
            " Send stacks of four grey frames with values in 0..255, the oldest first;"
            " serving.frames.FrameStacker builds them from raw screens."
        )
    return BadInput(message)


def _find(observations: Any, wanted: Input, interface: Interface) -> Any:
    if isinstance(observations, np.ndarray) and observations.dtype == interface.row:
        return interface.split(observations)[wanted.name] if interface.row.names else observations
    listed = wanted.path and isinstance(observations, list)
    if listed and all(isinstance(one, Mapping | tuple) for one in observations):
        rows = [_find(one, wanted, interface) for one in observations]
        return rows or np.zeros((0, *wanted.shape), wanted.dtype)
    try:
        for key in wanted.path:
            observations = observations[key]
    except LookupError, TypeError:
        raise mismatch(interface, "an observation without it", wanted) from None
    return observations


def _mask(observations: Any, given: ArrayLike | None, interface: Interface) -> np.ndarray:
    wanted = interface.inputs[-1]
    if given is None:
        with suppress(BadInput):
            given = _find(observations, wanted, interface)
    if given is None:
        raise BadInput(
            f"{interface.env} allows only some actions at a time. Pass its mask as action_mask."
        )
    mask = _array(given, wanted, interface)
    if mask.dtype.kind not in "biuf" or not np.isin(mask, (0, 1)).all():
        raise mismatch(interface, "values other than 0 and 1", wanted)
    mask = conformed(mask.astype(np.uint8), wanted, interface)
    if not mask.any(axis=1).all():
        raise BadInput("An action mask allows no action.")
    return mask


def _array(values: Any, wanted: Input, interface: Interface) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise mismatch(interface, "arrays of different shapes", wanted) from None


def conformed(values: Any, wanted: Input, interface: Interface) -> np.ndarray:
    """`[N, *shape]` in the input's dtype, from one array or a batch, in either axis order."""
    given = _array(values, wanted, interface)
    shape, dtype = wanted.shape, np.dtype(wanted.dtype)
    batch = given[None] if given.ndim == len(shape) else given
    if len(shape) == 3 and shape != batch.shape[1:] == (shape[2], *shape[:2]):
        batch = np.moveaxis(batch, 1, -1)
    # Floats are never rounded to pixels: frames scaled to 0..1 would turn black in silence.
    kinds = "biuf" if dtype.kind == "f" else "biu" if takes_any_integer(wanted) else "iu"
    if batch.ndim == 0 or batch.shape[1:] != shape or batch.dtype.kind not in kinds:
        raise mismatch(interface, f"{given.dtype} {list(given.shape)}", wanted)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            batch = batch.astype(dtype, copy=False)
        if not np.isfinite(batch).all():
            raise mismatch(interface, "values that are not finite", wanted)
    elif batch.dtype != dtype and batch.size:
        low, high = int(batch.min()), int(batch.max())
        if low < np.iinfo(dtype).min or high > np.iinfo(dtype).max:
            raise mismatch(interface, f"values from {low} to {high}", wanted)
    batch = batch.astype(dtype, copy=False)
    if categories := interface.categories.get(wanted.name):
        first, counts = np.array(categories).T
        offsets = batch.reshape(-1, len(counts)) - first
        if ((offsets < 0) | (offsets >= counts)).any():
            raise mismatch(interface, "a value outside the environment's space", wanted)
    return batch


def read_frames(path: Path | str) -> np.ndarray:
    """The array in a `.npy` file. It is mapped, so its header cannot claim more than is there."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise BadInput(f"Could not read {path}: {error.strerror}.") from None
    except Exception as error:  # a torn header raises whatever its parser meets
        raise BadInput(
            f"{path} is damaged, or is not an array of numbers saved by numpy.save: {error}"
        ) from None
