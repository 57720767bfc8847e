"""The time to read ten million logged steps of four numbers each, in each format."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.common import Figure, timed
from trainer.experience.logs import read

EPISODE_STEPS = 100
WRITERS = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}


def measure(quick: bool) -> list[Figure]:
    rng, rows = np.random.default_rng(0), 100_000 if quick else 10_000_000
    episodes, steps = np.divmod(np.arange(rows), EPISODE_STEPS)
    table = pa.table(
        {
            "episode": episodes,
            **{f"observation.{name}": rng.standard_normal(rows, np.float32) for name in "abcd"},
            "action": pa.array(["left", "right"]).take(rng.integers(2, size=rows)),
            "reward": rng.normal(size=rows).round(2),
            "terminated": steps == EPISODE_STEPS - 1,
        }
    )
    figures = []
    with tempfile.TemporaryDirectory() as scratch:
        for suffix, write in WRITERS.items():
            path = Path(scratch, f"log.{suffix}")
            write(table, path)
            name, seconds = f"Read {rows:,} rows of {path.name}", timed(partial(read, path))
            figures.append(Figure(name, seconds, "s", limit=60, higher_is_better=False))
    return figures
