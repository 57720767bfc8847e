"""Experience from playing. The network runs here, wherever the environments step, as in SEED RL.

A round's weights and chance are fixed when it begins. So it can go on beside the learner, and a
seed still gives one run, whatever the threads, processes or machines.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from trainer.envs import Environments, Timestep
from trainer.envs.batch import SEED_LIMIT
from trainer.experience.exploration import Draw, Explorer
from trainer.experience.source import Episode, Move, Player
from trainer.settings.schema import Settings


def episode_seeds(seed: int, key: list[int], count: int) -> np.ndarray:
    """Seeds that no other `key` of this run shares, nor any other run."""
    sequence = np.random.SeedSequence(seed, spawn_key=key)
    return (sequence.generate_state(count) % SEED_LIMIT).astype(int)


class Acting:
    def __init__(
        self,
        environments: Environments,
        player: Player,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self._environments, self._player, self._settings = environments, player, settings
        interface = environments.interface
        self._explorer = Explorer(settings, len(interface.actions), interface.masked, rng)
        self._thread = ThreadPoolExecutor(1, "acting") if settings.acting.rollout > 1 else None
        self._beside: Future[None] | None = None

    def start(self, step: int) -> np.ndarray:
        # Emulators show no state to save, so each start has seeds of its own.
        count = self._environments.count
        observations = self._environments.reset(episode_seeds(self._settings.seed, [step], count))
        self._states = self._player.to_states(observations)
        self._scores, self._lengths = np.zeros(count), np.zeros(count, int)
        return self._states

    def begin(self, step: int, most: int, delay: int) -> int:
        count = self._environments.count
        stop = step + min(count * self._settings.acting.rollout, most)
        draws = [
            (self._explorer.draw(at, delay), min(count, stop - at))
            for at in range(step, stop, count)
        ]
        self._player.refresh()
        self._moves: list[Move] = []
        self._playing = self._play(draws)
        if self._thread:
            self._beside = self._thread.submit(self._play_out)
        else:
            next(self._playing)  # emulators with threads or processes of their own work meanwhile
        return stop - step

    def finish(self) -> list[Move]:
        if self._beside:
            self._beside.result()
        else:
            self._play_out()
        return self._moves

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()

    def _play_out(self) -> None:
        for _ in self._playing:
            pass

    def _play(self, draws: list[tuple[Draw, int]]) -> Iterator[None]:
        """Pauses between sending each step's actions and observing what they did."""
        for draw, counted in draws:
            q_values = None if draw.explore.all() else self._player.q_values(self._states)
            actions = draw.choose(q_values, self._environments.interface.legal(self._states))
            self._environments.send(actions)
            yield
            self._moves.append(self._observe(actions[:counted], draw.explore[:counted]))

    def _observe(self, actions: np.ndarray, random: np.ndarray) -> Move:
        environments, counted = self._environments, len(actions)
        timestep = Timestep(*(column[:counted] for column in environments.receive()))
        self._states = self._player.to_states(timestep.observation)
        timestep = timestep._replace(observation=self._states)
        self._scores[:counted] += timestep.reward
        self._lengths += 1
        ended = np.flatnonzero(timestep.ended)
        episodes = [Episode(float(self._scores[one]), int(self._lengths[one])) for one in ended]
        if episodes:
            self._scores[ended] = self._lengths[ended] = 0
            which = np.zeros(environments.count, bool)
            which[ended] = True
            self._states = self._player.to_states(environments.reset(which=which))
        return Move(actions, timestep, ended, self._states[ended], episodes, random)
