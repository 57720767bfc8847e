"""A log in memory, and its split into episodes to train on and episodes to estimate from."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dqn_core.errors import BadInput
from serving.contract import Interface
from serving.frames import FRAME_STACK

# One episode in so many is held out. Changing it would show stored models what they trained on.
HELD_OUT_EVERY = 4


@dataclass(frozen=True)
class FrameStacks:
    """Atari observations with each frame kept once. Indexing it by rows gives their stacks."""

    frames: np.ndarray
    """The newest frame of each row of the whole log."""
    rows: np.ndarray
    steps: np.ndarray
    """How far into its episode each of the rows is. Frames before the start are black."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | slice | np.ndarray) -> np.ndarray:
        ages = np.arange(FRAME_STACK)[::-1]
        stacks = self.frames[np.maximum(self.rows[index][..., None] - ages, 0)]
        stacks[self.steps[index][..., None] < ages] = 0
        return np.ascontiguousarray(np.moveaxis(stacks, -3, -1))


@dataclass(frozen=True)
class Log:
    """Arrays with a row for each step. An episode's rows are together, and in order.

    The last row of an episode that did not terminate has no successor.
    """

    interface: Interface
    observations: np.ndarray | FrameStacks
    """Indexed by rows, it gives a batch of `interface.row`."""
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    """An episode whose last row has neither flag was still going when the log ended."""
    first: np.ndarray
    """Whether the row starts an episode."""
    probabilities: np.ndarray | None
    """With which the logged policy took each action."""
    keys: np.ndarray
    """A hash of the name of the row's episode."""

    def __len__(self) -> int:
        return len(self.actions)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each episode."""
        return np.flatnonzero(self.first)

    @cached_property
    def last(self) -> np.ndarray:
        """Whether the row is the last that the log has of its episode."""
        return np.roll(self.first, -1)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self))

    @cached_property
    def steps(self) -> np.ndarray:
        """How far into its episode each row is, from 0."""
        return steps_since(self.first)

    @cached_property
    def scores(self) -> np.ndarray:
        """The sum of each episode's rewards."""
        return np.add.reduceat(self.rewards, self.starts, dtype=np.float64)

    @cached_property
    def digest(self) -> str:
        """Stands for the content, whatever the files' format and however episodes are sorted."""
        seen = self.observations
        arrays = [seen.frames, seen.rows] if isinstance(seen, FrameStacks) else [seen]
        arrays += [self.actions, self.rewards, self.terminated, self.truncated, self.first]
        arrays += [self.keys] if self.probabilities is None else [self.keys, self.probabilities]
        content = hashlib.sha256(self.interface.model_dump_json().encode())
        for array in arrays:
            content.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return content.hexdigest()[:16]

    def training(self) -> Self:
        """The episodes to learn from. An episode's name alone decides its side."""
        kept = self.keys % HELD_OUT_EVERY != 0
        if not kept.any():
            raise BadInput(
                f"The log has too few episodes to train on: all {len(self.starts)} are among "
                f"the one in {HELD_OUT_EVERY} that is held out for estimates."
            )
        return self._where(kept)

    def held_out(self) -> Self:
        """The episodes that training never sees."""
        return self._where(self.keys % HELD_OUT_EVERY == 0)

    def episodes(self, kept: np.ndarray) -> Self:
        """The episodes for which `kept` is true."""
        return self._where(np.repeat(kept, self.lengths))

    def _where(self, kept: np.ndarray) -> Self:
        seen = self.observations
        return type(self)(
            self.interface,
            FrameStacks(seen.frames, seen.rows[kept], seen.steps[kept])
            if isinstance(seen, FrameStacks)
            else seen[kept],
            self.actions[kept],
            self.rewards[kept],
            self.terminated[kept],
            self.truncated[kept],
            self.first[kept],
            None if self.probabilities is None else self.probabilities[kept],
            self.keys[kept],
        )


def steps_since(first: np.ndarray) -> np.ndarray:
    """For each row, how many rows back the last `first` is."""
    rows = np.arange(len(first))
    return rows - np.maximum.accumulate(np.where(first, rows, 0))
