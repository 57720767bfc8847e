"""CSV and Parquet files, read a block at a time and with their columns under our names."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dqn_core.errors import BadInput, unknown
from serving.contract import ACTION_MASK, OBSERVATION
from trainer.experience.logs.cells import Block, at_row, is_text

REQUIRED = ("episode", OBSERVATION, "action", "reward", "terminated")
OPTIONAL = ("truncated", ACTION_MASK, "probability")

SEPARATORS = ",;\t|"
BLOCK_BYTES = 16 << 20
HEAD_BYTES = 1 << 20
TITLE_LINES = 20


def check_names(columns: Mapping[str, str]) -> None:
    for name in columns:
        if name not in REQUIRED + OPTIONAL and not name.startswith(f"{OBSERVATION}."):
            raise unknown("column of a log", name, REQUIRED + OPTIONAL)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError, csv.Error) as error:
        cause = str(getattr(error, "strerror", None) or error).partition("\n")[0].rstrip(".")
        raise BadInput(f"Could not read {path}: {cause}.") from None


def open_parquet(path: Path, columns: Mapping[str, str]) -> tuple[int, Iterator[Block]]:
    """The number of rows, and the blocks, which are read when they are asked for."""
    with path.open("rb") as file:
        parquet = pyarrow.parquet.ParquetFile(file)
        header = _flattened(parquet.schema_arrow.empty_table()).column_names
    names = {name: header[index] for name, index in _our_columns(path, header, columns).items()}
    return parquet.metadata.num_rows, _parquet_blocks(path, names)


def _parquet_blocks(path: Path, names: dict[str, str]) -> Iterator[Block]:
    with reading(path), path.open("rb") as file:
        parquet = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True)
        done, rows = 0, _rows_in_a_block(parquet.metadata)
        for batch in parquet.iter_batches(rows, columns=list(names.values())):
            table = _flattened(pa.table(batch))
            cells = {ours: table[theirs].combine_chunks() for ours, theirs in names.items()}
            yield from _tidied(path, cells, done + 1 + np.arange(len(batch)))
            done += len(batch)


def _rows_in_a_block(metadata: pyarrow.parquet.FileMetaData) -> int:
    if not metadata.num_rows:
        return 1
    group = metadata.row_group(0)
    values = sum(group.column(index).num_values for index in range(group.num_columns))
    row_bytes = max(group.total_byte_size, 4 * values, 1) / max(group.num_rows, 1)
    return int(np.clip(BLOCK_BYTES / row_bytes, 1, 1 << 16))


def _flattened(table: pa.Table) -> pa.Table:
    """A struct `observation` becomes the columns `observation.NAME`."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def open_csv(path: Path, columns: Mapping[str, str]) -> tuple[int, Iterator[Block]]:
    """As `open_parquet`. The number of rows is estimated from the first of them."""
    with pa.input_stream(path) as stream:
        head = stream.read(HEAD_BYTES)
    if b"\0" in head:
        raise BadInput(f"{path} is neither Parquet nor CSV in UTF-8. Save it as one of them.")
    lines = head.splitlines()
    if not head.strip():
        raise BadInput(f"{path} is empty.")
    # The header is the line that names the most columns of a log, under any separator.
    candidates = [
        (number, separator, next(csv.reader([text], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines[:TITLE_LINES], start=1)
        for text in [line[: csv.field_size_limit()].decode("utf-8-sig", "replace")]
        for separator in SEPARATORS
    ]
    number, separator, header = max(
        candidates, key=lambda one: (len(_matches(one[2], columns)), len(one[2]))
    )
    found = _our_columns(path, header, columns)
    rows = len(lines) * path.stat().st_size // len(head)
    return rows, _csv_blocks(path, number, separator, header, found)


def _csv_blocks(
    path: Path, header_row: int, separator: str, header: list[str], found: dict[str, int]
) -> Iterator[Block]:
    ragged: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    used = [str(index) for index in found.values()]
    with reading(path), pa.input_stream(path) as stream:
        reader = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                use_threads=False,  # threads would lose count of the rows
                block_size=BLOCK_BYTES,
                skip_rows=header_row,
                column_names=[str(index) for index in range(len(header))],
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=list(set(used)), column_types=dict.fromkeys(used, pa.string())
            ),
        )
        last = header_row
        for batch in reader:
            _refuse_unless_blank(path, ragged, separator)
            rows = np.arange(last + 1, last + 1 + len(batch) + len(ragged))
            rows = rows[~np.isin(rows, [row.number for row in ragged])][: len(batch)]
            last = int(rows.max(initial=last))
            # Files that were joined end to end repeat their header.
            kept = pc.not_equal(batch[str(found["reward"])], header[found["reward"]])
            cells = {name: batch[str(index)].filter(kept) for name, index in found.items()}
            yield from _tidied(path, cells, rows[kept.to_numpy(zero_copy_only=False)])
        _refuse_unless_blank(path, ragged, separator)


def _refuse_unless_blank(path: Path, ragged: list[pyarrow.csv.InvalidRow], separator: str) -> None:
    for row in ragged:
        if row.text.replace(separator, "").strip():
            counts = f"{row.actual_columns} cells, and the header has {row.expected_columns}"
            raise at_row(path, row.number, f"it has {counts}.")


def _tidied(path: Path, cells: dict[str, pa.Array], rows: np.ndarray) -> Iterator[Block]:
    """The block without padding and empty rows, unless nothing is left."""
    for name, column in cells.items():
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if is_text(column.type):
            column = pc.utf8_trim_whitespace(column.cast(pa.string()))
            column = pc.if_else(pc.equal(column, ""), None, column)
        cells[name] = column
    filled = reduce(pc.or_, [column.is_valid() for column in cells.values()])
    if filled.false_count:
        cells = {name: column.filter(filled) for name, column in cells.items()}
    if filled.true_count:
        yield Block(path, cells, rows[filled.to_numpy(zero_copy_only=False)])


def _matches(header: Sequence[str], columns: Mapping[str, str]) -> list[tuple[str, int]]:
    """Our name for each column that has one, and its place. Case and padding do not count."""
    wanted = {name: name for name in REQUIRED + OPTIONAL} | dict(columns)
    prefix = f"{wanted[OBSERVATION].strip().casefold()}."
    matches = []
    for index, title in enumerate(map(str.strip, header)):
        names = [
            ours
            for ours, theirs in wanted.items()
            if theirs.strip().casefold().replace(" ", "_") == title.casefold().replace(" ", "_")
        ]
        if not names and title.casefold().startswith(prefix):
            names = [f"{OBSERVATION}.{title[len(prefix) :]}"]
        for name in names:
            matches.append((ACTION_MASK if name == f"{OBSERVATION}.{ACTION_MASK}" else name, index))
    return matches


def _our_columns(path: Path, header: Sequence[str], columns: Mapping[str, str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for name, index in _matches(header, columns):
        if found.setdefault(name, index) != index:
            raise BadInput(f"{path} has two columns for {name}: {found[name] + 1} and {index + 1}.")
    has_parts = any(name.startswith(f"{OBSERVATION}.") for name in found)
    if has_parts and OBSERVATION in found:
        raise BadInput(f"{path} has both {OBSERVATION} and {OBSERVATION}.NAME columns. Keep one.")
    for name in (*REQUIRED, *columns):
        if name not in found and not (name == OBSERVATION and has_parts):
            raise BadInput(
                f"{path} has no column {columns.get(name, name)!r}. Its header row has "
                f"{', '.join(map(repr, header)):.300}. If one of them is the {name}, say so with "
                f"--set data.columns.{name}=NAME."
            )
    return found
