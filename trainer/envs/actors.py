"""Environments dealt out in slices to actors, which only step them. The network stays here.

Each environment has its own seed and its own chance, so who hosts it changes no result.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import accumulate, pairwise, starmap

import numpy as np

from dqn_core.resources import cores, memory_bytes
from serving.contract import Conditions, Interface
from trainer.envs.batch import Environments, Timestep
from trainer.envs.faults import ActorLost, patience
from trainer.envs.generic import GymnasiumEnvironments
from trainer.envs.hosts import local_link
from trainer.envs.links import SECONDS_TO_CLOSE, Link, ThreadLink
from trainer.envs.survey import Survey

# A step that is quicker than this costs less than sending for it.
CHEAP_SECONDS = 250e-6
# The share of the memory that actors take by default. The replay needs most.
MEMORY_SHARE = 0.25


def here(
    interface: Interface, conditions: Conditions, count: int, threads: int, found: Survey | None
) -> Environments:
    """Environments on the caller's thread. Atari's have no survey, and show one frame each."""
    if found:
        return GymnasiumEnvironments(interface, conditions, count, found.own_chance)
    from trainer.envs import atari, console

    shows_ram = interface.observation_shape == atari.RAM
    if shows_ram or conditions.env_args:  # which ALE's batched emulator lacks
        return console.AtariGames(interface, conditions, count, newest_frame=not shows_ram)
    return atari.AtariFrames(interface, conditions, count, threads)


def suitable_actors(found: Survey, count: int) -> int:
    """Enough to keep the cores busy, which for a simulator that waits is more than there are."""
    if found.step_seconds < CHEAP_SECONDS or count == 1:
        return 0
    busy = min(max(found.step_cpu_seconds / found.step_seconds, 1e-3), 1)
    affordable = int(MEMORY_SHARE * memory_bytes() / found.memory_bytes)
    most = max(min(round(cores() / busy), affordable, count), 1)
    return math.ceil(count / math.ceil(count / most))  # the longest slice sets the pace


class Actors(Environments):
    """`actors` processes, here or on a `cluster`. With none, a thread of this process."""

    def __init__(
        self,
        interface: Interface,
        conditions: Conditions,
        count: int,
        found: Survey | None,
        actors: int,
        cluster: str | None = None,
    ) -> None:
        super().__init__(interface, count)
        self._seconds = patience()
        self._row = _step_row(interface)
        self._observations = np.zeros(count, self._row["observation"])
        edges = np.linspace(0, count, max(actors, 1) + 1).round().astype(int).tolist()
        self._slices = list(starmap(slice, pairwise(edges)))
        with ExitStack() as stack:
            self.links = _links(interface.env, actors, cluster, stack)
            for link, part in zip(self.links, self._slices, strict=True):
                size = part.stop - part.start
                link.ask(_Slice, interface, conditions, size, found, bool(actors))
            for link in self.links:
                link.answer(self._patience)
            self._stack = stack.pop_all()

    def reset(self, seeds: np.ndarray | None = None, which: np.ndarray | None = None) -> np.ndarray:
        starts, asked = self._starts(seeds, which), []
        for link, part in zip(self.links, self._slices, strict=True):
            if own := {
                at - part.start: seed for at, seed in starts if part.start <= at < part.stop
            }:
                link.ask("reset", own)
                asked.append(link)
        self._observations = self._observations.copy()  # the caller may still hold the last ones
        if asked:
            shown = np.frombuffer(self._answers(asked), self._row["observation"])
            self._observations[[at for at, _ in starts]] = shown
        return self._observations

    def _send(self, actions: np.ndarray) -> None:
        listed = actions.tolist()
        for link, part in zip(self.links, self._slices, strict=True):
            link.ask("step", listed[part])

    def receive(self) -> Timestep:
        rows = np.frombuffer(self._answers(self.links), self._row)
        step = Timestep(*[rows[name].copy() for name in Timestep._fields])
        self._observations = step.observation
        return step

    def keep(self, which: np.ndarray) -> None:
        kept = {link: which[part] for link, part in zip(self.links, self._slices, strict=True)}
        self.links = [link for link in self.links if kept[link].any()]
        for link in self.links:
            link.ask("keep", kept[link])
            link.answer(self._patience)
        edges = accumulate((int(kept[link].sum()) for link in self.links), initial=0)
        self._slices = list(starmap(slice, pairwise(edges)))
        self._observations, self.count = self._observations[which], int(which.sum())

    def screen(self) -> np.ndarray:
        self.links[0].ask("screen")
        return self.links[0].answer(self._patience)

    def hurry(self) -> None:
        self._seconds = min(self._seconds, SECONDS_TO_CLOSE)

    def close(self) -> None:
        self._stack.close()

    def _patience(self) -> float:
        return self._seconds

    def _answers(self, links: Sequence[Link]) -> bytes:
        return b"".join([link.answer(self._patience) for link in links])


def _links(env: str, actors: int, cluster: str | None, stack: ExitStack) -> Sequence[Link]:
    if cluster:
        from trainer.envs.cluster import cluster_links

        return cluster_links(env, cluster, actors, stack)
    if not actors:
        return [stack.enter_context(closing(ThreadLink(env)))]
    try:
        return [stack.enter_context(closing(local_link(env))) for _ in range(actors)]
    except OSError as error:
        raise ActorLost(f"Could not start {actors:,} actors for {env}: {error.strerror}.") from None


def _step_row(interface: Interface) -> np.dtype:
    """What an actor sends for one step of one environment."""
    shown = interface.row
    if interface.atari and len(shown.shape) == 3:
        shown = np.dtype((np.uint8, shown.shape[:2]))
    return np.dtype(list(zip(Timestep._fields, [shown, float, bool, bool, bool], strict=True)))


class _Slice:
    """An actor's environments. It answers in plain bytes, which cost least to send."""

    def __init__(
        self,
        interface: Interface,
        conditions: Conditions,
        count: int,
        found: Survey | None,
        elsewhere: bool,
    ) -> None:
        if found and elsewhere:
            found.adopt()
        self._environments = here(interface, conditions, count, 1, found)
        self._rows = np.zeros(count, _step_row(interface))

    def reset(self, starts: dict[int, int | None]) -> bytes:
        which = np.zeros(self._environments.count, bool)
        which[list(starts)] = True
        seeds = None if None in starts.values() else np.array(list(starts.values()))
        return self._environments.reset(seeds, None if which.all() else which)[which].tobytes()

    def step(self, actions: list[int]) -> bytes:
        self._environments._send(np.array(actions))
        for name, values in zip(Timestep._fields, self._environments.receive(), strict=True):
            self._rows[name] = values
        return self._rows.tobytes()

    def keep(self, which: np.ndarray) -> None:
        self._environments.keep(which)
        self._rows = self._rows[which]

    def screen(self) -> np.ndarray:
        assert isinstance(self._environments, GymnasiumEnvironments)
        return self._environments.screen()

    def close(self) -> None:
        self._environments.close()
