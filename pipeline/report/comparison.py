"""What several evaluations say together: model against model, and group against group."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dqn_core.errors import BadInput
from dqn_core.records import Record
from pipeline.evaluation import Evaluation, statistics
from pipeline.evaluation.statistics import Estimate, estimate
from pipeline.report.groups import GroupComparison, by_settings, compare_groups
from pipeline.report.words import arguments_text, model_name


class Pair(Record):
    """A model against the first one given for its environment. Intervals cover the luck of play."""

    game: str
    model: str
    baseline: str
    episodes: int
    same_seeds: bool
    same_simulator: bool = True
    """False if the environment's code or arguments differed."""
    difference: Estimate
    probability_of_improvement: Estimate


@dataclass(frozen=True)
class Comparison:
    models: dict[str, Evaluation]  # by label
    pairs: list[Pair]
    groups: GroupComparison | None  # when a group has several environments or seeds
    group_of: dict[str, int]  # by label

    @property
    def other_simulators(self) -> list[str]:
        """A sentence for each environment whose models did not all play in one simulator."""
        return [
            f"The scores in {env} come from different simulators: its code or its arguments "
            "differed. So a gap between them need not be due to the models."
            for env in dict.fromkeys(pair.game for pair in self.pairs if not pair.same_simulator)
        ]


def compare(evaluations: Sequence[Evaluation]) -> Comparison:
    distinct = {evaluation.folder.address: evaluation for evaluation in evaluations}
    models = _labelled(list(distinct.values()))
    by_env: dict[str, list[str]] = defaultdict(list)
    for label, evaluation in models.items():
        by_env[evaluation.manifest.interface.env].append(label)
    rivals = [(other, first) for first, *others in by_env.values() for other in others]
    for other, first in rivals:
        differences = models[first].conditions.differences(models[other].conditions)
        # Other arguments make another simulator, which the report says.
        if differences := [line for line in differences if not line.startswith("env_args.")]:
            raise BadInput(
                f"{first} and {other} were scored under different conditions "
                f"({'; '.join(differences)}), so they cannot be compared. "
                "Evaluate them with the same --conditions."
            )
    sets = by_settings(models)
    return Comparison(
        models,
        [_pair(models, *labels) for labels in rivals],
        compare_groups(sets, models) if any(len(alike.cells) > 1 for alike in sets) else None,
        {label: index for index, alike in enumerate(sets) for label in alike.cells.values()},
    )


def _labelled(evaluations: Sequence[Evaluation]) -> dict[str, Evaluation]:
    names = Counter(map(_name, evaluations))
    models: dict[str, Evaluation] = {}
    for evaluation in evaluations:
        label = _name(evaluation)
        if names[label] > 1:
            label += f" {evaluation.manifest.id[:6]}"
        numbered = (f"{label} ({count})" for count in itertools.count(2))
        models[next(free for free in itertools.chain([label], numbered) if free not in models)] = (
            evaluation
        )
    return models


def _name(evaluation: Evaluation) -> str:
    changed = arguments_text(evaluation.summary.what_if)
    return model_name(evaluation) + (f" (what-if: {changed})" if changed else "")


def _pair(models: dict[str, Evaluation], label: str, baseline_label: str) -> Pair:
    model, baseline = models[label], models[baseline_label]
    count = min(model.episodes, baseline.episodes)
    ours, theirs = model.scores[:count], baseline.scores[:count]
    chance = bool(model.ci95 and baseline.ci95)
    return Pair(
        game=model.manifest.interface.env,
        model=label,
        baseline=baseline_label,
        episodes=count,
        same_seeds=model.summary.seed == baseline.summary.seed,
        same_simulator=model.summary.simulator == baseline.summary.simulator,
        difference=estimate(statistics.mean, [ours - theirs], interval=chance),
        probability_of_improvement=estimate(
            lambda drawn: statistics.probability_of_improvement(ours[drawn], theirs[drawn]),
            [np.arange(count)],
            interval=chance,
            bounds=(0, 1),
        ),
    )
