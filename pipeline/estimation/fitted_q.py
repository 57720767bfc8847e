"""Fitted Q evaluation (Le, Voloshin and Yue, 2019) of the undiscounted score, step by step.

`going_on[t]` is the chance that no time limit ends an episode after its step `t`. Its length is
the horizon. A value depends on the steps that are left, and all rows inform each of them.
"""

import numpy as np

from pipeline.estimation.neighbours import Neighbours, Regression
from trainer.experience.logs import Log


def time_limits(log: Log, horizon: int) -> np.ndarray:
    """`going_on`, as the log's episodes show it: Kaplan and Meier's hazard of being cut off."""
    size = max(horizon, log.lengths.max())
    cut_off = np.bincount(log.steps[log.truncated], minlength=size)
    at_risk = np.bincount(log.steps[log.truncated | ~log.last], minlength=size)
    return (1 - cut_off / np.maximum(at_risk, 1))[:horizon]


def fitted_values(
    log: Log, neighbours: Neighbours, regression: Regression, going_on: np.ndarray
) -> np.ndarray:
    """For each row, what the policy would earn from its state in the rest of the episode."""
    successor, alive = np.roll(neighbours.state, -1), ~log.last
    by_row, values = np.zeros(len(log)), np.zeros(neighbours.state.max() + 1)
    for step in reversed(range(len(going_on))):
        values = regression.fit(log.rewards + alive * (going_on[step] * values)[successor])
        rows = log.starts[log.lengths > step] + step
        by_row[rows] = values[neighbours.state[rows]]
    return by_row


def follow(
    log: Log, neighbours: Neighbours, regression: Regression, going_on: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same fit run forwards: an episode's expected visits to each state, and step rewards."""
    successor, alive = np.roll(neighbours.state, -1), ~log.last
    states = neighbours.state.max() + 1
    present = np.bincount(neighbours.state[log.starts], minlength=states) / len(log.starts)
    visits, rewards = np.zeros(states), np.zeros(len(going_on))
    for step, chance in enumerate(going_on):
        visits += present
        taken = regression.spread(present)
        rewards[step] = taken @ log.rewards
        # Nothing is known of the rest of an episode that reaches an unknown state, so it stays.
        stuck = present * regression.unknown
        present = chance * (stuck + np.bincount(successor, taken * alive, states))
        if present.sum() < 1e-6:
            break
    return visits, rewards
