"""A run's folder: its files, its lock and what became of it. Loads no TensorFlow."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from pydantic import AwareDatetime, ConfigDict, Field

from dqn_core.errors import BadInput, Damaged, DqnError, unknown
from dqn_core.files import check_name, first_whole, retried, write_whole
from dqn_core.progress import log
from dqn_core.records import NewerFormat, Stored
from serving.contract import Interface, Manifest

if TYPE_CHECKING:
    from trainer.settings.schema import Settings

UNFINISHED = ("running", "stopped", "failed")


class RunState(Stored):
    """run.json. Whoever drives the run may `record` keys of its own, which are kept."""

    model_config = ConfigDict(extra="allow")

    env: str
    recipe: str
    """A hash of the settings that decide what is learnt. Runs that share it can add up."""
    continued_from: str | None = None
    first_step: int = 0
    """The steps inherited from the run that this one continues."""
    steps: int = 0
    """The steps in the newest checkpoint, inherited ones included."""
    target_steps: int
    score: float | None = None
    """The exported network's score in training, which is no fresh evaluation."""
    shown_score: float | None = None
    """What evaluation during training shows it to score at least."""
    outcome: str = "running"
    """One of `UNFINISHED`, `trained`, or the driver's word for its last stage.

    A run that is `running` and not locked was killed.
    """
    detail: str = ""
    updated: AwareDatetime
    # Format 1 has none of the rest.
    config: str = ""
    """The text of config.toml."""
    interface: Interface | None = None
    exported: bool = False
    checksums: dict[str, str] = Field({})
    """Of the files that grow during training, by path, from when it last ended."""

    @property
    def finished(self) -> bool:
        return self.outcome not in UNFINISHED

    def shows(self, target_score: float | None) -> bool:
        if target_score is None or self.shown_score is None:
            return False
        return self.shown_score >= target_score


class Run:
    """HOME/runs/RUN_ID, which need not exist yet."""

    def __init__(self, home: Path, run_id: str) -> None:
        self.id = check_name(run_id, "run id")
        self.dir = home / "runs" / run_id
        self.config = self.dir / "config.toml"
        self.state_files = self.dir / "run.json", self.dir / "run-copy.json"
        self.metrics = self.dir / "metrics.jsonl"
        self.tensorboard = self.dir / "tensorboard"
        self.checkpoints = self.dir / "checkpoints"
        self.replay = self.checkpoints / "replay"
        self.model = self.dir / "model"
        self._lock = FileLock(self.dir / ".lock", blocking=False)

    @classmethod
    def all(cls, home: Path) -> list[Run]:
        runs = []
        for folder in sorted(home.glob("runs/[!.]*")):
            with suppress(BadInput):  # no run has such a name
                runs.append(cls(home, folder.name))
        return [run for run in runs if run.exists()]

    @classmethod
    def find(cls, home: Path, run_id: str) -> Run:
        run = cls(home, run_id)
        if not run.exists():
            raise unknown(f"run in {home}:", run_id, [other.id for other in cls.all(home)])
        return run

    def exists(self) -> bool:
        return any(path.exists() for path in (*self.state_files, self.checkpoints))

    def checkpoint_folders(self) -> list[Path]:
        """The oldest first. Each is named by its step."""
        if not self.checkpoints.exists():
            return []
        # Not `glob`, which takes a folder that it cannot read for an empty one.
        listed = retried(lambda: list(self.checkpoints.iterdir()))
        return sorted(path for path in listed if len(path.name) == 12 and path.name.isdecimal())

    def state(self) -> RunState:
        try:
            return first_whole(self.state_files, self.read_state)
        except Damaged as damage:
            # Format 1 has no copy, but the other files say nearly as much.
            with suppress(Damaged):
                return self._inferred_state()
            raise damage from None

    def read_state(self, file: Path) -> RunState:
        return RunState.parse(file.read_bytes(), f"The run {self.id}'s {file.name}")

    def settings(self) -> Settings:
        from trainer.settings import config

        state = self.state()
        if state.config:
            return config.load(state.config, f"The run {self.id}")
        return self._settings_in_files(state.recipe)

    def record(self, **changes: Any) -> RunState:
        """Change the state. Only the holder of the lock may."""
        fields = self.state().model_dump() if self.exists() else {}
        state = RunState(**fields | {"updated": datetime.now(UTC)} | changes)
        for file in self.state_files:
            write_whole(file, state.dump(indent=2))
        return state

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only process that works on this run. May be nested. A kill frees the lock."""
        self.dir.mkdir(parents=True, exist_ok=True)
        try:
            # The lock's timeout lets a passing `in_progress` finish.
            self._lock.acquire(timeout=0.5, blocking=True)
        except Timeout:
            raise DqnError(
                f"The run {self.id} is in progress in another process. Nothing was changed."
            ) from None
        try:
            yield
        finally:
            self._lock.release()

    def in_progress(self) -> bool:
        try:
            with self._lock:
                return False
        except Timeout:
            return True

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Record why the work inside ended early, if it does. Needs the lock."""
        try:
            yield
        except BaseException as error:
            outcome = "failed" if isinstance(error, Exception) else "stopped"
            with suppress(OSError):  # a full disk must not hide the error that it caused
                self.record(outcome=outcome, detail=str(error).encode(errors="replace").decode())
            raise

    def settings_in(self, path: Path, recipe: str | None) -> Settings:
        """Format 1's, from config.toml or the export. They must have this hash, if it is known."""
        from trainer.settings import config

        try:
            if path == self.model:
                settings = config.validated(config.changes(Manifest.read(path).settings))
            else:
                settings = config.load(path.read_text("utf-8"), str(path))
        except NewerFormat:
            raise
        except (BadInput, UnicodeError) as error:
            raise Damaged(f"The run {self.id} is damaged: {error}") from None
        if recipe not in (None, settings.recipe_hash()):
            raise Damaged(f"The run {self.id} is damaged: {path.name} has other settings.")
        return settings

    def _settings_in_files(self, recipe: str | None) -> Settings:
        return first_whole((self.config, self.model), lambda path: self.settings_in(path, recipe))

    def _inferred_state(self) -> RunState:
        settings, folders = self._settings_in_files(None), self.checkpoint_folders()
        steps = int(folders[-1].name) if folders else 0
        first_step = max(steps - settings.steps, 0)
        return RunState(
            env=settings.env,
            recipe=settings.recipe_hash(),
            first_step=first_step,
            steps=steps,
            target_steps=first_step + settings.steps,
            outcome="trained" if steps >= settings.steps or self.model.exists() else "stopped",
            updated=datetime.fromtimestamp(self.dir.stat().st_mtime, UTC),
        )


def heads(home: Path) -> list[Run]:
    """For each recipe, the run that has come furthest. `latest` is always one of these.

    The most recently active comes first.
    """
    states = {}
    for run in Run.all(home):
        try:
            states[run] = run.state()
        except Damaged as damage:
            log.warning(f"{damage} It is passed over.")
    ranked = sorted(states, key=lambda run: (states[run].steps, states[run].updated))
    furthest = {states[run].recipe: run for run in ranked if states[run].steps}
    return sorted(furthest.values(), key=lambda run: states[run].updated, reverse=True)
