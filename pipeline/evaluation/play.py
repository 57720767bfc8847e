"""What a worker does: load a model once, and keep a batch of games going until none is left."""

import math
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from dqn_core.errors import BadInput, DqnError
from pipeline.evaluation.baselines import Rule
from pipeline.evaluation.games import Clip, Game, Ledger, store
from pipeline.evaluation.plan import BATCH, MAX_EPISODES, Series, Unit
from pipeline.evaluation.storage import Location
from serving.contract import MANIFEST_FILE, Training
from trainer import envs
from trainer.envs.single import one_environment

# Observations to greedy actions and Q-values.
Player = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# A step counts towards the earned return once the unplayed future weighs less than this.
NEGLIGIBLE = 0.01


def play_unit(unit: Unit, beam_args: Sequence[str], stopped: Callable[[], bool]) -> None:
    """Play and store a unit's games, but for those that an earlier attempt at it stored."""
    folder = Location.of(unit.folder, beam_args)
    stored = set(Ledger(folder, MAX_EPISODES, prefix=f"{unit.name}-").games)
    count = sum(stop - start for start, stop in unit.spans) - len(stored)
    if not count or stopped():
        return
    episodes = (episode for episode in unit.episodes() if episode not in stored)

    unsaved: list[tuple[Game, Clip]] = []
    started = saved = time.monotonic()
    try:
        with closing(play(unit.series, load(unit.series, beam_args), episodes)) as steps:
            for finished in steps:
                unsaved += finished
                # Few files in a long job, or where each is a request; and little lost to a kill.
                patience = min(max((saved - started) / 50, 30 if folder.remote else 1), 60)
                if len(unsaved) >= 2000 or (unsaved and time.monotonic() - saved > patience):
                    store(folder, unit.name, unsaved)
                    unsaved, saved = [], time.monotonic()
                if stopped():
                    return
    finally:
        if unsaved:
            store(folder, unit.name, unsaved)


def play(
    series: Series, player: Player | None, episodes: Iterator[int]
) -> Generator[list[tuple[Game, Clip]], None, None]:
    """Yield, after each step of the batch, the games that it ended. No player is random play."""
    with ExitStack() as emulators:
        # An emulator to each seat, so that a seat with no game left costs nothing.
        seats = []
        rule = Rule(series.rule, series.manifest.interface) if series.rule else None
        for episode in islice(episodes, 1 if rule else BATCH):
            games = one_environment(series.manifest.interface, series.conditions)
            seats.append(_Seat(series, emulators.enter_context(games), episode))
        while seats:
            if player:
                actions, q_values = player(np.concatenate([seat.observation for seat in seats]))
                if not np.isfinite(q_values).all():
                    raise DqnError(f"The model {series.model} gives Q-values that are not finite.")
                choices = zip(seats, actions.tolist(), q_values.tolist(), strict=True)
                ended = [seat for seat, action, values in choices if seat.step(action, values)]
            elif rule:
                ended = [seat for seat in seats if seat.step(rule(seat.observation))]
            else:
                ended = [seat for seat in seats if seat.step()]
            yield [seat.result() for seat in ended]
            for seat in ended:
                if (following := next(episodes, None)) is None:
                    seats.remove(seat)
                else:
                    seat.start(following)


class _Seat:
    """One emulator, and the record of the game on it."""

    def __init__(self, series: Series, emulator: envs.Environments, episode: int) -> None:
        self._series = series
        self._emulator = emulator
        self._action_count = len(series.manifest.interface.actions)
        self.start(episode)

    def start(self, episode: int) -> None:
        self._episode = episode
        self._seed = self._series.game_seed(episode)
        # Gymnasium games seed NumPy with the bare seed, and our chance must not mirror theirs.
        self._chance = np.random.default_rng([self._seed, 1])
        self._actions: list[int] = []
        self._rewards: list[float] = []
        self._values: list[float] = []
        self._lives_lost: list[bool] = []
        self.observation = self._emulator.reset(np.array([self._seed]))

    def step(self, greedy: int | None = None, q_values: Sequence[float] = ()) -> bool:
        """Take the greedy action or a random one, and say whether it ended the game."""
        epsilon = self._series.conditions.epsilon
        if greedy is None or (epsilon and self._chance.random() < epsilon):
            legal = self._series.manifest.interface.legal(self.observation)
            choices = range(self._action_count) if legal is None else np.flatnonzero(legal[0])
            action = int(choices[self._chance.integers(len(choices))])
        else:
            action = greedy
        self._actions.append(action)
        if q_values:
            self._values.append(q_values[action])
        step = self._emulator.step(np.array([action]))
        self.observation = step.observation
        self._rewards.append(float(step.reward[0]))
        self._lives_lost.append(bool(step.life_lost[0]))
        self._truncated = bool(step.truncated[0])
        return self._truncated or bool(step.terminated[0])

    def result(self) -> tuple[Game, Clip]:
        predicted = earned = None
        if self._values:
            training = self._series.manifest.training
            known = known_returns(self._rewards, self._lives_lost, self._truncated, training)
            if known:
                predicted = math.fsum(self._values[: len(known)]) / len(known)
                earned = math.fsum(known) / len(known)
        game = Game(
            self._episode,
            self._seed,
            sum(self._rewards),
            len(self._actions),
            self._truncated,
            predicted,
            earned,
            tuple(np.bincount(self._actions, minlength=self._action_count).tolist()),
        )
        return game, Clip.of(self._episode, self._actions, self._rewards)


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


def check(series: Series, beam_args: Sequence[str]) -> None:
    """Refuse a game that cannot be made here, or a model that does not load and answer."""
    interface = series.manifest.interface
    if not interface.atari:
        one_environment(interface, series.conditions).close()
    elif not envs.is_atari(interface.env):
        raise BadInput(f"{series.model} plays {interface.env!r}, which is no Atari game.")
    load(series, beam_args)


def load(series: Series, beam_args: Sequence[str]) -> Player | None:
    if series.model is None:
        return None
    return _load(Location.of(series.model, beam_args), series.manifest.id)


@lru_cache(maxsize=1)  # a cluster's worker may be given several shares in turn
def _load(model: Location, model_id: str) -> Player:
    from serving.policy import Policy

    with tempfile.TemporaryDirectory() as copy:
        if model.remote:
            variables = [f"variables/{name}" for name in (model / "variables").names()]
            for file in (MANIFEST_FILE, "saved_model.pb", *variables):
                (Location.of(copy) / file).write((model / file).read())
        try:
            policy = Policy(Path(copy if model.remote else model.address), threads=1)
        except BadInput as error:
            raise BadInput(str(error).replace(copy, model.address)) from error
    if policy.manifest.id != model_id:
        raise DqnError(f"The model in {model} was replaced while it was being evaluated.")
    return policy.run
