"""What the loop asks of a source of experience."""

from typing import NamedTuple, Protocol

import numpy as np

from trainer.envs import Timestep


class Episode(NamedTuple):
    score: float  # raw
    steps: int


class Move(NamedTuple):
    """One step of each emulator. A run's last may count only the first few."""

    actions: np.ndarray
    timestep: Timestep  # its observations are states
    restarted: np.ndarray  # the emulators whose episodes ended
    first_states: np.ndarray  # of their next episodes
    episodes: list[Episode]  # that ended
    random: np.ndarray  # whether each action was exploration


class Source(Protocol):
    def start(self, step: int) -> np.ndarray:
        """The state in which each emulator starts."""

    def begin(self, step: int, most: int, delay: int) -> int:
        """Set off a round of at most `most` agent steps, and return how many it has.

        Its exploration is that of `delay` steps earlier.
        """

    def finish(self) -> list[Move]:
        """Wait for the round."""


class Player(Protocol):
    """A network that acts."""

    def to_states(self, observations: np.ndarray) -> np.ndarray: ...

    def q_values(self, states: np.ndarray) -> np.ndarray: ...

    def refresh(self) -> None:
        """Take on the learner's weights."""
