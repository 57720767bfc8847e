"""Deep Q-learning with experience replay: Algorithm 1 of Mnih et al., on a batch of emulators."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import BaseModel

from trainer.dqn.learner import Learner
from trainer.envs import Environments, Timestep
from trainer.envs.batch import SEED_LIMIT
from trainer.experience.replay import Replay
from trainer.runs.capacity import CALIBRATION_STATES
from trainer.settings.schema import Settings
from trainer.states import StateLayout

AVERAGE_PERIOD = 200  # agent steps between two additions to the weights' average
PROBE_STATES = 128


class Counters(BaseModel):
    step: int = 0
    episodes: int = 0
    updates: int = 0
    target_copies: int = 0
    random_actions: int = 0
    learn_from: int = 0
    """The step at which the replay is warm."""


def epsilon(settings: Settings, step: Any) -> Any:
    """The chance of a random action after `step` agent steps, for one step or an array."""
    schedule, since = settings.exploration, step - settings.replay.warmup_steps
    return np.interp(since, [0, schedule.decay_steps], [schedule.start, schedule.end], left=1.0)


def settled(settings: Settings, step: int) -> float:
    """How far the learning rate and the shifts have fallen, from 0 to 1."""
    start, steps = settings.settling.start, settings.settling.steps
    return min(max(step - start, 0) / steps, 1.0) if steps else 0.0


class Loop:
    """All that a run learns and remembers, and the loop that changes it."""

    def __init__(self, layout: StateLayout, settings: Settings) -> None:
        self.settings = settings
        self.rng = np.random.default_rng(settings.seed)
        self.learner = Learner(layout, settings, int(self.rng.integers(SEED_LIMIT)))
        self.replay = Replay(layout, settings)
        self.counters = Counters(learn_from=settings.replay.warmup_steps)
        self.probe = np.zeros((0, *layout.shape), layout.dtype)  # fixed states to watch Q on
        # Since the metrics last took them:
        self.scores: list[float] = []
        self.losses: list[float] = []

    def run(self, games: Environments, last_step: int) -> Iterator[int]:
        """Learn until `last_step`. Yields the step wherever a checkpoint may be taken."""
        learning, counters = self.settings.learning, self.counters
        states, owed = self._start(games), 0
        while counters.step < last_step:
            steps = range(counters.step, min(counters.step + games.count, last_step))
            # With probability epsilon a random action, otherwise the best one.
            actions = self._choose(states, steps, len(games.interface.actions))
            # Execute it. The emulators work while the network learns.
            games.send(actions)
            for counters.step in range(steps.start + 1, steps.stop + 1):
                since = counters.step - counters.learn_from
                owed += since > 0 and since % learning.update_period == 0
                # Sample a minibatch from the replay, and take a gradient step towards its targets.
                while owed and self.replay.ready:
                    self._update()
                    owed -= 1
                # Every C steps, reset the target network.
                if learning.target_network and counters.step % learning.target_period == 0:
                    self.learner.copy_to_target()
                    counters.target_copies += 1
                if learning.average_steps and counters.step % AVERAGE_PERIOD == 0:
                    horizon = min(learning.average_steps, counters.step / 10)
                    self.learner.blend_into_average(min(AVERAGE_PERIOD / horizon, 1))
            # Observe the reward and the next state, and store the transition.
            states = self._observe(games, actions[: len(steps)])
            yield counters.step

    def mean_max_q(self) -> float | None:
        if not len(self.probe):
            return None
        return float(self.learner.q_values(self.probe).max(axis=1).mean())

    def _start(self, games: Environments) -> np.ndarray:
        # Emulators show no state to save, so each start of the loop has seeds of its own.
        seeds = np.random.SeedSequence(self.settings.seed, spawn_key=[self.counters.step])
        observations = games.reset((seeds.generate_state(games.count) % SEED_LIMIT).astype(int))
        states = self.learner.to_states(observations)
        self.replay.begin(np.arange(games.count), states)
        self._running_scores = np.zeros(games.count)
        return states

    def _choose(self, states: np.ndarray, steps: range, choices: int) -> np.ndarray:
        chances = epsilon(self.settings, steps.start + np.arange(len(states)))
        explore = self.rng.random(len(states)) < chances
        self.counters.random_actions += int(explore[: len(steps)].sum())
        actions = self.rng.integers(choices, size=len(states))
        if explore.all():
            return actions
        return np.where(explore, actions, self.learner.q_values(states).argmax(axis=1))

    def _update(self) -> None:
        if not self.counters.updates:
            slots, _ = self.replay.sample(CALIBRATION_STATES, self.rng)
            states = self.replay.states(self.rng.permutation(slots))
            self.learner.calibrate(states)
            self.probe = states[:PROBE_STATES].copy()
        self.learner.settle(settled(self.settings, self.counters.step))
        slots, weights = self.replay.sample(self.settings.learning.batch_size, self.rng)
        loss, priorities = self.learner.update(self.replay.transitions(slots), weights)
        self.replay.prioritise(slots, priorities)
        self.losses.append(loss)
        self.counters.updates += 1

    def _observe(self, games: Environments, actions: np.ndarray) -> np.ndarray:
        """Store a step, restart the games that ended, and return the states to act in.

        A run's last step may count fewer actions than there are emulators.
        """
        step = Timestep(*(column[: len(actions)] for column in games.receive()))
        states = self.learner.to_states(step.observation)
        self.replay.add(actions, step._replace(observation=states))
        self._running_scores[: len(actions)] += step.reward
        ended = np.flatnonzero(step.ended)
        if len(ended):
            self.scores += self._running_scores[ended].tolist()
            self._running_scores[ended] = 0
            self.counters.episodes += len(ended)
            which = np.zeros(games.count, bool)
            which[ended] = True
            states = self.learner.to_states(games.reset(which=which))
            self.replay.begin(ended, states[ended])
        return states
