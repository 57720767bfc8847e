"""Free space, without touching what serving, a rollback, the gate or a run still needs."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import STAGING_PREFIX, home_dir, remove
from serving.registry import Registry, hide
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
    """
    if keep < 0 or not (older_than_days or 0) >= 0:
        raise BadInput("What to keep and how long to keep it cannot be negative.")
    home, pruned = home_dir(home), Pruned(dry_run)
    hidden = [pruned.claim(draft) for draft in _abandoned_drafts(home)]
    try:
        hidden += _prune_runs(home, max(keep, 1), older_than_days, pruned)
        hidden += _prune_versions(Registry(home), keep, pruned)
    finally:
        # Deleting waits on the disk, so it is done outside the locks, and many at a time.
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(remove, filter(None, hidden)))
    return pruned


def _prune_versions(registry: Registry, keep: int, pruned: Pruned) -> Iterator[Path | None]:
    if not registry.dir.exists():
        return
    with registry.locked() as ledger:
        pins = registry.pins()
        for name, lineage in ledger.lineages().items():
            needed = {pins.get(name), lineage.live}
            needed |= {registry.previous(lineage), registry.best(lineage)}
            needed |= {*lineage.standing[::-1][:keep], *[*lineage.published][::-1][:keep]}
            for version in sorted(registry.on_disk(name) & lineage.published.keys()):
                if version not in needed:
                    yield pruned.claim(registry.path(name, version))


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
            later[state.recipe] += state.finished and run.checkpoints.exists()
        elif run.id not in needed:
            yield run, state


def _abandoned_drafts(home: Path) -> list[Path]:
    folders = ("runs", "models", "models/[!.]*")
    drafts = (draft for folder in folders for draft in home.glob(f"{folder}/{STAGING_PREFIX}*"))
    abandoned = []
    for draft in drafts:
        with suppress(FileNotFoundError):
            if time.time() - draft.lstat().st_mtime > DRAFT_SECONDS:
                abandoned.append(draft)
    return abandoned
