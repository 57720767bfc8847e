"""A short trial of an environment, which shows its spaces, its cost and how it must be run.

A user's environment is tried in processes of its own, so that nothing it does can spoil this one.
"""

import logging
import os
import statistics
import sys
import time
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from gymnasium import Env

from dqn_core.errors import DqnError
from dqn_core.files import file_checksum
from dqn_core.progress import log
from dqn_core.records import digest
from serving.contract import Interface
from trainer.envs import spaces
from trainer.envs.faults import BadEnvironment, EnvironmentFault, Misfit, fault, patience
from trainer.envs.hosts import local_link
from trainer.envs.instance import Instance, InstanceWithChance
from trainer.envs.links import Link
from trainer.envs.names import is_built_in
from trainer.envs.sources import Code, in_a_library

# A trial has the most steps, or the fewest and as many more as fit in the seconds.
FEWEST_STEPS, MOST_STEPS, SECONDS = 8, 100, 0.3


@dataclass(frozen=True)
class Survey:
    """What is known of an environment under some arguments. It can be sent to any worker."""

    interface: Interface
    arguments: dict[str, Any]
    outline: Any
    """Of its observations."""
    texts: list[str]
    """The parts that the model does not see."""
    renders: bool
    code: Code | None = None
    """None for a built-in environment."""
    data: dict[str, str] = field(default_factory=dict)
    """The checksum of each file of the user's that it reads."""
    alone: bool = False
    """Whether each instance needs a process to itself."""
    own_chance: bool = False
    """Whether it may draw from the global generators."""
    step_seconds: float = 0.0
    step_cpu_seconds: float = 0.0
    memory_bytes: int = 100 << 20
    """Of a process that holds one."""

    def adopt(self) -> None:
        """In a worker: run this very code from now on, and try nothing again."""
        if self.code:
            self.code.install()
        _adopted[_key(self.interface.env, self.arguments)] = self


_adopted: dict[str, Survey] = {}
_made: dict[str, tuple[Survey, list[Any]]] = {}


def survey(env: str, arguments: Mapping[str, Any]) -> Survey:
    """The survey of a canonical name. It is made again only if the code or its data has changed."""
    key, arguments = _key(env, arguments), dict(arguments)
    if key in _adopted:
        return _adopted[key]
    code = None if is_built_in(env) else Code.of(env)
    if key in _made:
        known, stamps = _made[key]
        same_code = not code or not known.code or known.code.digest == code.digest
        if same_code and stamps == _stamps(known):
            return known
    if code:
        code.refresh(anyway=key in _made)  # a module may have read its data when imported
    found = _try_apart(env, arguments, code) if code else _look_at(env, arguments)
    if texts := ", ".join(found.texts):
        log.warning(f"The model does not see the text in the observations of {env}: {texts}.")
    _made[key] = found, _stamps(found)
    return found


def _key(env: str, arguments: Mapping[str, Any]) -> str:
    return digest([env, dict(arguments)])


def _stamps(known: Survey) -> list[Any]:
    """From another working folder, the same code may read other files."""
    states = [path.stat() for path in map(Path, known.data) if path.exists()]
    return [(Path.cwd(), state.st_mtime_ns, state.st_size) for state in states]


def _look_at(env: str, arguments: dict[str, Any]) -> Survey:
    try:
        instance = Instance(env, arguments)
        with closing(instance.env):
            return _first_look(env, arguments, instance)
    except DqnError:
        raise
    except Exception as error:
        raise fault(env, error, BadEnvironment) from error


def _first_look(env: str, arguments: dict[str, Any], instance: Instance) -> Survey:
    made, space = instance.env, instance.env.observation_space
    instance.reset(0)
    masked = instance.mask() is not None
    interface = spaces.interface_of(env, space, made.action_space, masked)
    renders = type(made.unwrapped).render is not Env.render
    return Survey(interface, arguments, spaces.outline(space), spaces.text_parts(space), renders)


def _try_apart(env: str, arguments: dict[str, Any], code: Code) -> Survey:
    """An instance plays alone, and then the same again beside another. Do they differ?"""
    with ExitStack() as stack:
        first, second, third = (stack.enter_context(closing(local_link(env))) for _ in range(3))

        def trial(link: Link, seconds: float, *call: Any) -> Any:
            with closing(link):
                link.ask(_Surveyor, env, arguments, code)
                link.answer(patience)
                link.ask(*call)
                return link.answer(lambda: seconds)

        started = time.monotonic()
        try:
            found, trace = trial(first, patience(), "alone")
        except EnvironmentFault as error:
            raise BadEnvironment(str(error)) from error
        found = replace(found, code=code)
        try:
            seconds = 5 + 5 * (time.monotonic() - started)
            if trial(second, seconds, "in_company", len(trace)) == trace:
                return found
            again = trial(third, patience(), "alone")[1]
            if any(ours != theirs for ours, theirs in zip(again, trace, strict=False)):
                log.warning(
                    f"{env} does not follow its seed, so no result can be repeated. "
                    "Let it draw from self.np_random, after super().reset(seed=seed)."
                )
        except EnvironmentFault:
            pass  # it cannot bear company
    log.info(f"Instances of {env} may disturb each other, so each gets a process of its own.")
    return replace(found, alone=True)


class _Surveyor:
    """Runs in a process that has never seen the environment."""

    def __init__(self, env: str, arguments: dict[str, Any], code: Code) -> None:
        self._env, self._arguments, self._code = env, arguments, code
        self._instances: list[InstanceWithChance] = []
        self._read: set[Path] = set()
        self._written: set[Path] = set()
        self._drew = code.may_draw
        log.setLevel(logging.ERROR)  # the work itself will say it
        sys.addaudithook(self._note_file)
        code.install()

    def alone(self) -> tuple[Survey, list[str]]:
        instance = self._make()
        found = _first_look(self._env, self._arguments, instance)
        trace: list[str] = []
        seconds: list[float] = []
        cpu_started = time.process_time()
        steps = self._play(instance, found.interface, seed=1)
        while len(trace) < FEWEST_STEPS or (len(trace) < MOST_STEPS and sum(seconds) < SECONDS):
            started = time.perf_counter()
            trace.append(next(steps))
            seconds.append(time.perf_counter() - started)
            if len(trace) == FEWEST_STEPS:  # which, unlike the later steps, every trial takes
                data_files = self._data_files()
        cpu_seconds = (time.process_time() - cpu_started) / len(trace)
        self._note_draws(instance)
        found = replace(
            found,
            data={str(path): file_checksum(path) for path in data_files},
            own_chance=self._drew,
            step_seconds=statistics.median(seconds),
            step_cpu_seconds=cpu_seconds,
            memory_bytes=psutil.Process().memory_info().rss,
        )
        return found, trace

    def in_company(self, steps: int) -> list[str]:
        def play() -> list[str]:
            other, instance = self._make(), self._make()
            interface = _first_look(self._env, self._arguments, instance).interface
            ours, others = self._play(instance, interface, 1), self._play(other, interface, 1000)
            return [seen for seen, _ in islice(zip(ours, others, strict=True), steps)]

        # On a thread, as it would run beside the trainer. Some simulators need the main one.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(play).result()

    def close(self) -> None:
        for instance in self._instances:
            instance.env.close()

    def _make(self) -> InstanceWithChance:
        self._instances.append(InstanceWithChance(self._env, self._arguments))
        self._note_draws(self._instances[-1])
        return self._instances[-1]

    def _play(self, instance: InstanceWithChance, interface: Interface, seed: int) -> Iterator[str]:
        """A digest of what each reset and each random legal action gives."""
        made, rng = instance.env, np.random.default_rng(seed)
        rows = spaces.Rows(interface, made.observation_space, made.action_space)
        for episode_seed in count(seed):
            self._note_draws(instance)
            instance.reset(episode_seed)
            outcome = (0.0, False, False)
            while not any(outcome[1:]):
                if (mask := instance.mask()) is not None and not interface.masked:
                    raise Misfit("returns an action mask from step, and must from reset too.")
                row = rows.of([instance.observation], [mask])
                yield f"{zlib.crc32(row.tobytes())} {outcome}"
                legal = interface.legal(row)
                choices = range(len(interface.actions)) if legal is None else np.flatnonzero(legal)
                outcome = instance.step(int(interface.actions[choices[rng.integers(len(choices))]]))
            yield str(outcome)

    def _note_draws(self, instance: InstanceWithChance) -> None:
        self._drew = self._drew or instance.chance.was_used()

    def _note_file(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(details[0], str | os.PathLike):
            writes = details[2] & (os.O_WRONLY | os.O_RDWR)
            (self._written if writes else self._read).add(Path(details[0]).absolute())

    def _data_files(self) -> list[Path]:
        """Those that it only read: in the working folder, beside its code, or named to it."""
        places = [Path.cwd(), *(Path(file).parent for file, _ in self._code.modules.values())]
        places += [Path(one).absolute() for one in self._arguments.values() if isinstance(one, str)]
        return [
            path
            for path in self._read - self._written
            if any(path.is_relative_to(place) for place in places if place != place.parent)
            and path.suffix not in (".py", ".pyc")
            and path.is_file()
            and not in_a_library(path)
        ]
