"""A run's measurements: `metrics.jsonl`, TensorBoard, and the curve that an export carries."""

import json
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from dqn_core.files import staged
from trainer.dqn.loop import Loop, epsilon
from trainer.runs.folder import Run

PERIOD = 1000  # agent steps
RECENT_GAMES = 20
CURVE_POINTS = 400
CURVE_KEYS = ("score", "mean_max_q", "loss")
CHARTED = (*CURVE_KEYS, "epsilon", "steps_per_second", "episodes")

Row = dict[str, Any]


class Metrics:
    def __init__(self, run: Run, loop: Loop, source: Run) -> None:
        """Start from the rows of `source`, this run or its parent, up to the loop's step."""
        self._run, self._loop = run, loop
        self._step, self._time = loop.counters.step, time.monotonic()
        self._seconds = 0.0
        self._recent: deque[float] = deque(maxlen=RECENT_GAMES)
        with staged(run.metrics) as draft, draft.open("w") as file:
            for row in _rows(source.metrics, self._step):
                file.write(json.dumps(row) + "\n")
                self._recent.extend(row["scores"])
                self._seconds = row["seconds"]
        run.tensorboard.mkdir(exist_ok=True)
        self._events = run.tensorboard / f"events.out.tfevents.{time.time_ns()}.dqn"
        # START tells TensorBoard to forget the steps that a killed attempt had logged.
        start = Event(step=self._step + 1, session_log=SessionLog(status=SessionLog.START))
        self._chart(Event(file_version="brain.Event:2"), start)

    @property
    def due(self) -> bool:
        return self._loop.counters.step // PERIOD > self._step // PERIOD

    @property
    def recent_score(self) -> float | None:
        return fmean(self._recent) if self._recent else None

    def write(self) -> None:
        """Add a row for the steps since the last one."""
        loop, step, now = self._loop, self._loop.counters.step, time.monotonic()
        if step == self._step:
            return
        self._recent.extend(loop.scores)
        self._seconds += now - self._time
        row = loop.counters.model_dump(exclude={"learn_from"}) | {
            "seconds": round(self._seconds, 3),
            "steps_per_second": round((step - self._step) / (now - self._time), 1),
            "epsilon": float(epsilon(loop.settings, step)),
            "loss": fmean(loop.losses) if loop.losses else None,
            "mean_max_q": loop.mean_max_q(),
            "score": self.recent_score,
            "scores": loop.scores,
        }
        row = {key: value for key, value in row.items() if value is not None}
        with self._run.metrics.open("a") as file:
            file.write(json.dumps(row) + "\n")
        event = Event(step=step)
        for key in row.keys() & CHARTED:
            event.summary.value.add(tag=key, simple_value=row[key])
        self._chart(event)
        loop.scores, loop.losses = [], []
        self._step, self._time = step, now

    def _chart(self, *events: Event) -> None:
        with self._events.open("ab") as file:
            for event in events:
                event.wall_time = time.time()
                RecordWriter(file).write(event.SerializeToString())


def curve(run: Run, last_step: int) -> list[Row]:
    """The learning curve, averaged down to at most `CURVE_POINTS` rows."""
    points = []
    rows = _rows(run.metrics, last_step)
    for _, group in groupby(rows, lambda row: (row["step"] - 1) * CURVE_POINTS // last_step):
        members = list(group)
        point = {"step": members[-1]["step"]}
        for key in CURVE_KEYS:
            if values := [row[key] for row in members if key in row]:
                point[key] = float(f"{fmean(values):.5g}")
        points.append(point)
    return points


def _rows(path: Path, last_step: int) -> Iterator[Row]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            try:
                row = json.loads(line)
            except ValueError:  # torn by a kill or a full disk
                continue
            if row["step"] <= last_step:
                yield row
