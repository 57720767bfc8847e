"""What every method returns."""

from dataclasses import dataclass, field

import numpy as np

from trainer.classic.approximators import Approximator


@dataclass(frozen=True, eq=False)
class Result:
    approximator: Approximator = field(repr=False)
    """The one that was passed in, with what it learnt."""
    method: str
    discount: float
    steps: int
    """The transitions learnt from. After divergence, the step at which it was seen."""
    diverged: bool = False
    """The values ran away, so learning stopped. The weights are finite, and of no use."""
    note: str = ""
    """What deserves attention, in words: divergence, regularisation, a policy that cycles."""
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)
    """Control only: each episode's sum of rewards."""
    lengths: np.ndarray = field(default_factory=lambda: np.zeros(0, int), repr=False)
    """Control only: each episode's steps."""
    iterations: tuple[np.ndarray, ...] = field(default=(), repr=False)
    """LSPI only: the weights after each iteration."""
    converged: bool | None = None
    """LSPI only: whether the policy stopped changing."""
