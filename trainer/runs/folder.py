"""A run's folder: its files, its lock and what became of it. Loads no TensorFlow."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import AwareDatetime, ConfigDict

from dqn_core.errors import DqnError, unknown
from dqn_core.files import check_name, write_whole
from dqn_core.records import Stored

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
    outcome: str = "running"
    """One of `UNFINISHED`, `trained`, or the driver's word for its last stage.

    A run that is `running` and not locked was killed.
    """
    detail: str = ""
    updated: AwareDatetime

    @property
    def finished(self) -> bool:
        return self.outcome not in UNFINISHED


class Run:
    """HOME/runs/RUN_ID, which need not exist yet."""

    def __init__(self, home: Path, run_id: str) -> None:
        self.id = check_name(run_id, "run id")
        self.dir = home / "runs" / run_id
        self.config = self.dir / "config.toml"
        self.metrics = self.dir / "metrics.jsonl"
        self.tensorboard = self.dir / "tensorboard"
        self.checkpoints = self.dir / "checkpoints"
        self.replay = self.checkpoints / "replay"
        self.model = self.dir / "model"
        self._state = self.dir / "run.json"
        self._lock = FileLock(self.dir / ".lock", blocking=False)

    @classmethod
    def all(cls, home: Path) -> list["Run"]:
        return [cls(home, path.parent.name) for path in sorted(home.glob("runs/[!.]*/run.json"))]

    @classmethod
    def find(cls, home: Path, run_id: str) -> "Run":
        run = cls(home, run_id)
        if not run.exists():
            raise unknown(f"run in {home}:", run_id, [other.id for other in cls.all(home)])
        return run

    def exists(self) -> bool:
        return self._state.exists()

    def state(self) -> RunState:
        return RunState.parse(self._state.read_bytes(), f"The run {self.id}")

    def record(self, **changes: Any) -> RunState:
        """Change the state. Only the holder of the lock may."""
        fields = self.state().model_dump() if self.exists() else {}
        state = RunState(**fields | changes | {"updated": datetime.now(UTC)})
        write_whole(self._state, state.dump(indent=2))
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
                self.record(outcome=outcome, detail=str(error))
            raise


def heads(home: Path) -> list[Run]:
    """For each recipe, the run that has come furthest. `latest` is always one of these.

    The most recently active comes first.
    """
    states = {run: run.state() for run in Run.all(home)}
    ranked = sorted(states, key=lambda run: (states[run].steps, states[run].updated))
    furthest = {states[run].recipe: run for run in ranked if states[run].steps}
    return sorted(furthest.values(), key=lambda run: states[run].updated, reverse=True)
