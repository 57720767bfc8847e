"""A sweep's runs: what a worker is asked, what it answers, and what became of each."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from dqn_core.records import Record
from pipeline.evaluation import Evaluation
from serving.contract import Conditions
from trainer.settings.config import Changes

Status = Literal["waiting", "finished", "stopped", "failed"]


class Milestone(Record):
    """The recent score in training, at a step."""

    step: int
    score: float


class Assignment(Record):
    """All that a worker needs to train one run and evaluate it."""

    directory: str
    """Where the sweep was started, which may hold a torso's file."""
    home: str
    run_id: str
    settings: dict[str, Any]
    actors: int | None
    out: str
    episodes: int
    evaluation_seed: int
    conditions: Conditions
    parcels: list[str]
    """The simulator's code, as `envs.pack` sends it."""
    memory_bytes: int
    bars: tuple[Milestone, ...] = ()
    """Training stops at the first of these that it falls short of."""


class WorkerReply(Record):
    error: str = ""
    stopped_at: Milestone | None = None
    warnings: tuple[str, ...] = ()


@dataclass(eq=False)
class SweepRun:
    """One trial's settings, on one environment, with one seed."""

    trial: int
    settings: Changes
    """Those that vary."""
    env: str
    seed: int
    status: Status = "waiting"
    detail: str = ""
    """Why it failed or was stopped."""
    run_id: str | None = None
    model_dir: Path | None = None
    evaluation: Evaluation | None = None
    stopped_at: Milestone | None = None

    @property
    def score(self) -> float | None:
        return self.evaluation.mean if self.evaluation else None

    def stop(self, at: Milestone) -> None:
        self.status, self.stopped_at = "stopped", at
        self.detail = f"Its score of {at.score:,.4g} at step {at.step:,} was below the median."

    def fail(self, reason: object) -> None:
        self.status, self.detail = "failed", " ".join(str(reason).split())

    def __str__(self) -> str:
        outcome = self.detail if self.score is None else f"It scores {self.score:,.2f}."
        return (
            f"Trial {self.trial} ({spelt(self.settings)}) on {self.env}, seed {self.seed}, "
            f"{self.status}. {outcome}"
        )


def spelt(settings: Changes) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items()) or "as given"


def setbacks(runs: list[SweepRun]) -> list[str]:
    """Sentences on the runs that did not finish."""
    sentences = [str(run) for run in runs if run.status == "failed"]
    if stopped := sum(run.status == "stopped" for run in runs):
        sentences.append(f"Trials stopped early for a score below the median: {stopped:,}.")
    return sentences


def merits(runs: list[SweepRun]) -> dict[int, float]:
    """Each trial's mean over its finished runs, from 0 for the sweep's worst run to 1 for its best.

    Scores are scaled within each environment, so that every environment weighs the same.
    """
    scored = [(run, run.score) for run in runs if run.score is not None]
    shares: dict[int, list[float]] = {}
    for env in dict.fromkeys(run.env for run, _ in scored):
        scores = [(run.trial, score) for run, score in scored if run.env == env]
        low, high = min(score for _, score in scores), max(score for _, score in scores)
        for trial, score in scores:
            shares.setdefault(trial, []).append((score - low) / (high - low or 1))
    return {trial: fmean(values) for trial, values in shares.items()}
