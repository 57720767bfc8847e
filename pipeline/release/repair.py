"""Find what is damaged in a home, and mend it. Each part's own package knows how."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dqn_core.errors import BadInput, Damaged, DqnError
from dqn_core.files import home_dir
from dqn_core.progress import log
from pipeline.evaluation import upkeep as evaluations
from pipeline.release import evidence, results
from serving import upkeep as registries
from serving.registry import Registry
from trainer.runs import upkeep as runs
from trainer.runs.folder import Run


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
    for run in Run.all(home):
        yield partial(_run_damage, run), partial(_mend_run, run)
    registry = Registry(home)
    yield partial(registries.damage, registry), partial(registries.mend, registry)
    players = (player for trial in evidence.trials(home) for player in trial.glob("[!.]*/"))
    for folder in sorted([*home.glob("evaluations/[!.]*/"), *players]):
        yield partial(evaluations.damage, folder), partial(evaluations.mend, folder)


def _attempt(find: Task) -> list[str]:
    try:
        return find()
    except Damaged as fault:
        return [str(fault)]
    except OSError as error:
        return [f"A file cannot be read: {error}"]


def _run_damage(run: Run) -> list[str]:
    # A run in progress replaces its files as they are read, and deals with its own damage.
    if run.in_progress():
        return []
    return [*runs.damage(run), *results.damage(run)]


def _mend_run(run: Run) -> list[str]:
    with run.locked():
        return [*runs.mend(run), *results.mend(run)]
