"""What the network and the replay keep of an observation. Loads no TensorFlow."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dqn_core.errors import BadInput
from serving.contract import ACTION_MASK, Input, Interface


@dataclass(frozen=True)
class PartLayout:
    """One input of a model. An image gets its channels last and its pixels downsampled."""

    input: Input
    categories: tuple[tuple[int, int], ...]
    downsample: int

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.input.dtype)

    @property
    def is_image(self) -> bool:
        """Grey `[H, W]` in bytes, `[H, W, C]` or `[C, H, W]`, or a stack of the last two."""
        rank = len(self.input.shape)
        return not self.categories and (rank in (3, 4) or (rank == 2 and self.dtype == np.uint8))

    @property
    def pixel_axes(self) -> tuple[int, int]:
        """The axes of an image's height and width. The others hold its channels."""
        shape = self.input.shape
        first = max(len(shape) - 3, 0)
        if len(shape) > 2 and shape[first] < min(shape[first + 1 :]):
            first += 1
        return first, first + 1

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.input.shape
        if not self.is_image:
            return shape
        height, width = (shape[axis] for axis in self.pixel_axes)
        channels = math.prod(shape) // (height * width)
        return height // self.downsample, width // self.downsample, channels

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        """What a torso gets: a category becomes a one-hot code."""
        if self.categories:
            return (sum(count for _, count in self.categories),)
        return self.shape or (1,)


@dataclass(frozen=True)
class StateLayout:
    """A batch of states is one array, which has fields where a batch of observations has them."""

    interface: Interface
    downsample: int = 1

    def __post_init__(self) -> None:
        if any(0 in part.shape for part in self.parts):
            raise BadInput(f"network.downsample is larger than the images of {self.interface.env}.")

    @cached_property
    def parts(self) -> tuple[PartLayout, ...]:
        categories = self.interface.categories
        return tuple(
            PartLayout(one, categories.get(one.name, ()), self.downsample)
            for one in self.interface.observed
        )

    @property
    def actions(self) -> int:
        return len(self.interface.actions)

    @cached_property
    def row(self) -> np.dtype:
        """One state, so that `np.zeros(N, row)` is a batch."""
        if not self.interface.row.names:
            return np.dtype((self.parts[0].dtype, self.parts[0].shape))
        fields = [(part.input.name, part.dtype, part.shape) for part in self.parts]
        if self.interface.masked:
            fields.append((ACTION_MASK, np.dtype(np.uint8), (self.actions,)))
        return np.dtype(fields)

    def split(self, batch: np.ndarray) -> list[np.ndarray]:
        """An array for each of `parts`, from states or observations."""
        if not batch.dtype.names:
            return [batch]
        return [np.ascontiguousarray(batch[part.input.name]) for part in self.parts]

    @cached_property
    def stacked(self) -> bool:
        """Whether a state is an Atari game's last four frames, so that only one of them is new."""
        return self.interface.atari and self.parts[0].is_image

    @property
    def frame(self) -> np.dtype:
        """What is new in each state."""
        return np.dtype((np.uint8, self.row.shape[:-1])) if self.stacked else self.row
