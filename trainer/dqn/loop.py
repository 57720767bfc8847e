"""Deep Q-learning with experience replay: Algorithm 1 of Mnih et al., on a batch of emulators."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from dqn_core.progress import log
from trainer.dqn import schedules
from trainer.dqn.learner import Learner, Update
from trainer.experience.replay import Replay
from trainer.experience.sizes import CALIBRATION_STATES
from trainer.experience.source import Episode, Move, Source
from trainer.settings.schema import Settings


class Counters(BaseModel):
    step: int = 0
    episodes: int = 0
    updates: int = 0
    target_copies: int = 0
    random_actions: int = 0
    learn_from: int = 0
    """The step at which the replay is warm."""
    exploration_delay: int = 0
    """The steps for which epsilon's decay has waited for a reward."""


class Round(NamedTuple):
    """What happened since the last round. Between rounds a checkpoint may be taken."""

    counters: Counters
    episodes: list[Episode]
    losses: list[float]


class Loop:
    def __init__(
        self, replay: Replay, learner: Learner, settings: Settings, rng: np.random.Generator
    ) -> None:
        self._replay, self._learner, self._settings, self._rng = replay, learner, settings, rng
        self.counters = Counters(learn_from=settings.replay.warmup_steps)

    def run(self, source: Source, last_step: int) -> Iterator[Round]:
        learning, counters, replay = self._settings.learning, self.counters, self._replay
        if len(first_states := source.start(counters.step)):
            replay.begin(np.arange(len(first_states)), first_states)
        updates_due = 0
        while counters.step < last_step:
            # With probability epsilon a random action, otherwise the best one. Execute it.
            # The emulators work while the network learns.
            length = source.begin(
                counters.step, last_step - counters.step, counters.exploration_delay
            )
            updates = []
            for step in range(counters.step + 1, counters.step + length + 1):
                since_warm = step - counters.learn_from
                if since_warm > 0 and since_warm % learning.update_period == 0:
                    updates_due += 1
                # Sample a minibatch from the replay, and take a gradient step towards its targets.
                while updates_due and replay.ready:
                    updates.append(self._update(step))
                    updates_due -= 1
                # Every C steps, reset the target network.
                if learning.target_network and step % learning.target_period == 0:
                    self._learner.copy_to_target()
                    counters.target_copies += 1
                self._learner.track_average(step)
            self._advance(length)
            for slots, update in updates:
                replay.prioritise(slots, update.priorities.numpy())
            # Observe the reward and the next state, and store the transition.
            episodes = [episode for move in source.finish() for episode in self._store(move)]
            yield Round(counters, episodes, [float(update.loss.numpy()) for _, update in updates])

    def warm_up_again(self) -> None:
        self.counters.learn_from = self.counters.step + self._settings.replay.warmup_steps

    def get_state(self) -> dict[str, Any]:
        return {"counters": self.counters.model_dump(), "rng": self._rng.bit_generator.state}

    def set_state(self, state: dict[str, Any]) -> None:
        self.counters = Counters(**state["counters"])
        self._rng.bit_generator.state = state["rng"]

    def _advance(self, steps: int) -> None:
        counters = self.counters
        waiting = self._settings.exploration.waits_for_reward and not self._replay.informative
        if waiting and counters.step >= counters.learn_from:
            counters.exploration_delay += steps
        counters.step += steps

    def _update(self, step: int) -> tuple[np.ndarray, Update]:
        replay, learner = self._replay, self._learner
        if not self.counters.updates:
            self._calibrate()
            self._warn_of_clipping()
        elif schedules.refits(self._settings, step, self.counters.updates):
            self._calibrate()
        slots, weights = replay.sample(self._settings.learning.batch_size, self._rng)
        batch = replay.transitions(slots, *schedules.horizon(self._settings, step))
        if learner.needs_reward_unit and batch.r_t.any():
            learner.fit_reward_unit(replay.rewards())
        self.counters.updates += 1
        return slots, learner.update(batch, weights, step)

    def _store(self, move: Move) -> list[Episode]:
        self._replay.add(move.actions, move.timestep, move.random)
        if move.episodes:
            self._replay.begin(move.restarted, move.first_states)
        self.counters.episodes += len(move.episodes)
        self.counters.random_actions += int(move.random.sum())
        return move.episodes

    def _calibrate(self) -> None:
        slots, _ = self._replay.sample(CALIBRATION_STATES, self._rng)
        self._learner.calibrate(self._replay.states(self._rng.permutation(slots)))

    def _warn_of_clipping(self) -> None:
        rewards = self._replay.rewards()
        one_sign = np.ptp(np.sign(rewards)) == 0
        if self._settings.learning.clip_rewards and one_sign and np.ptp(rewards):
            log.warning(
                "Every reward so far has the same sign, so clipping hides what sets them apart. "
                "Set learning.clip_rewards=false, network.scale_rewards=true and "
                "network.head=scalar."
            )
