"""A finished evaluation: its folder, written and read back."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from dqn_core.errors import BadInput, Damaged, explain
from dqn_core.progress import log
from dqn_core.records import Record, Stored
from pipeline.evaluation import statistics
from pipeline.evaluation.episodes import Clip, EpisodeStore, PlayedEpisode
from pipeline.evaluation.plan import Series
from pipeline.evaluation.statistics import Estimate, estimate
from pipeline.evaluation.storage import Location, checksum
from serving.contract import CURVE_FILE, Conditions, Manifest

EPISODES, SUMMARY, DETAILS = "episodes.jsonl", "summary.json", "details.json"
REPORT, TABLE = "report.html", "report.csv"


class Summary(Series, Stored):
    """summary.json. It is written last, so a folder that has it is complete."""

    episodes: int = Field(ge=1)
    mean: float
    ci95: tuple[float, float] | None
    no_interval: str | None
    """Why there is no interval."""
    median: Estimate
    interquartile_mean: Estimate
    min: float
    max: float
    truncated: int
    steps: int
    seconds: float
    """The length of the call that wrote this, which played `new_episodes` of the episodes."""
    new_episodes: int
    episodes_checksum: str | None = None
    """That of episodes.jsonl. Format 1 has none."""

    @classmethod
    def read(cls, folder: Location) -> Self:
        return cls.parse((folder / SUMMARY).read(), str(folder / SUMMARY))

    @property
    def series(self) -> Series:
        return Series(**{name: getattr(self, name) for name in Series.model_fields})

    @property
    def what_if(self) -> dict[str, Any]:
        """The constructor's arguments that are not the model's own. None is for one left out."""
        own, used = self.manifest.conditions.env_args, self.conditions.env_args
        return {key: used.get(key) for key in own | used if own.get(key) != used.get(key)}


class CurvePoint(Record):
    model_config = ConfigDict(extra="ignore", allow_inf_nan=True)

    step: int
    score: float | None = None
    evaluation: float | None = None
    mean_max_q: float | None = None
    loss: float | None = None


class Details(Stored):
    """details.json: what a report needs besides, so that it does not need the model."""

    curve: list[CurvePoint] = Field(default_factory=list)
    best: Clip | None = None
    worst: Clip | None = None
    series: Series | None = None
    """A second copy, from which a lost summary is made again. Format 1 has none."""

    @classmethod
    def read(cls, folder: Location) -> Self:
        return cls.parse((folder / DETAILS).read(), str(folder / DETAILS))


@dataclass(frozen=True, repr=False)
class Evaluation:
    """One player's episodes. `games` lists them in the order of their numbers."""

    folder: Location
    summary: Summary
    games: Sequence[PlayedEpisode]
    details: Details

    @classmethod
    def read(cls, out: Path | str, beam_args: Sequence[str] = ()) -> Self:
        folder = Location.of(out, beam_args)
        for needed in (EPISODES, SUMMARY, DETAILS):
            if not (folder / needed).exists():
                raise BadInput(f"{folder} is not a finished evaluation: it has no {needed}.")
        try:
            summary = Summary.read(folder)
            return cls(folder, summary, read_episodes(folder, summary), Details.read(folder))
        except Damaged as error:
            way_out = "The command that wrote it writes it again."
            raise Damaged(f"{str(error).rstrip('.')}. {way_out}") from None

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([episode.score for episode in self.games])

    @property
    def episodes(self) -> int:
        return self.summary.episodes

    @property
    def mean(self) -> float:
        return self.summary.mean

    @property
    def ci95(self) -> tuple[float, float] | None:
        return self.summary.ci95

    @property
    def steps(self) -> int:
        return self.summary.steps

    @property
    def seconds(self) -> float:
        return self.summary.seconds

    @property
    def conditions(self) -> Conditions:
        return self.summary.conditions

    @property
    def manifest(self) -> Manifest:
        return self.summary.manifest

    @property
    def out(self) -> Path | str:
        return self.folder.place

    def __repr__(self) -> str:
        return f"<Evaluation of {self.episodes} episodes, mean {self.mean:g}, in {self.folder}>"


def read_episodes(folder: Location, summary: Summary | None) -> list[PlayedEpisode]:
    """episodes.jsonl, checked against the summary if there is one."""
    text, what = (folder / EPISODES).read(), f"{folder / EPISODES} is damaged"
    if summary and summary.episodes_checksum not in (None, checksum(text)):
        raise Damaged(f"{what}: its checksum does not fit.")
    try:
        episodes = list(map(TypeAdapter(PlayedEpisode).validate_json, text.splitlines()))
    except ValidationError as error:
        raise Damaged(f"{what}: {explain(error)}") from None
    count = summary.episodes if summary else max(len(episodes), 1)
    if [one.episode for one in episodes] != list(range(count)):
        raise Damaged(f"{what}: it does not hold its {count} episodes.")
    if summary and not np.isclose(np.mean([one.score for one in episodes]), summary.mean):
        raise Damaged(f"{what}: it does not agree with {SUMMARY}.")
    return episodes


def gather(
    series: Series,
    store: EpisodeStore,
    folder: Location,
    curve: list[CurvePoint],
    *,
    new_episodes: int,
    seconds: float,
) -> Evaluation:
    """Sum up a complete store, and write the evaluation's files."""
    episodes = sorted(store.episodes.values())
    lines = "".join(json.dumps(one._asdict()) + "\n" for one in episodes).encode()
    scores = np.array([one.score for one in episodes])
    no_interval = _why_no_interval(series, episodes)
    mean, median, interquartile_mean = (
        estimate(statistic, [scores], interval=no_interval is None)
        for statistic in (statistics.mean, statistics.median, statistics.interquartile_mean)
    )
    summary = Summary(
        **dict(series),
        episodes=len(episodes),
        mean=mean.value,
        ci95=mean.ci95,
        no_interval=no_interval,
        median=median,
        interquartile_mean=interquartile_mean,
        min=scores.min(),
        max=scores.max(),
        truncated=sum(one.truncated for one in episodes),
        steps=sum(one.steps for one in episodes),
        seconds=seconds,
        new_episodes=new_episodes,
        episodes_checksum=checksum(lines),
    )
    best, worst = store.extremes()
    details = Details(curve=curve, best=best, worst=worst, series=series)
    if _holds_other_episodes(folder, lines):
        for stale in (SUMMARY, REPORT, TABLE):
            (folder / stale).remove()
    (folder / EPISODES).write(lines)
    (folder / DETAILS).write(details.dump())
    (folder / SUMMARY).write(summary.dump(indent=2))
    return Evaluation(folder, summary, episodes, details)


def _holds_other_episodes(folder: Location, lines: bytes) -> bool:
    """Whether an earlier call's summary and page are out of date. Two files can tell."""
    with suppress(Damaged, OSError):
        if (folder / SUMMARY).exists() and (known := Summary.read(folder).episodes_checksum):
            return known != checksum(lines)
    return (folder / EPISODES).exists() and (folder / EPISODES).read() != lines


def read_curve(series: Series, beam_args: Sequence[str]) -> list[CurvePoint]:
    """The learning curve that came with the model, if any."""
    if not series.model or not (file := Location.of(series.model, beam_args) / CURVE_FILE).exists():
        return []
    try:
        return [CurvePoint.model_validate_json(line) for line in file.read().splitlines()]
    except ValidationError as error:
        cause = explain(error)
    except OSError as error:
        cause = str(error.strerror)
    log.warning("%s cannot be read, so the report will lack it: %s", file, cause)
    return []


def _why_no_interval(series: Series, episodes: Sequence[PlayedEpisode]) -> str | None:
    conditions = series.conditions
    if len(episodes) == 1:
        return "One episode says nothing about the spread."
    if series.is_random or conditions.epsilon or conditions.sticky_actions:
        return None
    if series.manifest.interface.atari and series.model:
        starts = max(conditions.noop_max, 1)
        repeated = "one episode" if starts == 1 else f"at most {starts} different episodes"
        return f"With no sticky actions and no random actions, these are {repeated} repeated."
    if len({(one.score, one.predicted_value, one.action_counts) for one in episodes}) == 1:
        return "Every episode went the same way, so nothing here was left to chance."
    return None
