"""Which action values a log can speak for.

Least squares sets what the data leaves open to 0. Where rewards are costs that looks best of all,
so a greedy policy would seek out exactly the actions that nobody tried.
"""

from typing import Any

import numpy as np

# The value shown for such an action: below any real one, and above one that a mask forbids.
UNSUPPORTED = -1e30
# The share of a feature vector that may be open beyond the best known action's.
TOLERANCE = 1e-3


class Support:
    """In each state, the actions whose weights there the data fixes best.

    `gaps` is `[features, actions]` for binary features: how much each weight is open. Otherwise it
    is `[features, actions, k]`: the directions in which no state of the data points.
    """

    def __init__(self, gaps: np.ndarray) -> None:
        self.gaps = gaps

    @classmethod
    def of_counts(cls, counts: np.ndarray) -> Support | None:
        """From how often each binary feature was active, `[actions, features]`."""
        # An action that never appears loses even in a state that never does.
        gaps = (counts == 0).astype(float) + ~counts.any(axis=1, keepdims=True)
        return cls(gaps.T.copy()) if gaps.any() else None

    @classmethod
    def of_moments(cls, moments: np.ndarray) -> Support | None:
        """From each action's Σ x xᵀ, `[actions, features, features]`."""
        sizes, directions = np.linalg.eigh(moments)  # the smallest first
        unexplored = sizes <= 1e-12 * sizes[:, -1:]
        most = unexplored.sum(axis=1).max()
        gaps = (directions * unexplored[:, None])[..., :most]
        return cls(np.moveaxis(gaps, 0, 1).copy()) if most else None

    def limit(self, xp: Any, codes: Any, values: Any) -> Any:
        """`values` with UNSUPPORTED for the other actions. `xp` is NumPy, or TensorFlow's."""
        if self.gaps.ndim == 2:
            share = xp.mean(xp.take(self.gaps, codes, axis=0), axis=1)
        else:
            size, actions, k = self.gaps.shape
            along = xp.reshape(xp.matmul(codes, self.gaps.reshape(size, -1)), (-1, actions, k))
            length = xp.sum(xp.square(codes), axis=1, keepdims=True)
            share = xp.sum(xp.square(along), axis=2) / xp.maximum(length, 1e-30)
        supported = share <= xp.min(share, axis=1, keepdims=True) + TOLERANCE
        return xp.where(supported, values, xp.zeros_like(values) + UNSUPPORTED)
