"""Where a log's rows come from: tables of cells, recorded files, or a Minari data set."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet

from dqn_core.errors import BadInput
from serving import recording
from serving.contract import Interface
from trainer.experience.logs import tables
from trainer.experience.logs.decoding import Decoder, Steps, episode_keys
from trainer.experience.logs.minari_sets import DataSet

PARQUET, CSV = (".parquet", ".pq"), (".csv", ".tsv", ".csv.gz", ".tsv.gz")


@dataclass(frozen=True)
class LogSource:
    path: Path
    rows: int
    """Estimated, for a CSV file."""
    interface: Interface | None
    """That which the file declares. Its rows then need no decoder."""
    read: Callable[[Decoder], Iterator[Steps]]


def open_sources(path: Path, columns: Mapping[str, str]) -> list[LogSource]:
    """A file or a data set, or the files under a folder, with `part-2` before `part-10`."""
    tables.check_names(columns)
    if not path.is_dir():
        return [_open_file(path, columns)]
    if data_set := DataSet.find(path):
        return [LogSource(path, data_set.rows, data_set.interface, lambda _: data_set.episodes())]
    with tables.reading(path):
        files = sorted(_files_under(path), key=_natural_order)
    if not files:
        raise BadInput(f"{path} holds no CSV or Parquet file, and is no Minari data set.")
    return [_open_file(file, columns) for file in files]


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if entry.name.startswith((".", "_")):  # drafts, and what Spark and macOS leave behind
            continue
        if entry.is_dir():
            yield from _files_under(entry)
        elif entry.name.lower().endswith(PARQUET + CSV):
            yield entry


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(path))


def _open_file(path: Path, columns: Mapping[str, str]) -> LogSource:
    with tables.reading(path), path.open("rb") as file:
        if file.read(4) != b"PAR1" and not path.name.lower().endswith(PARQUET):
            rows, blocks = tables.open_csv(path, columns)
        elif header := recording.read_header(file, str(path)):
            rows = pyarrow.parquet.read_metadata(file).num_rows
            return LogSource(path, rows, header.interface, lambda _: _recorded(path))
        else:
            rows, blocks = tables.open_parquet(path, columns)
    return LogSource(path, rows, None, lambda decoder: map(decoder.decode, blocks))


def _recorded(path: Path) -> Iterator[Steps]:
    done = 0
    with tables.reading(path), path.open("rb") as file:
        for steps in recording.read_steps(file, str(path)):
            names, which = np.unique(steps["episode"], return_inverse=True)
            rows = done + 1 + np.arange(len(which))
            yield steps | {"episode": episode_keys(names)[which], "row": rows}
            done += len(rows)
