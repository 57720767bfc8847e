"""What several evaluations say together: model against model, and recipe against recipe."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dqn_core.errors import BadInput
from dqn_core.records import Record
from pipeline.evaluation import Evaluation, statistics
from pipeline.evaluation.statistics import Estimate, estimate
from pipeline.report.recipes import Study, by_recipe, study
from pipeline.report.words import model_name


class Pair(Record):
    """A model against the first one given for its game. The intervals cover the games' luck."""

    game: str
    model: str
    baseline: str
    episodes: int
    same_seeds: bool
    difference: Estimate
    probability_of_improvement: Estimate


@dataclass(frozen=True)
class Comparison:
    models: dict[str, Evaluation]  # by label
    pairs: list[Pair]
    study: Study | None  # when a recipe has several games or seeds
    group_of: dict[str, int]  # by label


def compare(evaluations: Sequence[Evaluation]) -> Comparison:
    models = _labelled(evaluations)
    by_game: dict[str, list[str]] = defaultdict(list)
    for label, evaluation in models.items():
        by_game[evaluation.manifest.interface.env].append(label)
    rivals = [(other, first) for first, *others in by_game.values() for other in others]
    for other, first in rivals:
        if differences := models[first].conditions.differences(models[other].conditions):
            raise BadInput(
                f"{first} and {other} were scored under different conditions "
                f"({'; '.join(differences)}), so they cannot be compared. "
                "Evaluate them with the same --conditions."
            )
    recipes = by_recipe(models)
    return Comparison(
        models,
        [_pair(models, *labels) for labels in rivals],
        study(recipes, models) if any(len(recipe.cells) > 1 for recipe in recipes) else None,
        {label: index for index, recipe in enumerate(recipes) for label in recipe.cells.values()},
    )


def _labelled(evaluations: Sequence[Evaluation]) -> dict[str, Evaluation]:
    names = Counter(map(model_name, evaluations))
    models: dict[str, Evaluation] = {}
    for evaluation in evaluations:
        label = model_name(evaluation)
        if names[label] > 1:
            label += f" {evaluation.manifest.id[:6]}"
        numbered = (f"{label} ({count})" for count in itertools.count(2))
        models[next(free for free in itertools.chain([label], numbered) if free not in models)] = (
            evaluation
        )
    return models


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
        difference=estimate(statistics.mean, [ours - theirs], interval=chance),
        probability_of_improvement=estimate(
            lambda games: statistics.probability_of_improvement(ours[games], theirs[games]),
            [np.arange(count)],
            interval=chance,
            bounds=(0, 1),
        ),
    )
