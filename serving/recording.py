"""Episodes as Parquet: a row for each step, in the columns that `dqn train --data` reads."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dqn_core.errors import Damaged
from dqn_core.records import Stored, digest
from serving.contract import ACTION_MASK, OBSERVATION, Conditions, Input, Interface

HEADER_KEY, CHECKSUM_KEY = b"dqn", b"dqn.checksum"
# What a writer or a reader holds uncompressed at a time.
BYTES_PER_GROUP, ROWS_PER_GROUP = 2**23, 2**14


class RecordingHeader(Stored):
    """What a file says of itself, in its metadata."""

    interface: Interface
    model: str
    """What chose the actions: a served name, or a model's id."""
    conditions: Conditions | None = None
    """How the episodes were played, if that is known."""


class RecordedStep(NamedTuple):
    episode: str
    step: int  # counts from 0 within the episode, which may go on in another file
    observation: np.ndarray  # one row of the interface's batch, so with its mask
    action: int
    reward: float
    terminated: bool
    truncated: bool
    probability: float  # of this action, under the policy that explored
    version: int | None = None


_PLAIN_COLUMNS = {
    "episode": pa.string(),
    "step": pa.int64(),
    "action": pa.int64(),
    "reward": pa.float64(),
    "terminated": pa.bool_(),
    "truncated": pa.bool_(),
    "probability": pa.float64(),
    "version": pa.int64(),
}


class _ValuesChecksum:
    """Of a file's values, however its rows are grouped. Parquet's own checksums leave out the
    footer, in which one flipped bit can drop rows in silence."""

    def __init__(self) -> None:
        self._sums = dict.fromkeys(RecordedStep._fields, 0)

    def add(self, steps: dict[str, np.ndarray]) -> None:
        for name, values in steps.items():
            content = "".join(values).encode() if name == "episode" else values.tobytes()
            self._sums[name] = zlib.crc32(content, self._sums[name])

    def text(self) -> bytes:
        return digest(self._sums).encode()


class RecordingWriter:
    """Builds one file in memory, and compresses as it goes. Episodes may interleave."""

    def __init__(self, header: RecordingHeader) -> None:
        self._interface = header.interface
        self._group_size = rows_per_group(header.interface)
        self._steps: list[RecordedStep] = []
        self._checksum = _ValuesChecksum()
        self._sink = pa.BufferOutputStream()
        self._file = pq.ParquetWriter(
            self._sink,
            self._table(self._batch()).schema.with_metadata({HEADER_KEY: header.dump()}),
            compression="zstd",
            use_dictionary=["episode"],
            write_statistics=False,
            write_page_checksum=True,
        )

    def add(self, step: RecordedStep) -> None:
        """The observation is copied, so its array may be used again."""
        self._steps.append(step._replace(observation=np.array(step.observation)))
        if len(self._steps) == self._group_size:
            self._write_group()

    def finish(self) -> bytes:
        if self._steps:
            self._write_group()
        self._file.add_key_value_metadata({CHECKSUM_KEY: self._checksum.text()})
        self._file.close()
        return self._sink.getvalue().to_pybytes()

    def _write_group(self) -> None:
        # Neighbours in an episode are alike, and compress best side by side.
        self._steps.sort(key=lambda step: step.episode)
        batch = self._batch()
        table = self._table(batch)
        self._file.write_table(table)
        self._checksum.add(_plain_arrays(table) | {OBSERVATION: batch})
        self._steps = []

    def _batch(self) -> np.ndarray:
        batch = np.empty(len(self._steps), self._interface.row)
        for row, step in enumerate(self._steps):
            batch[row] = step.observation
        return batch

    def _table(self, batch: np.ndarray) -> pa.Table:
        arrays = self._interface.split(batch)
        plain = {
            name: pa.array([getattr(step, name) for step in self._steps], kind)
            for name, kind in _PLAIN_COLUMNS.items()
        }
        inputs = {
            name: _to_column(arrays[one.name], one)
            for name, one in input_columns(self._interface).items()
        }
        return pa.table(plain | inputs)


def rows_per_group(interface: Interface) -> int:
    return int(np.clip(BYTES_PER_GROUP // interface.row.itemsize, 1, ROWS_PER_GROUP))


def input_columns(interface: Interface) -> dict[str, Input]:
    """Each of the model's inputs, by the name of its column."""
    prefix = f"{OBSERVATION}." if interface.parts else ""
    return {
        one.name if one.name == ACTION_MASK else prefix + one.name: one for one in interface.inputs
    }


def read_header(source: Path | BinaryIO, what: str) -> RecordingHeader | None:
    """The header of a Parquet file, or None if something else wrote it. `what` names the file."""
    with _opened(source, what) as file:
        return _header(file, what)


def read_steps(source: Path | BinaryIO, what: str) -> Iterator[dict[str, np.ndarray]]:
    """A recorded file, some rows at a time, as an array for each field of `RecordedStep`.

    `observation` is the interface's batch. A `version` that is not known is NaN. Some damage
    shows only after the last rows.
    """
    with _opened(source, what) as file:
        if (header := _header(file, what)) is None:
            raise Damaged(f"{what} was not recorded by dqn, or has lost its header.")
        interface, checksum = header.interface, _ValuesChecksum()
        for rows in file.iter_batches(rows_per_group(interface), use_threads=False):
            inputs = {
                one.name: _from_column(rows[name], one)
                for name, one in input_columns(interface).items()
            }
            steps = _plain_arrays(rows) | {OBSERVATION: interface.join(inputs)}
            checksum.add(steps)
            yield steps
        # A file that a user has filtered and saved again keeps its header, and loses this.
        if file.metadata.metadata.get(CHECKSUM_KEY, checksum.text()) != checksum.text():
            raise Damaged(f"{what} is damaged: its values do not fit their checksum.")


def _plain_arrays(rows: pa.Table | pa.RecordBatch) -> dict[str, np.ndarray]:
    arrays = {name: rows[name].to_numpy(zero_copy_only=False) for name in _PLAIN_COLUMNS}
    return arrays | {"version": arrays["version"].astype(float)}


@contextmanager
def _opened(source: Path | BinaryIO, what: str) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(source, page_checksum_verification=True) as file:
            yield file
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:  # the disk's fault, and not the file's
            raise
        raise Damaged(f"{what} is damaged: {' '.join(str(error).split())}") from None


def _header(file: pq.ParquetFile, what: str) -> RecordingHeader | None:
    text = (file.metadata.metadata or {}).get(HEADER_KEY)
    return RecordingHeader.parse(text, what) if text else None


def _is_image(one: Input) -> bool:
    """An image is stored as bytes, one channel after another. Each frame of a stack is then a run
    that the rows around it repeat, and compression keeps it once."""
    return one.dtype == "uint8" and len(one.shape) == 3


def _to_column(array: np.ndarray, one: Input) -> pa.Array:
    size = math.prod(one.shape)
    if _is_image(one):
        planes = pa.py_buffer(np.moveaxis(array, -1, 1).tobytes())
        return pa.Array.from_buffers(pa.binary(size), len(array), [None, planes])
    values = pa.array(array.ravel())
    return pa.FixedSizeListArray.from_arrays(values, size) if one.shape else values


def _from_column(column: pa.Array, one: Input) -> np.ndarray:
    if _is_image(one):
        height, width, channels = one.shape
        size = math.prod(one.shape)
        pixels = np.frombuffer(
            column.buffers()[1], np.uint8, len(column) * size, column.offset * size
        )
        planes = pixels.reshape(len(column), channels, height, width)
        return np.stack(list(planes.swapaxes(0, 1)), axis=-1)
    values = column.flatten() if one.shape else column
    return values.to_numpy().reshape(len(column), *one.shape)
