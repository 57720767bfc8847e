"""Evaluation during training, which keeps the best network that it has seen.

A network leads only on two evaluations, or by a wide margin, so that one lucky evaluation does not
win, and where two are level the newer does. Everything here counts steps and not seconds, so a seed
still gives one export.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from trainer.dqn.player import NetworkPlayer
from trainer.dqn.schedules import decays_ended
from trainer.envs import Environments
from trainer.envs.batch import IDLE
from trainer.experience.acting import episode_seeds
from trainer.experience.exploration import draw
from trainer.experience.source import Episode
from trainer.settings.schema import Settings

LEVEL_MARGIN, WIDE_MARGIN = 1.0, 2.5  # standard errors of the difference between two networks
TARGET_MARGIN = 2.0  # standard errors, so that fresh episodes are likely to agree
MOST_EVALUATIONS = 8  # of one network, to show that it has reached the target
# A policy that is stuck would play on to the time limit. So an episode is cut off at this multiple
# of the longest in recent training, but not before `LEAST_STEPS`.
PATIENCE, LEAST_STEPS = 3, 1000


@dataclass
class Contender:
    weights: list[np.ndarray]
    step: int
    scores: list[float] = field(default_factory=list)

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))

    @property
    def standard_error(self) -> float:
        return float(np.std(self.scores, ddof=1) / np.sqrt(len(self.scores)))

    @property
    def lower_bound(self) -> float:
        return self.lower_bound_after(len(self.scores))

    def lower_bound_after(self, episodes: int) -> float:
        """If this many episodes had the mean and the spread of those so far."""
        error = self.standard_error * (len(self.scores) / episodes) ** 0.5
        return self.mean - TARGET_MARGIN * error


class Validator:
    def __init__(
        self,
        settings: Settings,
        player: Callable[[], NetworkPlayer],
        environments: Callable[[], Environments],
    ) -> None:
        """The player and the environments are asked for only when there is something to play."""
        self._settings, self._player, self._environments = settings, player, environments
        self._episodes = settings.validation.episodes
        self._lengths: deque[int] = deque(maxlen=20)
        self._steps_played = self._last_step = 0
        self.best: Contender | None = None

    @property
    def shown_score(self) -> float | None:
        """What the best network is shown to score at least."""
        if not self.best or len(self.best.scores) < 2 * self._episodes:
            return None
        return self.best.lower_bound

    @property
    def reached_target(self) -> bool:
        target, shown = self._settings.target_score, self.shown_score
        return target is not None and shown is not None and shown >= target

    def observe(self, episodes: list[Episode]) -> None:
        self._lengths.extend(episode.steps for episode in episodes)

    def due(self, step: int, is_last: bool) -> bool:
        options = self._settings.validation
        if not options.period or step == self._last_step:
            return False
        settled = decays_ended(self._settings, step) > decays_ended(self._settings, self._last_step)
        if (is_last or settled) and self.best:  # these networks are most often the best
            return True
        affordable = self._steps_played <= options.budget * step
        return affordable and step // options.period > self._last_step // options.period

    def evaluate(
        self, weights: list[np.ndarray], step: int, stopped: Callable[[], bool]
    ) -> float | None:
        """Let this network compete with the best. Returns its mean score, unless `stopped`."""
        newcomer = Contender(weights, step)
        while unproven := self._next_to_play(newcomer):
            if not self._play(unproven, step, stopped):
                return None
        self.best, self._last_step = self._leader(newcomer)[0], step
        return newcomer.mean

    def get_state(self) -> dict[str, np.ndarray]:
        if not self.best:
            return {}
        counts = [self.best.step, self._last_step, self._steps_played]
        return {f"best.{index}": weight for index, weight in enumerate(self.best.weights)} | {
            "validation.counts": np.array(counts),
            "validation.lengths": np.array(self._lengths, int),
        }

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        if "best.0" not in state or not self._settings.validation.period:
            return
        weights = [state[f"best.{i}"] for i in range(sum(key.startswith("best.") for key in state))]
        step, self._last_step, self._steps_played = state["validation.counts"].tolist()
        # It must earn its scores again: the simulator or the conditions may have changed.
        self.best = Contender(weights, step)
        self._lengths.extend(state["validation.lengths"].tolist())

    def _leader(self, newcomer: Contender) -> tuple[Contender, bool]:
        """Which of the two leads, and whether by a wide margin."""
        if not self.best:
            return newcomer, True
        lead = newcomer.mean - self.best.mean
        error = float(np.hypot(newcomer.standard_error, self.best.standard_error))
        leader = newcomer if lead >= -LEVEL_MARGIN * error else self.best
        return leader, abs(lead) > WIDE_MARGIN * error

    def _next_to_play(self, newcomer: Contender) -> Contender | None:
        for contender in (newcomer, self.best):
            if contender and not contender.scores:
                return contender
        leader, by_far = self._leader(newcomer)
        evaluations = len(leader.scores) // self._episodes
        if evaluations < 2 and not by_far:
            return leader
        target = self._settings.target_score
        if target is None or (evaluations >= 2 and leader.lower_bound >= target):
            return None
        # A mean that is barely above the target would use up the budget, and still not show it.
        # At the most evaluations this is the lower bound itself, so there are never more.
        in_reach = leader.lower_bound_after(MOST_EVALUATIONS * self._episodes) >= target
        return leader if in_reach else None

    def _play(self, contender: Contender, step: int, stopped: Callable[[], bool]) -> bool:
        """One episode in each environment, on seeds that nothing else has."""
        player, environments, count = self._player(), self._environments(), self._episodes
        interface = environments.interface
        player.load(contender.weights)
        key = [step, contender.step, len(contender.scores)]
        rng = np.random.default_rng([self._settings.seed, *key])
        observations = environments.reset(episode_seeds(self._settings.seed, key, count))
        chances = np.full(count, self._settings.conditions.epsilon)
        scores, playing = np.zeros(count), np.ones(count, bool)
        for _ in range(max(PATIENCE * max(self._lengths, default=0), LEAST_STEPS)):
            if stopped():
                return False
            q_values = player.q_values(player.to_states(observations))
            drawn = draw(rng, chances, len(interface.actions), interface.masked)
            actions = drawn.choose(q_values, interface.legal(observations))
            stepped = playing | interface.atari  # ALE's batch can leave no emulator out
            timestep = environments.step(np.where(stepped, actions, IDLE))
            self._steps_played += int(stepped.sum())
            scores += timestep.reward * playing
            playing &= ~timestep.ended
            if not playing.any():
                break
            again = timestep.ended & interface.atari
            observations = environments.reset(which=again) if again.any() else timestep.observation
        contender.scores += scores.tolist()
        return True
