"""The best trial: how it is chosen, what it scores, and its settings file."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import tomli_w

from dqn_core.records import FORMAT_VERSION, nest
from pipeline.evaluation import statistics
from pipeline.evaluation.statistics import Estimate
from pipeline.sweep.plan import values_of
from pipeline.sweep.runs import SweepRun, merits, spelt
from trainer.settings import config
from trainer.settings.config import Changes
from trainer.settings.schema import Settings


@dataclass(frozen=True)
class Winner:
    trial: int
    settings: Changes
    """Those that vary."""
    scores: dict[str, Estimate]
    """The mean over training seeds, for each environment."""
    confirmed: bool
    """Whether the scores come from fresh seeds, and not from the runs that chose it."""

    def sentences(self) -> list[str]:
        sentences = [f"The winner is trial {self.trial}: {spelt(self.settings)}."]
        source = "fresh seeds" if self.confirmed else "the sweep's own seeds"
        for env, score in self.scores.items():
            interval = (
                " (95% interval {:,.2f} to {:,.2f})".format(*score.ci95) if score.ci95 else ""
            )
            sentences.append(f"On {env} it scores {score.value:,.2f}{interval}, with {source}.")
        return sentences


def ranking(runs: list[SweepRun]) -> list[int]:
    """The trials, best first. One that failed on some seed ranks below all that did not."""
    finished = Counter(run.trial for run in runs if run.status == "finished")
    merit = merits(runs)
    trials = sorted({run.trial for run in runs})
    return sorted(trials, key=lambda trial: (-finished[trial], -merit.get(trial, 0)))


def scores_by_environment(runs: list[SweepRun]) -> dict[str, Estimate]:
    scores: dict[str, list[float]] = {}
    for run in runs:
        if run.score is not None:
            scores.setdefault(run.env, []).append(run.score)
    return {env: statistics.estimate(statistics.mean, [np.array(scores[env])]) for env in scores}


def settings_file(settings: Settings, varied: Changes) -> str:
    """Only what departs from the preset, so that the file also suits another `--env`."""
    values = values_of(settings)
    kept = {key: values[key] for key in ("env", "preset", "revision")}
    for _ in range(2):  # naming one setting can move another's default
        implied = values_of(config.resolve(kept))
        kept |= {k: value for k, value in values.items() if k in varied or value != implied.get(k)}
    return tomli_w.dumps({"format_version": FORMAT_VERSION} | nest(kept))
