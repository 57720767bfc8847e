"""HOME/models: the versions, the live pointer and the history. Loads no TensorFlow.

The rename of `models.config` is what commits a change of version. The change is noted in
`registry.json` as pending before it, so after a kill the pin tells whether it happened.
"""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dqn_core.errors import BadInput, Damaged, DqnError, unknown
from dqn_core.files import STAGING_PREFIX, check_name, remove, retried, staged
from dqn_core.progress import log
from serving import history_files, model_config, model_files
from serving.contract import Manifest
from serving.history import Event, History, Lineage, storable

LOCK_SECONDS = 60


@dataclass(frozen=True)
class Change:
    """What became of a request to change a name."""

    name: str
    version: int | None
    """The version that is live now."""
    changed: bool
    reason: str

    def __str__(self) -> str:
        live = f"version {self.version}" if self.version else "no version"
        return f"{self.name}: {live} is live. {self.reason}"


class Overtaken(DqnError):
    """The name changed while a candidate was being judged."""


class Registry:
    def __init__(self, home: Path | str) -> None:
        self.dir = Path(home).absolute() / "models"
        self.config_file = self.dir / model_config.FILE_NAME
        self.history_files = history_files.HistoryFiles(self.dir)

    def path(self, name: str, version: int) -> Path:
        return self.dir / check_model_name(name) / str(version)

    def pins(self) -> dict[str, int]:
        """What servers are told to serve."""
        if not self.config_file.exists():
            return {}
        return retried(lambda: model_config.read(self.config_file))

    def read(self) -> History:
        """The history as far as it is committed. Needs no lock, and no right to write."""
        return self._settled(self.history_files.read())

    def on_disk(self, name: str) -> set[int]:
        return set(model_config.versions_in(self.dir / check_model_name(name)))

    def previous(self, lineage: Lineage) -> int | None:
        """The version that a rollback goes to: the newest earlier one that is still intact."""
        earlier = reversed(lineage.standing[:-1])
        return next((version for version in earlier if self.is_intact(lineage, version)), None)

    def references(self, lineage: Lineage, simulator: str) -> list[int]:
        """The versions that a candidate must be no worse than, damaged ones too. Best first."""
        return lineage.references(self.on_disk(lineage.name), simulator)

    def is_intact(self, lineage: Lineage, version: int) -> bool:
        """Whether a version's files are there, and the very ones that were published."""
        folder = self.path(lineage.name, version)
        return retried(lambda: model_files.checksum(folder)) == lineage.published[version].checksum

    def restore(self, lineage: Lineage, version: int) -> bool:
        """Put a damaged version right from a copy, if one is left. Returns whether it is intact."""
        if self.is_intact(lineage, version):
            return True
        with self.locked() as history:
            return self._restore(history, lineage, version)

    def init(self, serving_root: str | None = None, *, every_version: bool = False) -> str:
        """Write the history and `models.config` anew, so that a server can load all that it pins.

        The history may be empty. Returns the serving root.
        """
        with self.locked(serving_root, rebuild=True) as history:
            self.history_files.write(history)
            for name, lineage in history.lineages().items():
                on_disk = self.on_disk(name) & lineage.published.keys() if every_version else ()
                history = self._mend(history, name, [lineage.live, *on_disk])
            model_config.write(self.config_file, history.serving_root, history.pins())
        return history.serving_root

    @contextmanager
    def candidate(self, model_dir: Path) -> Iterator[Path]:
        """A private copy of a model, so that what is judged is what goes live.

        It lies in a scratch folder of its own, where no server looks, and goes with it.
        """
        Manifest.read(model_dir)
        scratch = _hidden_in(self.dir)
        try:
            with staged(scratch / "model") as draft:
                model_files.copy(model_dir, draft)
            yield scratch / "model"
        finally:
            remove(scratch)

    def commit(self, candidate: Path, judged_against: Lineage, **details: Any) -> Change:
        """Make a `candidate` the next version, and live. `details` are those of its `Event`."""
        name, manifest = judged_against.name, Manifest.read(candidate)
        checksum = model_files.checksum(candidate)
        details.update(model_id=manifest.id, interface=manifest.interface, checksum=checksum)
        with self.locked() as history:
            lineage = history.lineage(name)
            if lineage.held or lineage.live != judged_against.live:
                raise Overtaken(f"{name} changed while a model was judged. Nothing was published.")
            if pinned := self._moved_pins(history).get(name):
                raise BadInput(
                    f"{self.config_file} pins version {pinned} of {name}, which is not the live "
                    "one in the history, so nothing was published. `dqn repair` pins the live "
                    f"one, and `dqn rollback {name} --to {pinned}` makes that one live."
                )
            # A damaged reference has set the bar for this candidate, and sets it for no later one.
            history = self._mend(history, name, self.references(lineage, lineage.simulator))
            history = self._mend_others(history, name)
            version = max([0, *lineage.published, *self.on_disk(name)]) + 1
            event = Event(name=name, action="publish", version=version, **details)
            with self._switching(history, event), staged(self.path(name, version)) as draft:
                candidate.rename(draft)
        return Change(name, version, True, event.reason)

    def note(self, event: Event) -> int | None:
        """Record what changes no version, such as a refusal. Returns the live version."""
        with self.locked() as history:
            self.history_files.write(history.after(event))
        return history.lineage(event.name).live

    def rollback(
        self, name: str, to: int | None = None, *, offline: bool = False, why: str = ""
    ) -> Change:
        """Go back one version, or to `to`. Withdraws every later one, and holds the name.

        `offline` withdraws them all, so that the name is no longer served.
        """
        if offline and to is not None:
            raise BadInput("Give either a version to go to or offline, not both.")
        self._check_known(name)
        with self.locked() as history:
            lineage = history.lineage(name)
            target = None if offline else self._target(lineage, to)
            reason = _describe_move(lineage.live, target) + (f": {why}" if why else ".")
            event = Event(name=name, action="rollback", version=target, reason=reason)
            with self._switching(self._mend_others(history, name), event):
                return Change(name, target, target != lineage.live, event.reason)

    def release(self, name: str) -> Change:
        """End a rollback's hold, so that models can be published again."""
        self._check_known(name)
        with self.locked() as history:
            lineage = history.lineage(name)
            if not lineage.held:
                return Change(name, lineage.live, False, "It was not held.")
            event = Event(name=name, action="release", reason="Released: models may go live again.")
            self.history_files.write(history.after(event))
        return Change(name, lineage.live, True, event.reason)

    @contextmanager
    def locked(
        self, serving_root: str | None = None, *, rebuild: bool = False
    ) -> Iterator[History]:
        """Be the only writer, for a moment. Clears away what a killed writer left half done."""
        serving_root = _given_serving_root(serving_root)
        self.dir.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.dir / ".lock").acquire(timeout=LOCK_SECONDS)
        except Timeout:
            raise DqnError(f"Another process has locked {self.dir} for {LOCK_SECONDS} s.") from None
        with lock:
            try:
                stored = self.history_files.read()
            except Damaged:
                if not rebuild:
                    raise
                self.history_files.rebuild()
                stored = self.history_files.read()
            history = self._settled(stored)
            if pending := stored.pending:
                orphan = self.dir / pending.name / str(pending.version)
                undone = pending not in history.events and self._readable_pins() is not None
                if pending.action == "publish" and undone and orphan.exists():
                    remove(hide(orphan))
                self.history_files.write(history)
            root = storable(serving_root) or history.serving_root
            yield history.model_copy(update={"serving_root": root})

    @contextmanager
    def _switching(self, history: History, event: Event) -> Iterator[None]:
        """Change the live version. The body puts its files in place."""
        self.history_files.write(history.model_copy(update={"pending": event}))
        yield
        # A pin that someone moved by hand is not undone by a change to another name.
        pins = history.pins() | self._moved_pins(history) | {event.name: event.version}
        model_config.write(self.config_file, history.serving_root, pins)
        self.history_files.write(history.after(event))

    def _mend_others(self, history: History, name: str) -> History:
        """One pinned version that TF Serving cannot load would hold up every name."""
        for other, live in history.pins().items():
            if other != name:
                history = self._mend(history, other, [live])
        return history

    def _mend(self, history: History, name: str, versions: Iterable[int | None]) -> History:
        """Restore these versions if they are damaged, and record those with no copy as lost."""
        lineage = history.lineage(name)

        def is_lost(version: int) -> bool:
            try:
                return not self._restore(history, lineage, version)
            except OSError as error:
                log.warning(f"Version {version} of {name} is left as it is: {error}")
                return False

        lost = {one for one in {*versions} - lineage.lost if one and is_lost(one)}
        if not lost:
            return history
        standing = [one for one in lineage.standing if one not in lost]
        while standing and is_lost(standing[-1]):
            lost.add(standing.pop())
        live = standing[-1] if standing else None
        reason = f"Lost to damage, with no copy left: version {', '.join(map(str, sorted(lost)))}."
        event = Event(name=name, action="lose", version=live, reason=reason, lost=sorted(lost))
        with self._switching(history, event):
            log.warning(str(Change(name, live, live != lineage.live, reason)))
        return history.after(event)

    def _restore(self, history: History, lineage: Lineage, version: int) -> bool:
        if self.is_intact(lineage, version):
            return True
        wanted = lineage.published[version]
        twins = [one for one in history.events if one.checksum == wanted.checksum]
        sources = [self.dir / one.name / str(one.version) for one in twins]
        for source in [*sources, *self.dir.parent.glob("runs/[!.]*/model")]:
            with suppress(BadInput):
                if Manifest.read(source).id != wanted.model_id:
                    continue
                with staged(self.path(lineage.name, version)) as draft:
                    model_files.copy(source, draft)
                    if model_files.checksum(draft) != wanted.checksum:
                        raise Damaged(f"{source} is not the same.")
                log.warning(f"Version {version} of {lineage.name} was restored from {source}.")
                return True
        return False

    def _moved_pins(self, history: History) -> dict[str, int]:
        """The pins that were moved by hand. One that names no intact version is mere damage."""
        pins = self._readable_pins() or {}
        return {
            name: pin
            for name, lineage in history.lineages().items()
            if (pin := pins.get(name)) in lineage.published
            and pin != lineage.live
            and self.is_intact(lineage, pin)
        }

    def _readable_pins(self) -> dict[str, int] | None:
        try:
            return self.pins()
        except Damaged:
            return None

    def _target(self, lineage: Lineage, to: int | None) -> int:
        name = lineage.name
        if to is None:
            if previous := self.previous(lineage):
                return previous
            raise BadInput(f"{name} has no earlier version to roll back to. Nothing was changed.")
        if to not in lineage.published:
            raise BadInput(f"{name} has no version {to}. `dqn status` lists its versions.")
        if not self.is_intact(lineage, to):
            raise BadInput(f"Version {to} of {name} was pruned or is damaged. Nothing was changed.")
        return to

    def _check_known(self, name: str) -> None:
        check_model_name(name)
        names = [known for known, lineage in self.read().lineages().items() if lineage.published]
        if name not in names:
            raise unknown(f"model in {self.dir}:", name, names)

    def _settled(self, history: History) -> History:
        pending = history.pending
        if pending and (self._readable_pins() or {}).get(pending.name) == pending.version:
            return history.after(pending)
        return history.after()


def check_model_name(name: str) -> str:
    if name.lower() in (model_config.FILE_NAME, history_files.FILE_NAME, history_files.COPY_NAME):
        raise BadInput(f"The model name {name!r} is not allowed: the registry has such a file.")
    return check_name(name, "model name")


def hide(path: Path) -> Path:
    """Move a folder out of sight in one step, so that nobody sees it half deleted."""
    return path.rename(_hidden_in(path.parent))


def _hidden_in(folder: Path) -> Path:
    return folder / (STAGING_PREFIX + uuid.uuid4().hex)


def _given_serving_root(serving_root: str | None) -> str | None:
    serving_root = serving_root or os.environ.get("DQN_SERVING_ROOT")
    if serving_root and not serving_root.startswith(("/", "gs://")):
        raise BadInput(f"The serving root {serving_root!r} must start with / or gs://.")
    return serving_root


def _describe_move(live: int | None, target: int | None) -> str:
    if target is None:
        return "Taken offline"
    if target == live:
        return f"Held at version {live}"
    if live is None or target > live:
        return f"Restored version {target}"
    return f"Rolled back from version {live} to {target}"
