"""Fitted Q evaluation (Le, Voloshin and Yue, 2019) of the undiscounted score, step by step.

A value depends on the steps that are left, and all rows inform each of them.
"""

from typing import NamedTuple

import numpy as np

from pipeline.estimation.neighbours import Neighbours
from trainer.experience.logs import Log

# Where no time limit is known, the policy is followed for so many times the longest episode.
UNKNOWN_LIMIT = 10


class Horizon(NamedTuple):
    steps: int
    known: bool
    deadline: bool
    """Whether episodes are `terminated` by their length, which the observation may not show."""
    going_on: np.ndarray
    """The chance that no time limit ends an episode after each step. If none is known, it is longer
    than `steps`."""


def horizon_of(log: Log, time_limit: int | None) -> Horizon:
    longest = int(log.lengths.max())
    at_longest = log.last & (log.steps == longest - 1)
    # Lengths thin out towards the longest, unless something ends all episodes there.
    just_before = np.sum((log.lengths >= longest - 3) & (log.lengths < longest))
    deadline = bool(np.sum(at_longest & log.terminated) > max(just_before, 2))
    reached = deadline or bool(log.truncated[at_longest].any())
    steps = longest if reached else max(time_limit or 0, longest)
    known = reached or bool(time_limit)

    # Kaplan and Meier's hazard of being cut off.
    size = steps if known else UNKNOWN_LIMIT * steps
    cut_off = np.bincount(log.steps[log.truncated], minlength=size)
    at_risk = np.bincount(log.steps[log.truncated | ~log.last], minlength=size)
    return Horizon(steps, known, deadline, 1 - cut_off / np.maximum(at_risk, 1))


class Flow(NamedTuple):
    """What is expected of one episode of the policy."""

    coverage: float
    """The share of its steps that the log covers."""
    uses: np.ndarray
    """How often each row stands in for one of its steps."""
    rewards: np.ndarray
    """At each step."""


class FittedQ:
    def __init__(self, log: Log, chosen: np.ndarray, horizon: Horizon) -> None:
        """`chosen` is the policy's action in each row."""
        self._log, self._horizon = log, horizon
        # The steps that met a deadline tell of an episode's last step, and the others of the rest.
        at_deadline = horizon.deadline & (log.steps == horizon.steps - 1)
        groups = [(log.terminated | ~log.last) & ~at_deadline, at_deadline]
        self._neighbours = [Neighbours(log, chosen, rows) for rows in groups if rows.any()]
        self._state = self._neighbours[0].state
        self._successor, self._alive = np.roll(self._state, -1), ~log.last
        self.covered = np.any([one.covered for one in self._neighbours], axis=0)[self._state]
        """Whether the log covers the policy's action, in each row."""

    def values(self, emphasis: np.ndarray) -> np.ndarray:
        """What the policy would earn in the rest of each row's episode, given weights for rows."""
        log, regressions = self._log, [one.regression(emphasis) for one in self._neighbours]
        by_row, values = np.zeros(len(log)), np.zeros(self._state.max() + 1)
        for step in reversed(range(self._horizon.steps)):
            later = (self._horizon.going_on[step] * values)[self._successor]
            values = regressions[self._group(step)].fit(log.rewards + self._alive * later)
            rows = log.starts[log.lengths > step] + step
            by_row[rows] = values[self._state[rows]]
        return by_row

    def follow(self) -> Flow:
        """A fit run forwards. It only averages, so that its weights are chances."""
        log, states = self._log, self._state.max() + 1
        averagers = [one.regression(np.ones(len(log)), averaging=True) for one in self._neighbours]
        present = np.bincount(self._state[log.starts], minlength=states) / len(log.starts)
        steps, covered, uses, rewards = 0.0, 0.0, np.zeros(len(log)), []
        for step, chance in enumerate(self._horizon.going_on):
            group = self._group(step)
            taken = averagers[group].spread(present)
            steps += present.sum()
            covered += present @ self._neighbours[group].covered
            uses += taken
            rewards.append(taken @ log.rewards)
            # Nothing is known of the rest of an episode that reaches an unknown state, so it stays.
            stuck = present * averagers[group].unknown
            present = chance * (stuck + np.bincount(self._successor, taken * self._alive, states))
            if present.sum() < 1e-6:
                break
        return Flow(min(covered / steps, 1), uses, np.array(rewards))

    def _group(self, step: int) -> int:
        return -1 if step == self._horizon.steps - 1 else 0
