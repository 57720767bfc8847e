"""Published Atari scores, and how the episodes behind them differ from an evaluation's."""

import csv
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from pipeline.evaluation import Evaluation
from pipeline.evaluation.statistics import Estimate
from serving.contract import NAMED_CONDITIONS, TODAY, Conditions, Interface

CREDIT = (
    "Random and human scores are the usual normalisers, as tabulated in DeepMind's DQN Zoo. "
    "The others are from Mnih et al. 2013, Mnih et al. 2015 and Hessel et al. 2018, "
    "as tabulated in rldb."
)
_NO_OP_STARTS = {"sticky_actions": 0, "noop_max": 30, "max_frames": 108_000}
_2013, _2015 = (NAMED_CONDITIONS[name].model_dump() for name in ("nips2013", "nature2015"))
# A column's name for people, its agent steps of training, and its conditions as far as known.
_SOURCES: dict[str, tuple[str, int | None, dict[str, Any]]] = {
    "random": ("Random play", 0, _NO_OP_STARTS),
    "human": ("Human", 0, _NO_OP_STARTS),
    "sarsa_2013": ("Sarsa, 2013 paper", None, {"sticky_actions": 0}),
    "dqn_2013": ("DQN, 2013 paper", 10_000_000, _2013),
    "linear_2015": ("Linear learner, 2015 paper", None, {"sticky_actions": 0}),
    "dqn_2015": ("DQN, 2015 paper", 50_000_000, _2015),
    "rainbow": ("Rainbow, 2018 paper", 50_000_000, _NO_OP_STARTS),
}


class Published(NamedTuple):
    name: str
    score: float
    training_steps: int | None  # None where it is not known
    differences: dict[str, Any]  # its conditions, where they are not ours


def reference_scores(interface: Interface, conditions: Conditions = TODAY) -> dict[str, float]:
    """By column of the table. Empty for a game that is not in it, or in another mode."""
    as_published = interface.atari and not conditions.env_args.keys() - {"obs_type"}
    return _table().get(interface.env, {}) if as_published else {}


def human_normalised(evaluation: Evaluation, score: float) -> float | None:
    """0 is random play and 1 is the human."""
    if not (known := reference_scores(evaluation.manifest.interface, evaluation.conditions)):
        return None
    return (score - known["random"]) / (known["human"] - known["random"])


def normalised_mean(evaluation: Evaluation) -> Estimate | None:
    if (value := human_normalised(evaluation, evaluation.mean)) is None:
        return None
    ends = evaluation.ci95 and [human_normalised(evaluation, end) for end in evaluation.ci95]
    return Estimate(value=value, ci95=ends)


def published(interface: Interface, conditions: Conditions) -> list[Published]:
    ours, rows = conditions.model_dump(), []
    for column, score in reference_scores(interface, conditions).items():
        name, steps, theirs = _SOURCES[column]
        differences = {key: value for key, value in theirs.items() if value != ours[key]}
        rows.append(Published(name, score, steps, differences))
    return rows


@cache
def _table() -> dict[str, dict[str, float]]:
    text = (files(__package__) / "atari_reference_scores.csv").read_text("utf-8")
    rows = csv.DictReader(line for line in text.splitlines() if not line.startswith("#"))
    return {row["game"]: {key: float(row[key]) for key in _SOURCES if row[key]} for row in rows}
