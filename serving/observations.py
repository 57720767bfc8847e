"""What people pass as observations, turned into what a model takes, or refused."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from serving.contract import Interface
from serving.errors import BadInput


def as_batch(observations: ArrayLike, interface: Interface) -> np.ndarray:
    """`[N, *shape]` in the model's dtype, from one observation or a batch, in either axis order."""
    try:
        given = np.asarray(observations)
    except ValueError:
        raise mismatch(interface, "arrays of different shapes") from None
    shape, dtype = interface.observation_shape, np.dtype(interface.observation_dtype)
    batch = given[None] if given.ndim == len(shape) else given
    if len(shape) == 3 and shape != batch.shape[1:] == (shape[2], *shape[:2]):
        batch = np.moveaxis(batch, 1, -1)
    # Floats are never rounded to pixels: frames scaled to 0..1 would turn black in silence.
    kinds = "biuf" if dtype.kind == "f" else "iu"
    if batch.ndim == 0 or batch.shape[1:] != shape or batch.dtype.kind not in kinds:
        raise mismatch(interface, f"{given.dtype} {list(given.shape)}")
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            batch = batch.astype(dtype, copy=False)
        if not np.isfinite(batch).all():
            raise mismatch(interface, "values that are not finite")
    elif batch.dtype != dtype and batch.size:
        low, high = int(batch.min()), int(batch.max())
        if low < np.iinfo(dtype).min or high > np.iinfo(dtype).max:
            raise mismatch(interface, f"values from {low} to {high}")
    return batch.astype(dtype, copy=False)


def mismatch(interface: Interface, got: str) -> BadInput:
    """The error that says what a model wants."""
    shape = ", ".join(["N", *map(str, interface.observation_shape)])
    wanted = f"The model takes {interface.observation_dtype} [{shape}], and got {got}."
    if interface.atari:
        wanted += (
            " Send stacks of four grey frames with values in 0..255, the oldest first;"
            " serving.frames.FrameStacker builds them from raw screens."
        )
    return BadInput(wanted)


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
