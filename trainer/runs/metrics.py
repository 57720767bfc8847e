"""A run's measurements: `metrics.jsonl`, TensorBoard, and the curve that an export carries."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from dqn_core.files import file_checksum, remove, retried, staged
from dqn_core.records import CHECKSUM, digest
from trainer.experience.source import Episode
from trainer.runs.folder import Run

PERIOD = 1000  # agent steps
RECENT_EPISODES = 20
CURVE_POINTS = 400
CURVE_KEYS = ("score", "evaluation", "mean_max_q", "loss")
CHARTED = (*CURVE_KEYS, "epsilon", "steps_per_second", "episodes")
# All that a row of format 1 can have. It has no checksum, so a key of any other name is damage.
FORMAT_1_KEYS = {
    *CHARTED,
    "step",
    "updates",
    "target_copies",
    "random_actions",
    "seconds",
    "scores",
}

Row = dict[str, Any]
Callback = Callable[[Row], object]


class Metrics:
    def __init__(self, run: Run, step: int, source: Run) -> None:
        """Start from the rows of `source`, this run or its parent, up to this step."""
        self._run, self._step = run, step
        self._recent: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._scores: list[float] = []
        self._losses: list[float] = []
        self._seconds = self.evaluation_seconds = 0.0
        for row in rewrite(run, source, step):
            self._recent.extend(row["scores"])
            self._seconds = row["seconds"]
            self.evaluation_seconds = row.get("evaluation_seconds", 0.0)
        self._time = time.monotonic()

    def due(self, step: int) -> bool:
        return step // PERIOD > self._step // PERIOD

    @property
    def recent_score(self) -> float | None:
        return fmean(self._recent) if self._recent else None

    def add(self, episodes: Iterable[Episode], losses: Iterable[float]) -> None:
        self._scores += [episode.score for episode in episodes]
        self._losses += losses

    def write(self, step: int, values: Mapping[str, Any]) -> Row | None:
        """Add a row for the steps since the last one, if there are any, with these `values`."""
        if step == self._step:
            return None
        now = time.monotonic()
        self._recent.extend(self._scores)
        self._seconds += now - self._time
        row = {
            **values,
            "seconds": round(self._seconds, 3),
            "evaluation_seconds": round(self.evaluation_seconds, 3) or None,
            "steps_per_second": round((step - self._step) / (now - self._time), 1),
            "loss": fmean(self._losses) if self._losses else None,
            "score": self.recent_score,
            "scores": self._scores,
        }
        row = {key: value for key, value in row.items() if value is not None}
        with self._run.metrics.open("a") as file:
            file.write(_line(row))
        _chart(max(self._run.tensorboard.iterdir()), [row])
        self._scores, self._losses = [], []
        self._step, self._time = step, now
        return row


def rewrite(run: Run, source: Run, last_step: int) -> list[Row]:
    """Write the run's files anew, from the whole rows of `source` up to this step."""
    rows = read_rows(source, last_step)
    with staged(run.metrics) as draft:
        draft.write_text("".join(map(_line, rows)))
    remove(run.tensorboard)
    run.tensorboard.mkdir()
    _chart(run.tensorboard / f"events.out.tfevents.{time.time_ns()}.dqn", rows)
    return rows


def checksums(run: Run) -> dict[str, str]:
    files = [path for path in (run.metrics, *run.tensorboard.glob("*")) if path.is_file()]
    return {str(path.relative_to(run.dir)): file_checksum(path) for path in files}


def read_rows(run: Run, last_step: int) -> list[Row]:
    """The rows that are whole. A kill or a full disk may have torn one."""
    try:
        lines = retried(run.metrics.read_bytes).splitlines()
    except FileNotFoundError:
        return []
    return [row for row in _whole(lines) if row["step"] <= last_step]


def curve(run: Run, last_step: int) -> list[Row]:
    """The learning curve, averaged down to at most `CURVE_POINTS` rows."""
    points = []
    rows = read_rows(run, last_step)
    for _, group in groupby(rows, lambda row: (row["step"] - 1) * CURVE_POINTS // last_step):
        members = list(group)
        point = {"step": members[-1]["step"]}
        for key in CURVE_KEYS:
            if values := [row[key] for row in members if key in row]:
                point[key] = float(f"{fmean(values):.5g}")
        points.append(point)
    return points


def _line(row: Row) -> str:
    return json.dumps(row | {CHECKSUM: digest(row)}) + "\n"


def _whole(lines: Iterable[bytes]) -> Iterator[Row]:
    for line in lines:
        with suppress(ValueError, AttributeError, TypeError):
            row = json.loads(line)
            if CHECKSUM in row:
                whole = row.pop(CHECKSUM) == digest(row)
            else:
                whole = {"step", "seconds", "scores"} <= row.keys() <= FORMAT_1_KEYS
            if whole:
                yield row


def _chart(path: Path, rows: Iterable[Row]) -> None:
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.summary.writer.record_writer import RecordWriter

    events = []
    if not path.exists():
        # START tells a TensorBoard that is open to forget the file that this one replaces.
        start = Event(step=0, session_log=SessionLog(status=SessionLog.START))
        events = [Event(file_version="brain.Event:2"), start]
    for row in rows:
        events.append(Event(step=row["step"]))
        for key in row.keys() & CHARTED:
            events[-1].summary.value.add(tag=key, simple_value=row[key])
    with path.open("ab") as file:
        for event in events:
            event.wall_time = time.time()
            RecordWriter(file).write(event.SerializeToString())
