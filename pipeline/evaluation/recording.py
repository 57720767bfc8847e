"""An evaluation's steps, as logs to learn from.

A file's name follows from the series and the numbers of its episodes, and it is written whole. So
a retry, a resumed job and a longer one can only replace a file, and no episode is there twice.
"""

import io
from collections import Counter
from collections.abc import Iterable
from typing import Any

from dqn_core.errors import Damaged
from pipeline.evaluation.episodes import Clip, PlayedEpisode
from pipeline.evaluation.plan import EPISODES_PER_LOG, Series
from pipeline.evaluation.storage import Location
from serving.recording import RecordedStep, RecordingHeader, RecordingWriter, read_steps


class EpisodeLogs:
    """Takes the steps of these episodes, and writes each file when its last episode ends."""

    def __init__(self, folder: Location, series: Series, numbers: Iterable[int]) -> None:
        self._folder = folder
        self._series = series
        self._key = series.key
        self._header = RecordingHeader(
            interface=series.manifest.interface,
            model=series.manifest.id,
            conditions=series.conditions,
        )
        self._sizes = Counter(number // EPISODES_PER_LOG for number in numbers)
        self._writers: dict[int, RecordingWriter] = {}
        self._ended: dict[int, list[tuple[PlayedEpisode, Clip]]] = {}

    def add(self, number: int, *step: Any) -> None:
        """`step` is the fields of a `RecordedStep` that follow its episode."""
        log = number // EPISODES_PER_LOG
        if log not in self._writers:
            self._writers[log], self._ended[log] = RecordingWriter(self._header), []
        self._writers[log].add(RecordedStep._make((f"{self._key}-{number}", *step, None)))

    def end(self, ended: Iterable[tuple[PlayedEpisode, Clip]]) -> list[tuple[PlayedEpisode, Clip]]:
        """The episodes that are now on file. Only those may be stored as played."""
        on_file = []
        for episode, clip in ended:
            log = episode.episode // EPISODES_PER_LOG
            self._ended[log].append((episode, clip))
            if len(self._ended[log]) == self._sizes[log]:
                (self._folder / _name(self._key, log)).write(self._writers.pop(log).finish())
                on_file += self._ended.pop(log)
        return on_file


def to_record(folder: Location, series: Series, count: int, unplayed: Iterable[int]) -> list[int]:
    """The episodes to play, so that the first `count` are all stored and all on file."""
    key, names = series.key, set(folder.names())
    needed = {number // EPISODES_PER_LOG for number in unplayed}
    numbers: list[int] = []
    for log, first in enumerate(range(0, count, EPISODES_PER_LOG)):
        wanted = min(count - first, EPISODES_PER_LOG)
        held = _episodes_in(folder / _name(key, log)) if _name(key, log) in names else 0
        if held < wanted or log in needed:
            numbers += range(first, first + max(held, wanted))
    return numbers


def all_written(folder: Location, series: Series, numbers: Iterable[int]) -> bool:
    key = series.key
    return {_name(key, number // EPISODES_PER_LOG) for number in numbers} <= set(folder.names())


def _name(key: str, log: int) -> str:
    return f"{key}-{log * EPISODES_PER_LOG:07}.parquet"


def _episodes_in(file: Location) -> int:
    try:
        batches = read_steps(io.BytesIO(file.read()), str(file))
        return sum(int((steps["terminated"] | steps["truncated"]).sum()) for steps in batches)
    except Damaged:
        return 0
