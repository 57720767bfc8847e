"""Checkpoints: `STEP/checkpoint.json` and `STEP/arrays.npz`, which share chunks in `replay/`."""

import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import Field

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import remove, staged
from dqn_core.progress import log
from dqn_core.records import NewerFormat, Record, Stored
from trainer.dqn.loop import Counters, Loop
from trainer.experience.replay import Replay
from trainer.runs.folder import Run

KEPT = 2
CHUNK_BYTES = 64_000_000
STATE_FILE, ARRAYS_FILE = "checkpoint.json", "arrays.npz"
# What reading a missing, torn or altered file raises. A zip checks each array's CRC.
DAMAGE = (BadInput, OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error)

T = TypeVar("T")


class Chunk(Record):
    """The replay's slots for the serials from `start` up to `stop`."""

    start: int
    stop: int
    file: str = Field(pattern=r"^[0-9a-f-]+\.npz$")


class Saved(Stored):
    counters: Counters
    rng: dict[str, Any]
    chunks: tuple[Chunk, ...]


def newest_whole(run: Run, read: Callable[[Saved, Mapping[str, np.ndarray]], T]) -> T:
    """What `read` makes of the newest checkpoint that is not damaged."""
    problems = []
    for folder in reversed(_folders(run)):
        try:
            saved = _saved(folder)
            result = read(saved, _load(folder / ARRAYS_FILE))
        except NewerFormat:
            raise
        except DAMAGE as error:
            problems.append(f"the checkpoint at step {int(folder.name):,} is damaged ({error})")
        else:
            for problem in problems:
                log.warning(f"In {run.id}, {problem}; using step {saved.counters.step:,}.")
            return result
    raise DqnError(
        f"The run {run.id} has no whole checkpoint: "
        f"{'; '.join(problems) or f'there is none in {run.checkpoints}'}. "
        "Restore one, or start again under another --run-id."
    )


class Checkpoints:
    """Saves a loop into a run's folder, and remembers which chunks are there already."""

    def __init__(self, run: Run, loop: Loop) -> None:
        self._run, self._loop = run, loop
        self._chunks: list[Chunk] = []

    def exist(self) -> bool:
        return bool(_folders(self._run))

    def restore(self, source: Run) -> None:
        """Set the loop to the newest whole checkpoint of `source`: this run, or its parent."""
        loop = self._loop

        def read(saved: Saved, arrays: Mapping[str, np.ndarray]) -> None:
            loop.learner.set_state(arrays)
            loop.probe = arrays["probe"]
            loop.rng.bit_generator.state = saved.rng
            loop.counters = saved.counters
            if not source.replay.exists():
                log.warning(f"The replay of {source.id} was dropped, so it warms up again.")
                loop.counters.learn_from = loop.counters.step + loop.settings.replay.warmup_steps
                return
            chunks = ((chunk.start, _load(source.replay / chunk.file)) for chunk in saved.chunks)
            loop.replay.set_state(arrays, chunks)
            if source is self._run:
                self._chunks = list(saved.chunks)

        newest_whole(source, read)
        self._sweep()  # what an interrupted save left may be what fills the disk

    def save(self) -> None:
        """Write what is new, then drop all but this checkpoint and the one before it."""
        loop, step = self._loop, self._loop.counters.step
        arrays = loop.learner.get_state() | loop.replay.get_state() | {"probe": loop.probe}
        chunks = [chunk for chunk in self._chunks if chunk.stop > loop.replay.first]
        chunks += self._write_chunks(loop.replay, chunks[-1].stop if chunks else loop.replay.first)
        saved = Saved(counters=loop.counters, rng=loop.rng.bit_generator.state, chunks=chunks)
        with staged(self._run.checkpoints / f"{step:012d}") as draft:
            draft.mkdir()
            _save(draft / ARRAYS_FILE, arrays)
            (draft / STATE_FILE).write_text(saved.dump())
        self._chunks = chunks
        self._sweep()

    def _write_chunks(self, replay: Replay, first: int) -> Iterator[Chunk]:
        length = max(CHUNK_BYTES // replay.slot_bytes, 1)
        for start in range(first, replay.count, length):
            stop = min(start + length, replay.count)
            # After a fall back to an older checkpoint, the same serials hold other steps.
            name = f"{start:012d}-{stop:012d}-{uuid.uuid4().hex[:8]}.npz"
            with staged(self._run.replay / name) as draft:
                _save(draft, replay.chunk(start, stop))
            yield Chunk(start=start, stop=stop, file=name)

    def _sweep(self) -> None:
        """Delete all but the last checkpoints up to this step, and the chunks that they use."""
        run, step = self._run, self._loop.counters.step
        kept = [folder for folder in _folders(run) if int(folder.name) <= step][-KEPT:]
        names = {path.name for path in [*kept, run.replay]}
        for folder in kept:
            with suppress(*DAMAGE):
                names |= {chunk.file for chunk in _saved(folder).chunks}
        for path in [*run.checkpoints.glob("*"), *run.replay.glob("*")]:
            if path.name not in names:
                remove(path)


def _saved(folder: Path) -> Saved:
    return Saved.parse((folder / STATE_FILE).read_bytes(), f"The checkpoint {folder}")


def _folders(run: Run) -> list[Path]:
    return sorted(run.checkpoints.glob("[0-9]" * 12))


def _save(path: Path, arrays: Mapping[str, Any]) -> None:
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _load(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        return dict(arrays)
