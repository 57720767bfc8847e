"""Find what is damaged in a home, and mend it. Each part's own package knows how."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import home_dir
from dqn_core.progress import log
from serving import upkeep as registries
from serving.registry import Registry


@dataclass(frozen=True)
class Repaired:
    mended: list[str]
    """The damage that was found, and what was done about it."""
    remaining: list[str]


def repair(home: Path | str | None = None) -> Repaired:
    """Restore what has a copy, make again what can be made again, and delete nothing whole."""
    home = home_dir(home)
    if not home.is_dir():
        raise BadInput(f"There is no home at {home}.")
    mended, remaining = [], []
    for find, mend in _parts(home):
        if not _attempt(find):
            continue
        try:
            mended += mend()
        except (DqnError, OSError) as error:
            log.warning(str(error))
        remaining += _attempt(find)
    return Repaired(mended, remaining)


def damage(home: Path) -> list[str]:
    """A sentence for each fault. This reads every file."""
    return [fault for find, _ in _parts(home) for fault in _attempt(find)]


Task = Callable[[], list[str]]


def _parts(home: Path) -> Iterator[tuple[Task, Task]]:
    """For each part of a home, how to find its damage and how to mend it.

    A run comes before the registry, which may restore a version from the run's model.
    """
    registry = Registry(home)
    yield partial(registries.damage, registry), partial(registries.mend, registry)


def _attempt(find: Task) -> list[str]:
    try:
        return find()
    except OSError as error:
        return [f"A file cannot be read: {error}"]
