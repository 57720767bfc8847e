"""Epsilon-greedy exploration, whose random actions may be held (Dabney et al. 2021)."""

from typing import Any, NamedTuple

import numpy as np

from trainer.settings.schema import Settings


def epsilon(settings: Settings, step: Any) -> Any:
    """The chance of a new random action after `step` agent steps, for one step or an array."""
    schedule, since = settings.exploration, step - settings.replay.warmup_steps
    return np.interp(since, [0, schedule.decay_steps], [schedule.start, schedule.end], left=1.0)


class Draw(NamedTuple):
    """One step's chance, drawn before the step's states are known."""

    explore: np.ndarray
    actions: np.ndarray
    ranks: np.ndarray | None
    """With masks, random numbers `[N, actions]` that choose where an action is not legal."""

    def choose(self, q_values: np.ndarray | None, legal: np.ndarray | None) -> np.ndarray:
        """`q_values` are needed only if some emulator does not explore."""
        random = self.actions
        if legal is not None and self.ranks is not None:
            allowed = legal[np.arange(len(legal)), random]
            random = np.where(allowed, random, _best(self.ranks, legal))
        return (
            random if q_values is None else np.where(self.explore, random, _best(q_values, legal))
        )


def draw(rng: np.random.Generator, chances: np.ndarray, actions: int, masked: bool) -> Draw:
    count = len(chances)
    explore, random = rng.random(count) < chances, rng.integers(actions, size=count)
    return Draw(explore, random, rng.random((count, actions)) if masked else None)


class Explorer:
    def __init__(
        self, settings: Settings, actions: int, masked: bool, rng: np.random.Generator
    ) -> None:
        self._settings, self._actions, self._masked, self._rng = settings, actions, masked, rng
        self._held = np.zeros(settings.emulators, np.int64)
        self._steps_left = np.zeros(settings.emulators, np.int64)

    def draw(self, step: int, delay: int = 0) -> Draw:
        """For the emulators' next step, of which the first is agent step `step`.

        `delay` is how many steps exploration has waited for a reward.
        """
        chances = epsilon(self._settings, step - delay + np.arange(len(self._held)))
        drawn = draw(self._rng, chances, self._actions, self._masked)
        longest, trial = self._settings.exploration.hold, self._settings.exploration.hold_trial
        # Some goals need momentum, and others an exact sequence that held actions never make.
        if longest == 1 or (trial and delay // trial % 2):
            return drawn
        starting = drawn.explore & (self._steps_left <= 0)
        self._held = np.where(starting, drawn.actions, self._held)
        lengths = self._rng.zipf(self._settings.exploration.hold_exponent, starting.sum())
        self._steps_left[starting] = np.minimum(lengths, longest)
        holding = self._steps_left > 0
        self._steps_left -= holding
        return drawn._replace(explore=holding, actions=self._held)


def _best(values: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
    return (values if legal is None else np.where(legal, values, -np.inf)).argmax(axis=1)
