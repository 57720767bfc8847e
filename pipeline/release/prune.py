"""Free space, without touching what serving, a rollback, the gate or a run still needs."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from dqn_core.errors import BadInput, Damaged, DqnError
from dqn_core.files import STAGING_PREFIX, home_dir, remove
from dqn_core.progress import log
from pipeline.release import evidence
from serving.history import History
from serving.registry import Registry, hide
from trainer.runs import upkeep
from trainer.runs.folder import Run, RunState, heads

KEEP = 3
DAY = 86_400
# A hidden draft belongs to work in progress, unless it is as old as this.
DRAFT_SECONDS = 7 * DAY


@dataclass
class Pruned:
    dry_run: bool
    removed: list[Path] = field(default_factory=list)
    freed_bytes: int = 0

    def claim(self, path: Path) -> Path | None:
        """Count `path` as removed, and put it out of sight in one step."""
        self.removed.append(path)
        self.freed_bytes += sum(part.lstat().st_size for part in [path, *path.rglob("*")])
        return None if self.dry_run else hide(path)


def prune(
    home: Path | str | None = None,
    *,
    keep: int = KEEP,
    older_than_days: float | None = None,
    dry_run: bool = False,
) -> Pruned:
    """Delete old versions, and the checkpoints of finished runs that later ones supersede.

    The newest `keep` versions of each name and runs of each recipe stay. With `older_than_days`,
    superseded runs that have been idle for that long go altogether, unfinished ones too.
    Nothing goes on a doubt: a file that cannot be read spares all that it might speak for.
    """
    if keep < 0 or not (older_than_days or 0) >= 0:
        raise BadInput("What to keep and how long to keep it cannot be negative.")
    home, pruned = home_dir(home), Pruned(dry_run)
    hidden = [pruned.claim(draft) for draft in _abandoned_drafts(home)]
    try:
        with _unless_in_doubt("runs"):
            hidden.extend(_prune_runs(home, max(keep, 1), older_than_days, pruned))
        with _unless_in_doubt("versions"):
            hidden.extend(_prune_versions(Registry(home), keep, pruned))
    finally:
        # Deleting waits on the disk, so it is done outside the locks, and many at a time.
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(remove, filter(None, hidden)))
    return pruned


@contextmanager
def _unless_in_doubt(what: str) -> Iterator[None]:
    try:
        yield
    except (Damaged, OSError) as fault:
        log.warning(f"No more {what} are pruned, until `dqn repair` finds no damage. {fault}")


def _prune_versions(registry: Registry, keep: int, pruned: Pruned) -> Iterator[Path | None]:
    if not registry.dir.exists():
        return
    with registry.locked() as history:
        pins, kept = registry.pins(), set()
        for name, lineage in history.lineages().items():
            needed = {pins.get(name), lineage.live, registry.previous(lineage)}
            needed |= {*registry.references(lineage, lineage.simulator)}
            needed |= {*lineage.standing[::-1][:keep], *[*lineage.published][::-1][:keep]}
            for version in sorted(registry.on_disk(name) & lineage.published.keys()):
                if version not in needed:
                    yield pruned.claim(registry.path(name, version))
            refusals = [event for event in lineage.events if event.action == "refuse"]
            kept |= {event.evidence for event in refusals[::-1][:keep]}
            kept |= {event.evidence for one, event in lineage.published.items() if one in needed}
        yield from map(pruned.claim, _spent_evidence(registry.dir.parent, history, kept))


def _spent_evidence(home: Path, history: History, kept: set[str | None]) -> Iterator[Path]:
    """A trial that has no verdict yet may be resumed, until it is as old as a draft may be."""
    judged = {event.evidence for event in history.events}
    for folder in evidence.trials(home):
        name = str(folder.relative_to(home))
        if name not in kept and (name in judged or _is_abandoned(folder)):
            yield folder


def _prune_runs(
    home: Path, keep: int, older_than_days: float | None, pruned: Pruned
) -> Iterator[Path | None]:
    for run, state in _superseded(home, keep):
        idle_days = (time.time() - state.updated.timestamp()) / DAY
        whole = older_than_days is not None and idle_days > older_than_days
        if whole or (state.finished and run.checkpoints.exists()):
            # A run that has been taken up again meanwhile is locked, or has a new state.
            with suppress(DqnError), run.locked():
                if run.exists() and run.state() == state:
                    yield pruned.claim(run.dir if whole else run.checkpoints)


def _superseded(home: Path, keep: int) -> Iterator[tuple[Run, RunState]]:
    """The runs after which `keep` others of their recipe finished, and that none would continue."""
    states = {run: run.state() for run in Run.all(home)}
    needed = {state.continued_from for state in states.values() if not state.finished}
    needed |= {run.id for run in heads(home)}
    later: dict[str, int] = {}
    for run, state in sorted(states.items(), key=lambda item: item[1].updated, reverse=True):
        if later.setdefault(state.recipe, 0) < keep:
            # Only a whole run can stand in for older ones.
            if state.finished and run.checkpoints.exists() and not upkeep.damage(run):
                later[state.recipe] += 1
        elif run.id not in needed:
            yield run, state


def _abandoned_drafts(home: Path) -> list[Path]:
    # Versions are many, and hold no drafts.
    registry = ("models", "models/[!.]*")
    drafts = [draft for top in registry for draft in home.glob(f"{top}/{STAGING_PREFIX}*")]
    for top in ("runs", "evaluations", evidence.VERDICTS):
        for folder, folders, files in os.walk(home / top):
            found = {name for name in folders + files if name.startswith(STAGING_PREFIX)}
            drafts += [Path(folder, name) for name in sorted(found)]
            folders[:] = sorted({*folders} - found)
    return list(filter(_is_abandoned, drafts))


def _is_abandoned(path: Path) -> bool:
    try:
        return time.time() - path.lstat().st_mtime > DRAFT_SECONDS
    except FileNotFoundError:
        return False
