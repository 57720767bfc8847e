"""Names and phrases that the pages and the commands share."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from pipeline.evaluation import Evaluation
from pipeline.report.pages import number
from serving.contract import NAMED_CONDITIONS, Conditions, Interface


def game_name(interface: Interface) -> str:
    if interface.atari:
        return interface.env.replace("_", " ").title()
    return interface.env.rpartition(":")[2]


def model_name(evaluation: Evaluation) -> str:
    """Its folder's name; a run's `model` and a registry's `3` are named by the folder above."""
    if evaluation.summary.model is None:
        return evaluation.summary.rule or "random play"
    path = PurePosixPath(evaluation.summary.model)
    if path.name == "model":
        return path.parent.name or path.name
    return f"{path.parent.name}/{path.name}" if path.name.isdigit() else path.name


def condition_phrases(values: Mapping[str, Any]) -> list[str]:
    wordings = {
        "epsilon": ("greedy actions", "epsilon {:g}"),
        "sticky_actions": ("no sticky actions", "sticky actions at {:g}"),
        "noop_max": ("no idle start", "up to {} no-ops"),
        "max_frames": ("", "at most {:,} frames"),
    }
    return [
        some.format(values[key]) if values[key] else none
        for key, (none, some) in wordings.items()
        if key in values
    ]


def conditions_text(evaluation: Evaluation) -> str:
    values = evaluation.conditions.model_dump()
    if not evaluation.manifest.interface.atari:
        del values["sticky_actions"], values["noop_max"]
    if not (evaluation.summary.model or evaluation.summary.rule):
        del values["epsilon"]
    name = _name_of(evaluation.conditions, evaluation.manifest.interface)
    return ", ".join(condition_phrases(values)) + (f" (\u201c{name}\u201d)" if name else "")


def score_text(evaluation: Evaluation) -> str:
    """The result in one line, for a terminal."""
    games = f"{evaluation.episodes:,} game{'s' * (evaluation.episodes != 1)}"
    text = f"mean {number(evaluation.mean)} over {games}"
    if evaluation.ci95:
        text += " (95% interval {} to {})".format(*map(number, evaluation.ci95))
    if evaluation.summary.truncated:
        text += f", {evaluation.summary.truncated:,} cut off"
    return text.replace("\N{MINUS SIGN}", "-")


def _name_of(conditions: Conditions, interface: Interface) -> str | None:
    matches = (
        name for name, named in NAMED_CONDITIONS.items() if named.on(interface) == conditions
    )
    return next(matches, None)
