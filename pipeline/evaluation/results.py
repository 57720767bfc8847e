"""A finished evaluation: its folder, written and read back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from dqn_core.errors import BadInput, explain
from dqn_core.progress import log
from dqn_core.records import Record, Stored
from pipeline.evaluation import statistics
from pipeline.evaluation.games import Clip, Game, Ledger
from pipeline.evaluation.plan import Series
from pipeline.evaluation.statistics import Estimate, estimate
from pipeline.evaluation.storage import Location
from serving.contract import CURVE_FILE, Conditions, Manifest

EPISODES, SUMMARY, DETAILS = "episodes.jsonl", "summary.json", "details.json"
REPORT, TABLE = "report.html", "report.csv"


class Summary(Stored):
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
    """The length of the call that wrote this, which played `new_episodes` of the games."""
    new_episodes: int
    seed: int
    conditions: Conditions
    model: str | None
    rule: str | None = None
    """A rule's `module:function`. With neither a model nor a rule, it is random play."""
    manifest: Manifest


class CurvePoint(Record):
    model_config = ConfigDict(extra="ignore", allow_inf_nan=True)

    step: int
    score: float | None = None
    mean_max_q: float | None = None
    loss: float | None = None


class Details(Stored):
    """details.json: what a report needs besides, so that it needs neither the model nor games/."""

    curve: list[CurvePoint] = Field(default_factory=list)
    best: Clip | None = None
    worst: Clip | None = None


@dataclass(frozen=True, repr=False)
class Evaluation:
    """One model's games, in the order of their numbers."""

    folder: Location
    summary: Summary
    games: Sequence[Game]
    details: Details

    @classmethod
    def read(cls, out: Path | str, beam_args: Sequence[str] = ()) -> Self:
        folder = Location.of(out, beam_args)
        for needed in (EPISODES, SUMMARY, DETAILS):
            if not (folder / needed).exists():
                raise BadInput(f"{folder} is not a finished evaluation: it has no {needed}.")
        what = f"The evaluation in {folder}"
        summary = Summary.parse((folder / SUMMARY).read(), what)
        details = Details.parse((folder / DETAILS).read(), what)
        try:
            lines = (folder / EPISODES).read().splitlines()
            games = list(map(TypeAdapter(Game).validate_json, lines))
        except ValidationError as error:
            raise BadInput(f"{what} is damaged: {EPISODES}: {explain(error)}") from None
        if [game.episode for game in games] != list(range(summary.episodes)):
            raise BadInput(
                f"{what} is damaged: {EPISODES} does not hold its {summary.episodes} games."
            )
        evaluation = cls(folder, summary, games, details)
        if not np.isclose(evaluation.scores.mean(), summary.mean):
            raise BadInput(f"{what} is damaged: {EPISODES} and {SUMMARY} disagree.")
        return evaluation

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([game.score for game in self.games])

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
        return f"<Evaluation of {self.episodes} games, mean {self.mean:g}, in {self.folder}>"


def gather(
    series: Series,
    ledger: Ledger,
    folder: Location,
    curve: list[CurvePoint],
    *,
    new_episodes: int,
    seconds: float,
) -> Evaluation:
    """Sum up a complete ledger, and write the evaluation's files."""
    games = sorted(ledger.games.values())
    scores = np.array([game.score for game in games])
    no_interval = _why_no_interval(series, games)
    mean, median, interquartile_mean = (
        estimate(statistic, [scores], interval=no_interval is None)
        for statistic in (statistics.mean, statistics.median, statistics.interquartile_mean)
    )
    summary = Summary(
        episodes=len(games),
        mean=mean.value,
        ci95=mean.ci95,
        no_interval=no_interval,
        median=median,
        interquartile_mean=interquartile_mean,
        min=scores.min(),
        max=scores.max(),
        truncated=sum(game.truncated for game in games),
        steps=sum(game.steps for game in games),
        seconds=seconds,
        new_episodes=new_episodes,
        seed=series.seed,
        conditions=series.conditions,
        model=series.model,
        rule=series.rule,
        manifest=series.manifest,
    )
    details = Details(
        curve=curve, best=ledger.clip(int(scores.argmax())), worst=ledger.clip(int(scores.argmin()))
    )
    lines = "".join(json.dumps(game._asdict()) + "\n" for game in games)
    # An earlier call's summary and page must never sit beside other games.
    if (folder / EPISODES).exists() and (folder / EPISODES).read() != lines.encode():
        for stale in (SUMMARY, REPORT, TABLE):
            (folder / stale).remove()
    (folder / EPISODES).write(lines)
    (folder / DETAILS).write(details.dump())
    (folder / SUMMARY).write(summary.dump(indent=2))
    return Evaluation(folder, summary, games, details)


def read_curve(series: Series, beam_args: Sequence[str]) -> list[CurvePoint]:
    """The learning curve that came with the model, if any."""
    if not series.model or not (file := Location.of(series.model, beam_args) / CURVE_FILE).exists():
        return []
    try:
        return [CurvePoint.model_validate_json(line) for line in file.read().splitlines()]
    except ValidationError as error:
        log.warning("%s is damaged, so the report will lack it: %s", file, explain(error))
        return []


def _why_no_interval(series: Series, games: Sequence[Game]) -> str | None:
    conditions = series.conditions
    if len(games) == 1:
        return "One game says nothing about the spread."
    if not (series.model or series.rule) or conditions.epsilon or conditions.sticky_actions:
        return None
    if series.manifest.interface.atari:
        starts = max(conditions.noop_max, 1)
        repeated = "one game" if starts == 1 else f"at most {starts} different games"
        return f"With no sticky actions and no random actions, these are {repeated} repeated."
    if len({(game.score, game.predicted_value, game.action_counts) for game in games}) == 1:
        return "Every game went the same way, so nothing here was left to chance."
    return None
