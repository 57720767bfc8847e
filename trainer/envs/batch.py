"""The batched interface that training and evaluation play through."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from serving.contract import Interface

SEED_LIMIT = 2**31
IDLE = -1  # in place of an action: stay as you are, and earn nothing. ALE's batch cannot.


class Timestep(NamedTuple):
    """What one action did in each environment. An episode that ended shows its last observation."""

    observation: np.ndarray
    reward: np.ndarray  # raw, never clipped
    terminated: np.ndarray
    truncated: np.ndarray  # cut off by a time limit, and not terminated
    life_lost: np.ndarray

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated


class Environments(ABC):
    """Several of one kind. Nothing restarts by itself: `reset` one whose episode has ended."""

    def __init__(self, interface: Interface, count: int) -> None:
        self.interface = interface
        self.count = count

    @abstractmethod
    def reset(self, seeds: np.ndarray | None = None, which: np.ndarray | None = None) -> np.ndarray:
        """Start episodes in the boolean mask `which` (default: all); return every observation.

        `seeds` has one value under `SEED_LIMIT` for each one started, and alone decides its
        chance. Without seeds, each goes on with its own generator, which is much cheaper.
        """

    def _starts(
        self, seeds: np.ndarray | None, which: np.ndarray | None
    ) -> list[tuple[int, int | None]]:
        """The index and the seed of each environment that a `reset` starts."""
        started = range(self.count) if which is None else np.flatnonzero(which).tolist()
        given = [None] * len(started) if seeds is None else np.asarray(seeds).tolist()
        return list(zip(started, given, strict=True))

    def send(self, actions: np.ndarray) -> None:
        """Start a step. Atari's and actors' run in the background until `receive`."""
        # An action out of range would hang the emulator for ever.
        listed = actions.tolist()  # NumPy's own min and max cost more on so few
        least = 0 if self.interface.atari else IDLE
        if min(listed) < least or max(listed) >= len(self.interface.actions):
            raise ValueError(f"Actions must be in 0..{len(self.interface.actions) - 1}: {actions}")
        self._send(actions.astype(np.int64, copy=False))

    @abstractmethod
    def _send(self, actions: np.ndarray) -> None: ...

    @abstractmethod
    def receive(self) -> Timestep:
        """Finish the step that `send` started."""

    def step(self, actions: np.ndarray) -> Timestep:
        self.send(actions)
        return self.receive()

    def keep(self, which: np.ndarray) -> None:
        """Go on with those in the boolean mask alone, so `count` falls. Not for ALE's batch."""
        raise NotImplementedError

    def hurry(self) -> None:  # noqa: B027 (built-in environments never hang)
        """From now on, a wait of a few seconds is a hang. For a signal's handler, on any thread."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
