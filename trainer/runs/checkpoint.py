"""Checkpoints on disk. Loads no TensorFlow.

`STEP/` has `checkpoint.json` and `arrays.npz`, and `STEP/copy/` has both again. The checkpoints
share the replay's chunks in `replay/`, which are too large to keep twice and can be done without.
"""

import io
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from pydantic import Field

from dqn_core.errors import Damaged, DqnError
from dqn_core.files import checksum, file_checksum, first_whole, remove, staged, write_whole
from dqn_core.progress import log
from dqn_core.records import Record, Stored
from trainer.runs.folder import Run

if TYPE_CHECKING:
    from trainer.experience.replay import Replay

KEPT = 2
CHUNK_BYTES = 64_000_000
STATE_FILE, ARRAYS_FILE, COPY = "checkpoint.json", "arrays.npz", "copy"

Arrays = dict[str, np.ndarray]


class Chunk(Record):
    """The replay's slots for the serials from `start` up to `stop`."""

    start: int
    stop: int
    file: str = Field(pattern=r"^[0-9a-f-]+\.npz$")
    checksum: str | None = None
    """Format 1 has only the zip's CRC of each array."""


class Saved(Stored):
    counters: dict[str, int]
    rng: dict[str, Any]
    chunks: tuple[Chunk, ...]
    arrays_checksum: str | None = None

    @property
    def step(self) -> int:
        return self.counters["step"]


class Checkpoint(NamedTuple):
    saved: Saved
    arrays: Arrays


def newest_whole(run: Run) -> Checkpoint:
    problems = []
    for folder in reversed(run.checkpoint_folders()):
        try:
            checkpoint = read(folder)
        except Damaged as error:
            problems.append(f"the checkpoint at step {int(folder.name):,} is damaged ({error})")
        else:
            for problem in problems:
                log.warning(f"In {run.id}, {problem}; using step {checkpoint.saved.step:,}.")
            return checkpoint
    raise DqnError(
        f"The run {run.id} has no whole checkpoint: "
        f"{'; '.join(problems) or f'there is none in {run.checkpoints}'}. "
        "Restore one, or start again under another --run-id."
    )


def read(folder: Path) -> Checkpoint:
    saved = whole_saved(folder)
    arrays = first_whole(twins(folder, ARRAYS_FILE), lambda file: load(file, saved.arrays_checksum))
    return Checkpoint(saved, arrays)


def twins(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / name, folder / COPY / name


def whole_saved(folder: Path) -> Saved:
    return first_whole(twins(folder, STATE_FILE), lambda file: read_saved(file, folder))


def read_saved(file: Path, folder: Path) -> Saved:
    saved = Saved.parse(file.read_bytes(), str(file))
    if saved.counters.get("step") != int(folder.name):
        raise Damaged(f"{file} is damaged: it is of another step than its folder.")
    return saved


def load(file: Path, expected_checksum: str | None) -> Arrays:
    content = file.read_bytes()
    if expected_checksum and checksum(content) != expected_checksum:
        raise Damaged(f"{file} is damaged: its checksum does not fit.")
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as arrays:
            return dict(arrays)
    except (EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise Damaged(f"{file} is damaged: {error}.") from None


def readable_chunks(run: Run, chunks: Sequence[Chunk]) -> Iterator[tuple[int, Arrays]]:
    """The start and the slots of each chunk that is whole."""
    for chunk in chunks:
        try:
            slots = first_whole(
                [run.replay / chunk.file], partial(load, expected_checksum=chunk.checksum)
            )
        except (Damaged, OSError) as error:
            log.warning(f"{error} Training goes on without its {chunk.stop - chunk.start:,} steps.")
        else:
            yield chunk.start, slots


def forget_chunks(folder: Path, lost: Sequence[Chunk] | None = None) -> None:
    """Write a checkpoint again without these chunks, or without any."""
    saved = whole_saved(folder)
    kept = () if lost is None else tuple(chunk for chunk in saved.chunks if chunk not in lost)
    arrays, copy = twins(folder, ARRAYS_FILE)
    if not saved.arrays_checksum:  # format 1, which is about to become format 2
        write_whole(copy, arrays.read_bytes())
    changes = {"chunks": kept, "arrays_checksum": saved.arrays_checksum or file_checksum(copy)}
    for file in twins(folder, STATE_FILE):
        write_whole(file, saved.model_copy(update=changes).dump())


class Checkpoints:
    """Writes a run's checkpoints, and remembers which chunks are there already."""

    def __init__(self, run: Run, slot_bytes: int, written: Sequence[Chunk] = ()) -> None:
        self._run, self._chunks = run, list(written)
        self._chunk_length = max(CHUNK_BYTES // slot_bytes, 1)

    def save(self, state: Mapping[str, Any], arrays: Arrays, replay: Replay) -> None:
        """Write what is new, then drop all but this checkpoint and the one before it."""
        chunks = [chunk for chunk in self._chunks if chunk.stop > replay.first]
        chunks += self._write_chunks(replay, chunks[-1].stop if chunks else replay.first)
        step = state["counters"]["step"]
        with staged(self._run.checkpoints / f"{step:012d}") as draft:
            (draft / COPY).mkdir(parents=True)
            written = _save(draft / ARRAYS_FILE, arrays | replay.get_state())
            saved = Saved(**state, chunks=tuple(chunks), arrays_checksum=written)
            (draft / STATE_FILE).write_text(saved.dump())
            for name in (STATE_FILE, ARRAYS_FILE):
                shutil.copyfile(*twins(draft, name))
        self._chunks = chunks
        self.sweep(step)

    def sweep(self, step: int) -> None:
        """Delete all but the last checkpoints up to this step, and the chunks that they use."""
        run = self._run
        kept = [folder for folder in run.checkpoint_folders() if int(folder.name) <= step][-KEPT:]
        try:
            used = {chunk.file for folder in kept for chunk in whole_saved(folder).chunks}
        except Damaged, OSError:
            return  # nothing is deleted on a doubt
        used |= {chunk.file for chunk in self._chunks}
        used |= {path.name for path in [*kept, run.replay]}
        for path in [*run.checkpoints.glob("*"), *run.replay.glob("*")]:
            if path.name not in used:
                remove(path)

    def _write_chunks(self, replay: Replay, first: int) -> Iterator[Chunk]:
        for start in range(first, replay.count, self._chunk_length):
            stop = min(start + self._chunk_length, replay.count)
            # After a fall back to an older checkpoint, the same serials hold other steps.
            name = f"{start:012d}-{stop:012d}-{uuid.uuid4().hex[:8]}.npz"
            with staged(self._run.replay / name) as draft:
                written = _save(draft, replay.chunk(start, stop))
            yield Chunk(start=start, stop=stop, file=name, checksum=written)


def _save(path: Path, arrays: Mapping[str, Any]) -> str:
    """Returns the checksum."""
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays)
    path.write_bytes(content.getbuffer())
    return checksum(content.getbuffer())
