"""HOME/models: the versions, the live pointer and the history. Loads no TensorFlow.

The rename of `models.config` is what commits a change of version. The change is noted in
`registry.json` as pending before it, so after a kill the pin tells whether it happened.
"""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dqn_core.errors import BadInput, DqnError, unknown
from dqn_core.files import STAGING_PREFIX, check_name, remove, staged, write_whole
from dqn_core.records import Stored
from serving import model_config
from serving.contract import Manifest
from serving.history import Event, Lineage

LEDGER_NAME = "registry.json"
LOCK_SECONDS = 60
# What else lies in a model's folder is not part of the model.
MODEL_PARTS = ("saved_model.pb", "fingerprint.pb", "variables/*", "assets/*", "assets.extra/*")


class Ledger(Stored):
    serving_root: str
    """This folder, as TF Serving sees it."""
    events: tuple[Event, ...] = ()
    pending: Event | None = None

    def lineages(self) -> dict[str, Lineage]:
        lineages: dict[str, Lineage] = {}
        for event in self.events:
            if event.name not in lineages:
                lineages[event.name] = Lineage(event.name)
            lineages[event.name].apply(event)
        return lineages

    def lineage(self, name: str) -> Lineage:
        return self.lineages().get(name, Lineage(name))

    def after(self, *events: Event) -> "Ledger":
        return self.model_copy(update={"events": self.events + events, "pending": None})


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
        self._ledger_file = self.dir / LEDGER_NAME

    def path(self, name: str, version: int) -> Path:
        return self.dir / check_model_name(name) / str(version)

    def pins(self) -> dict[str, int]:
        """What servers are told to serve."""
        return model_config.read(self.config_file) if self.config_file.exists() else {}

    def read(self) -> Ledger:
        """The history as far as it is committed. Needs no lock, and no right to write."""
        return self._settled(self._stored())

    def on_disk(self, name: str) -> set[int]:
        return set(model_config.versions_in(self.dir / check_model_name(name)))

    def previous(self, lineage: Lineage) -> int | None:
        """The version that a rollback goes to: the newest earlier one that is still intact."""
        earlier = reversed(lineage.standing[:-1])
        return next((version for version in earlier if self.is_intact(lineage, version)), None)

    def best(self, lineage: Lineage) -> int | None:
        """The gate's reference: the best-scoring version that is intact and not withdrawn."""
        scores, unscored = lineage.scores(), (float("-inf"), 0)
        ranked = sorted(lineage.standing, key=lambda version: scores.get(version, unscored))
        return next((v for v in reversed(ranked) if self.is_intact(lineage, v)), None)

    def is_intact(self, lineage: Lineage, version: int) -> bool:
        """Whether a version's files are there, and the very ones that were published."""
        folder = self.path(lineage.name, version)
        return folder.is_dir() and _checksum(folder) == lineage.published[version].checksum

    def init(self, serving_root: str | None = None) -> str:
        """Write `models.config` from the history, which may be empty. Returns the serving root."""
        with self.locked(serving_root) as ledger:
            self._store(ledger)
            self._pin(ledger, {})
        return ledger.serving_root

    @contextmanager
    def candidate(self, model_dir: Path) -> Iterator[Path]:
        """A private copy of a model, so that what is judged is what goes live.

        It lies in a scratch folder of its own, where no server looks, and goes with it.
        """
        Manifest.read(model_dir)
        scratch = _hidden_in(self.dir)
        try:
            with staged(scratch / "model") as draft:
                for file in _model_files(model_dir):
                    (draft / file).parent.mkdir(parents=True, exist_ok=True)
                    # Not its mode: the server may be another user.
                    shutil.copyfile(model_dir / file, draft / file)
            yield scratch / "model"
        finally:
            remove(scratch)

    def commit(self, candidate: Path, judged_against: Lineage, **details: Any) -> Change:
        """Make a `candidate` the next version, and live. `details` are those of its `Event`."""
        name, manifest = judged_against.name, Manifest.read(candidate)
        details.update(
            model_id=manifest.id, interface=manifest.interface, checksum=_checksum(candidate)
        )
        with self.locked() as ledger:
            lineage = ledger.lineage(name)
            if lineage.held or lineage.live != judged_against.live:
                raise Overtaken(f"{name} changed while a model was judged. Nothing was published.")
            if (pinned := self.pins().get(name, lineage.live)) != lineage.live:
                raise BadInput(
                    f"{self.config_file} pins version {pinned} of {name}, which is not the live "
                    f"one in {LEDGER_NAME}, so nothing was published. Restore whichever file was "
                    "edited or lost; `dqn init` restores the first."
                )
            version = max([0, *lineage.published, *self.on_disk(name)]) + 1
            event = Event(name=name, action="publish", version=version, **details)
            with self._switching(ledger, event), staged(self.path(name, version)) as draft:
                candidate.rename(draft)
        return Change(name, version, True, event.reason)

    def add(self, model_dir: Path | str, name: str) -> Change:
        """Make a model live with no check at all. `dqn.publish` is the safe way."""
        lineage = self.read().lineage(check_model_name(name))
        with self.candidate(Path(model_dir)) as candidate:
            return self.commit(candidate, lineage, reason="Added without the gate.", forced=True)

    def note(self, event: Event) -> int | None:
        """Record what changes no version, such as a refusal. Returns the live version."""
        with self.locked() as ledger:
            self._store(ledger.after(event))
        return ledger.lineage(event.name).live

    def rollback(
        self, name: str, to: int | None = None, *, offline: bool = False, why: str = ""
    ) -> Change:
        """Go back one version, or to `to`. Withdraws every later one, and holds the name.

        `offline` withdraws them all, so that the name is no longer served.
        """
        if offline and to is not None:
            raise BadInput("Give either a version to go to or offline, not both.")
        self._check_known(name)
        with self.locked() as ledger:
            lineage = ledger.lineage(name)
            target = None if offline else self._target(lineage, to)
            reason = _describe_move(lineage.live, target) + (f": {why}" if why else ".")
            with self._switching(
                ledger, Event(name=name, action="rollback", version=target, reason=reason)
            ):
                return Change(name, target, target != lineage.live, reason)

    def release(self, name: str) -> Change:
        """End a rollback's hold, so that models can be published again."""
        self._check_known(name)
        with self.locked() as ledger:
            lineage = ledger.lineage(name)
            if not lineage.held:
                return Change(name, lineage.live, False, "It was not held.")
            event = Event(name=name, action="release", reason="Released: models may go live again.")
            self._store(ledger.after(event))
        return Change(name, lineage.live, True, event.reason)

    @contextmanager
    def locked(self, serving_root: str | None = None) -> Iterator[Ledger]:
        """Be the only writer, for a moment. Clears away what a killed writer left half done."""
        serving_root = _given_serving_root(serving_root)
        self.dir.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.dir / ".lock").acquire(timeout=LOCK_SECONDS)
        except Timeout:
            raise DqnError(f"Another process has locked {self.dir} for {LOCK_SECONDS} s.") from None
        with lock:
            stored = self._stored()
            ledger = self._settled(stored)
            if pending := stored.pending:
                orphan = self.dir / pending.name / str(pending.version)
                if pending.action == "publish" and pending not in ledger.events and orphan.exists():
                    remove(hide(orphan))
                self._store(ledger)
            yield ledger.model_copy(update={"serving_root": serving_root or ledger.serving_root})

    @contextmanager
    def _switching(self, ledger: Ledger, event: Event) -> Iterator[None]:
        """Change the live version. The body puts its files in place."""
        self._store(ledger.model_copy(update={"pending": event}))
        yield
        # A pin that someone moved by hand is not undone by a change to another name.
        others = {name: pin for name, pin in self.pins().items() if name != event.name}
        self._pin(ledger.after(event), others)
        self._store(ledger.after(event))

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

    def _stored(self) -> Ledger:
        if not self._ledger_file.exists():
            return Ledger(serving_root=str(self.dir))
        return Ledger.parse(self._ledger_file.read_bytes(), f"The registry {self._ledger_file}")

    def _settled(self, ledger: Ledger) -> Ledger:
        pins, pending = self.pins(), ledger.pending
        if pending and pins.get(pending.name) == pending.version:
            return ledger.after(pending)
        return ledger.after()

    def _store(self, ledger: Ledger) -> None:
        write_whole(self._ledger_file, ledger.dump(indent=1, exclude_none=True))

    def _pin(self, ledger: Ledger, kept: dict[str, int]) -> None:
        served = [lineage for lineage in ledger.lineages().values() if lineage.published]
        pins = {lineage.name: kept.get(lineage.name, lineage.live) for lineage in served}
        model_config.write(self.config_file, ledger.serving_root, pins)


def check_model_name(name: str) -> str:
    if name.lower() in (model_config.FILE_NAME, LEDGER_NAME):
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


def _model_files(model_dir: Path) -> list[Path]:
    files = (file for part in MODEL_PARTS for file in model_dir.glob(part))
    # File managers drop hidden files into any folder that they show.
    return sorted(f.relative_to(model_dir) for f in files if f.is_file() and f.name[0] != ".")


def _checksum(model_dir: Path) -> str:
    digest = hashlib.sha256()
    for file in _model_files(model_dir):
        with (model_dir / file).open("rb") as content:
            digest.update(bytes(file) + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:32]
