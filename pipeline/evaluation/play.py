"""Whole episodes of one series, several at a time so that a model answers in batches."""

import math
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import cached_property
from itertools import compress, islice
from typing import TYPE_CHECKING

import numpy as np

from pipeline.evaluation.baselines import RuleCaller
from pipeline.evaluation.episodes import Clip, PlayedEpisode
from pipeline.evaluation.plan import BATCH, Series
from serving.contract import Training
from trainer.envs.single import seeded_environments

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
    logs: EpisodeLogs | None = None,
) -> Generator[list[tuple[PlayedEpisode, Clip]]]:
    """Yield, after each step of the batch, the episodes that are ready to be stored."""
    player = _Player(series, network)
    # A rule may remember what it saw, so it is shown one episode at a time.
    playing = [_Underway(series, n) for n in islice(numbers, 1 if series.rule else BATCH)]
    with seeded_environments(
        series.manifest.interface, series.conditions, len(playing)
    ) as environments:
        observations = environments.reset(np.array([one.seed for one in playing]))
        while playing:
            actions, probabilities, values = player.choose(playing, observations)
            step = environments.step(actions)
            if logs:
                columns = (actions, step.reward, step.terminated, step.truncated, probabilities)
                for one, row, *outcome in zip(playing, observations, *columns, strict=True):
                    logs.add(one.number, len(one.steps), row, *outcome)
            taken = (column.tolist() for column in (actions, step.reward, step.life_lost, values))
            for one, record in zip(playing, zip(*taken, strict=True), strict=True):
                one.steps.append(record)

            ended = step.ended.nonzero()[0].tolist()
            finished = [playing[at].result(bool(step.truncated[at])) for at in ended]
            yield logs.end(finished) if logs else finished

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


class _Underway:
    """An episode so far."""

    def __init__(self, series: Series, number: int) -> None:
        self.number = number
        self.seed = series.episode_seed(number)
        # Each step's action, reward, whether it lost a life, and predicted value.
        self.steps: list[tuple[int, float, bool, float]] = []
        self._series = series
        if series.rule:  # it may draw from the global generators
            random.seed(f"rule {self.seed}")
            np.random.seed([self.seed, 2])

    @cached_property
    def chance(self) -> np.random.Generator:
        """Gymnasium seeds NumPy with the bare seed, and our chance must not mirror its."""
        return np.random.default_rng([self.seed, 1])

    def result(self, truncated: bool) -> tuple[PlayedEpisode, Clip]:
        actions, rewards, lives_lost, values = zip(*self.steps, strict=True)
        manifest, predicted, earned = self._series.manifest, None, None
        if self._series.model:
            known = known_returns(rewards, lives_lost, truncated, manifest.training)
            if known:
                predicted = math.fsum(values[: len(known)]) / len(known)
                earned = math.fsum(known) / len(known)
        counts = tuple(np.bincount(actions, minlength=len(manifest.interface.actions)).tolist())
        episode = PlayedEpisode(
            self.number, self.seed, sum(rewards), len(actions), truncated, predicted, earned, counts
        )
        return episode, Clip.of(self.number, actions, rewards)


class _Player:
    """A model, a rule or random play, as an epsilon-greedy choice among the legal actions."""

    def __init__(self, series: Series, network: Network | None) -> None:
        self._interface = interface = series.manifest.interface
        self._network = network
        self._rule = RuleCaller(series.rule, interface, series.conditions) if series.rule else None
        self._epsilon = series.conditions.epsilon if network or self._rule else 1.0
        self._every_action = np.ones((BATCH, len(interface.actions)), bool)

    def choose(
        self, playing: Sequence[_Underway], observations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each episode's action, the probability that it had, and its Q-value (0 with no model)."""
        count, legal = len(playing), self._interface.legal(observations)
        if legal is None:
            legal = self._every_action[:count]
        greedy, q_values = None, None
        if self._network:
            greedy, q_values = self._network(observations)
        elif self._rule:
            greedy = np.array([self._rule(observations[0], legal[0])])

        if greedy is not None and not self._epsilon:
            actions, probabilities = greedy, np.ones(count)
        else:
            actions = np.zeros(count, np.int64) if greedy is None else greedy.copy()
            for at, one in enumerate(playing):
                if greedy is None or one.chance.random() < self._epsilon:
                    choices = legal[at].nonzero()[0]
                    actions[at] = choices[one.chance.integers(len(choices))]
            probabilities = self._epsilon / legal.sum(axis=1)
            if greedy is not None:
                probabilities[actions == greedy] += 1 - self._epsilon
        values = np.zeros(count) if q_values is None else q_values[np.arange(count), actions]
        return actions, probabilities, values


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
