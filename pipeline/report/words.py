"""Names and phrases that the pages and the commands share."""

import json
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from pipeline.evaluation import Evaluation
from pipeline.report.pages import number
from serving.contract import NAMED_CONDITIONS, Conditions, Interface

if TYPE_CHECKING:
    from pipeline.report.random_play import RandomPlay


def environment_name(interface: Interface) -> str:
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


def arguments_text(arguments: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items()
    )


def what_if_text(evaluation: Evaluation) -> str:
    """Empty unless the environment had other arguments than the model's own."""
    if not (changed := evaluation.summary.what_if):
        return ""
    used, own = (
        arguments_text(
            {key: conditions.env_args[key] for key in changed if key in conditions.env_args}
        )
        or "the environment's defaults"
        for conditions in (evaluation.conditions, evaluation.manifest.conditions)
    )
    trained = f", where the model was trained with {own}" if evaluation.summary.model else ""
    return f"What-if: played with {used}{trained}."


def condition_phrases(values: Mapping[str, Any], unit: str = "frames") -> list[str]:
    wordings = {
        "epsilon": ("greedy actions", "epsilon {:g}"),
        "sticky_actions": ("no sticky actions", "sticky actions at {:g}"),
        "noop_max": ("no idle start", "up to {} no-ops"),
        "max_frames": ("", "at most {:,} " + unit),
    }
    return [
        some.format(values[key]) if values[key] else none
        for key, (none, some) in wordings.items()
        if key in values
    ]


def conditions_text(evaluation: Evaluation) -> str:
    conditions = evaluation.conditions
    values = conditions.model_dump()
    if evaluation.summary.is_random:
        del values["epsilon"]
    if evaluation.manifest.interface.atari:
        name = _name_of(conditions)
        text = ", ".join(condition_phrases(values)) + (f" (\u201c{name}\u201d)" if name else "")
    else:
        del values["sticky_actions"], values["noop_max"]
        text = ", ".join(condition_phrases(values, "steps"))
    return text + (f", with {arguments_text(conditions.env_args)}" if conditions.env_args else "")


def cut_off(evaluation: Evaluation) -> int:
    """How many episodes `max_frames` ended. An environment's own time limit is a normal end."""
    if evaluation.manifest.interface.atari:
        return evaluation.summary.truncated
    limit = evaluation.conditions.max_frames
    return sum(one.truncated and one.steps >= limit for one in evaluation.games)


def score_text(evaluation: Evaluation) -> str:
    """The result in one line, for a terminal."""
    text = f"mean {number(evaluation.mean)} over {_episodes(evaluation.episodes)}"
    if evaluation.ci95:
        text += " (95% interval {} to {})".format(*map(number, evaluation.ci95))
    if count := cut_off(evaluation):
        text += f", {count:,} cut off"
    return text.replace("\N{MINUS SIGN}", "-")


def random_text(random: RandomPlay) -> str:
    if not random.mean:
        return f"Random play could not be measured. {random.problem}"
    source = f" over {_episodes(random.episodes)}" if random.episodes else ", as published"
    return f"Random play scores {number(random.mean.value)}{source}."


def _episodes(count: int) -> str:
    return "1 episode" if count == 1 else f"{count:,} episodes"


def _name_of(conditions: Conditions) -> str | None:
    return next((name for name, named in NAMED_CONDITIONS.items() if named == conditions), None)
