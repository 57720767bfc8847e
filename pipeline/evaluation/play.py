"""Whole episodes of one series, several at a time so that a model answers in batches."""

import math
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import compress, islice
from typing import TYPE_CHECKING

import numpy as np

from pipeline.evaluation.baselines import RuleCaller
from pipeline.evaluation.episodes import Clip, PlayedEpisode
from pipeline.evaluation.plan import BATCH, Series
from serving.contract import Training
from trainer import envs
from trainer.envs.single import one_environment

if TYPE_CHECKING:
    from pipeline.evaluation.recording import EpisodeLogs

# Observations to greedy actions and Q-values.
Network = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# A step counts towards the earned return once the unplayed future weighs less than this.
NEGLIGIBLE = 0.01


def play(
    series: Series,
    network: Network | None,
    numbers: Iterator[int],
    logs: "EpisodeLogs | None" = None,
) -> Generator[list[tuple[PlayedEpisode, Clip]], None, None]:
    """Yield, after each step of the batch, the episodes that are ready to be stored."""
    interface = series.manifest.interface
    rule = RuleCaller(series.rule, interface, series.conditions) if series.rule else None
    # A rule may remember what it saw, so it is shown one episode at a time.
    playing = [_Underway(series, number) for number in islice(numbers, 1 if rule else BATCH)]
    with _environments(series, len(playing)) as environments:
        observations = environments.reset(np.array([one.seed for one in playing]))
        while playing:
            legal = interface.legal(observations)
            if legal is None:
                legal = np.ones((len(playing), len(interface.actions)), bool)
            greedy: list[int | None] = [None] * len(playing)
            values: list[Sequence[float]] = [()] * len(playing)
            if network:
                greedy, values = (answer.tolist() for answer in network(observations))
            elif rule:
                greedy = [rule(observations[0], legal[0])]
            actions = list(map(_Underway.choose, playing, greedy, values, legal))

            step = environments.step(np.array(actions))
            outcomes = zip(playing, actions, *(part.tolist() for part in step[1:]), strict=True)
            finished, ended = [], []
            for at, (one, action, reward, terminated, truncated, life_lost) in enumerate(outcomes):
                if logs:
                    outcome = (action, reward, terminated, truncated, one.probability)
                    logs.add(one.number, len(one.rewards), observations[at], *outcome)
                one.rewards.append(reward)
                one.lives_lost.append(life_lost)
                if terminated or truncated:
                    ended.append(at)
                    result = one.result(truncated)
                    finished += logs.end(*result) if logs else [result]
            yield finished

            observations = step.observation
            if not ended:
                continue
            following = [_Underway(series, number) for number in islice(numbers, len(ended))]
            restarted, left = np.zeros((2, len(playing)), bool)
            restarted[ended[: len(following)]] = left[ended[len(following) :]] = True
            for at, one in zip(ended, following, strict=False):
                playing[at] = one
            if following:
                seeds = np.array([one.seed for one in following])
                observations = environments.reset(seeds, restarted)
            if left.any():  # so that an environment with no episode left costs nothing
                playing, observations = list(compress(playing, ~left)), observations[~left]
                if playing:
                    environments.keep(~left)


def _environments(series: Series, count: int) -> envs.Environments:
    if series.manifest.interface.atari:
        return _Consoles(series, count)
    return envs.make_environments(series.manifest.interface, series.conditions, count, actors=0)


class _Consoles(envs.Environments):
    """Single emulators as a batch. ALE's own batch would load its ROM again for each seed."""

    def __init__(self, series: Series, count: int) -> None:
        super().__init__(series.manifest.interface, count)
        self._consoles = [one_environment(self.interface, series.conditions) for _ in range(count)]
        self._observations = np.zeros(count, self.interface.row)

    def reset(self, seeds: np.ndarray | None = None, which: np.ndarray | None = None) -> np.ndarray:
        self._observations = self._observations.copy()
        for index, seed in self._starts(seeds, which):
            self._observations[index] = self._consoles[index].reset(np.array([seed]))[0]
        return self._observations

    def _send(self, actions: np.ndarray) -> None:
        self._actions = actions[:, None]

    def receive(self) -> envs.Timestep:
        steps = map(envs.Environments.step, self._consoles, self._actions)
        step = envs.Timestep(*map(np.concatenate, zip(*steps, strict=True)))
        self._observations = step.observation
        return step

    def keep(self, which: np.ndarray) -> None:
        self._consoles = list(compress(self._consoles, which))
        self._observations, self.count = self._observations[which], len(self._consoles)

    def close(self) -> None:
        """An emulator holds nothing but memory."""


class _Underway:
    """An episode so far."""

    def __init__(self, series: Series, number: int) -> None:
        self.number = number
        self.seed = series.episode_seed(number)
        self.probability = 1.0  # of the last action
        self.rewards: list[float] = []
        self.lives_lost: list[bool] = []
        self._actions: list[int] = []
        self._values: list[float] = []
        self._manifest = series.manifest
        self._epsilon = 1.0 if series.is_random else series.conditions.epsilon
        # Gymnasium seeds NumPy with the bare seed, and our chance must not mirror its.
        self._chance = np.random.default_rng([self.seed, 1]) if self._epsilon else None
        if series.rule:  # it may draw from the global generators
            random.seed(f"rule {self.seed}")
            np.random.seed([self.seed, 2])

    def choose(self, greedy: int | None, q_values: Sequence[float], legal: np.ndarray) -> int:
        """An epsilon-greedy action among the legal ones."""
        action = greedy or 0
        if self._chance:
            choices = legal.nonzero()[0]
            if greedy is None or self._chance.random() < self._epsilon:
                action = int(choices[self._chance.integers(len(choices))])
            self.probability = self._epsilon / len(choices)
            if action == greedy:
                self.probability += 1 - self._epsilon
        self._actions.append(action)
        if q_values:
            self._values.append(q_values[action])
        return action

    def result(self, truncated: bool) -> tuple[PlayedEpisode, Clip]:
        predicted = earned = None
        if self._values:
            known = known_returns(self.rewards, self.lives_lost, truncated, self._manifest.training)
            if known:
                predicted = math.fsum(self._values[: len(known)]) / len(known)
                earned = math.fsum(known) / len(known)
        counts = np.bincount(self._actions, minlength=len(self._manifest.interface.actions))
        episode = PlayedEpisode(
            self.number,
            self.seed,
            sum(self.rewards),
            len(self._actions),
            truncated,
            predicted,
            earned,
            tuple(counts.tolist()),
        )
        return episode, Clip.of(self.number, self._actions, self.rewards)


def known_returns(
    rewards: Sequence[float], lives_lost: Sequence[bool], truncated: bool, training: Training
) -> list[float]:
    """Each step's return as training defines it, up to where a cut-off leaves it unknown."""
    returns = []
    earned, unplayed = 0.0, float(truncated)
    for reward, life_lost in zip(reversed(rewards), reversed(lives_lost), strict=True):
        discount = 0 if life_lost and training.life_loss_ends_return else training.discount
        clipped = (reward > 0) - (reward < 0) if training.clip_rewards else reward
        earned = clipped + discount * earned
        unplayed *= discount
        if unplayed < NEGLIGIBLE:
            returns.append(earned)
    return returns[::-1]
