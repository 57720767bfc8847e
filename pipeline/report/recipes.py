"""Recipe against recipe: models grouped by their settings, and judged over games and seeds."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dqn_core.records import Record, flatten
from pipeline.evaluation import Evaluation, statistics
from pipeline.evaluation.statistics import Estimate, estimate
from pipeline.report.references import human_normalised

# Settings that do not tell one recipe from another. The steps really trained stand for `steps`.
NOT_THE_RECIPE = ("env", "seed", "steps", "evaluation", "checkpoint")


class Profile(Record):
    thresholds: list[float]
    shares: list[float]
    ci95: tuple[list[float], list[float]] | None


class Aggregate(Record):
    """A group's runs on the study's games. The intervals cover the training seeds' luck."""

    interquartile_mean: Estimate
    median: Estimate
    mean: Estimate
    profile: Profile
    # Against the first group.
    difference: Estimate | None = None
    probability_of_improvement: Estimate | None = None


class Group(Record):
    """The models of one recipe."""

    label: str
    settings: dict[str, Any]
    """Only those that differ between groups."""
    scores: dict[str, dict[int, float]]
    """Mean score, by game and training seed."""
    missing: dict[str, list[int]]
    aggregate: Aggregate | None


class Study(Record):
    groups: list[Group]
    games: list[str]
    """Those in the aggregates: every group has them, and their scores can be put on one scale."""
    left_out: list[str]
    human_normalised: bool


@dataclass
class Recipe:
    settings: dict[str, Any]
    cells: dict[tuple[str, int], str] = field(default_factory=dict)  # game and seed, to label

    @property
    def seeds(self) -> set[int]:
        return {seed for _, seed in self.cells}


def by_recipe(models: dict[str, Evaluation]) -> list[Recipe]:
    recipes: list[Recipe] = []
    seen = set()
    for label, evaluation in models.items():
        manifest = evaluation.manifest
        # One model is one run, however often it was evaluated.
        if evaluation.summary.model is None or manifest.id in seen:
            continue
        seen.add(manifest.id)
        kept = {key: value for key, value in manifest.settings.items() if key not in NOT_THE_RECIPE}
        settings = flatten(kept) | {"steps": manifest.training.steps}
        cell = (manifest.interface.env, manifest.settings.get("seed", 0))
        # A second model for a cell was made differently in some way that its settings do not show.
        recipe = next((r for r in recipes if r.settings == settings and cell not in r.cells), None)
        if recipe is None:
            recipes.append(recipe := Recipe(settings))
        recipe.cells[cell] = label
    return recipes


def study(recipes: list[Recipe], models: dict[str, Evaluation]) -> Study:
    scores: list[dict[str, dict[int, float]]] = [defaultdict(dict) for _ in recipes]
    interfaces = {}
    for recipe, table in zip(recipes, scores, strict=True):
        for (game, seed), label in sorted(recipe.cells.items()):
            table[game][seed] = models[label].mean
            interfaces[game] = models[label].manifest.interface

    games = [game for game in sorted(interfaces) if all(game in table for table in scores)]
    if normalised := len(games) > 1:
        games = [game for game in games if human_normalised(interfaces[game], 0) is not None]

    def runs(table: dict[str, dict[int, float]], game: str) -> np.ndarray:
        scale = partial(human_normalised, interfaces[game]) if normalised else float
        return np.array([scale(score) for score in table[game].values()])

    strata = [[runs(table, game) for game in games] for table in scores]
    aggregates = _aggregates(strata, normalised) if games else [None] * len(recipes)
    keys = dict.fromkeys(key for recipe in recipes for key in recipe.settings)
    varied = [
        k for k in keys if any(r.settings.get(k) != recipes[0].settings.get(k) for r in recipes)
    ]
    groups = []
    for index, (recipe, table, aggregate) in enumerate(
        zip(recipes, scores, aggregates, strict=True)
    ):
        # Groups that share a seed were meant to share them all.
        seeds = set().union(*(other.seeds for other in recipes if other.seeds & recipe.seeds))
        absent = {game: sorted(seeds - set(table.get(game, ()))) for game in sorted(interfaces)}
        settings = {key: recipe.settings.get(key) for key in varied}
        groups.append(
            Group(
                label=_group_label(index, settings),
                settings=settings,
                scores=table,
                missing={game: lacking for game, lacking in absent.items() if lacking},
                aggregate=aggregate,
            )
        )
    left_out = sorted(set(interfaces) - set(games))
    return Study(groups=groups, games=games, left_out=left_out, human_normalised=normalised)


def _group_label(index: int, settings: dict[str, Any]) -> str:
    letter = chr(ord("A") + index) if index < 26 else f"G{index + 1}"
    shown = {"preset": settings["preset"]} if "preset" in settings else settings
    parts = [f"{key.rpartition('.')[2]}={value}" for key, value in shown.items()]
    return f"{letter} ({', '.join(parts)})" if 0 < len(parts) <= 2 else f"Group {letter}"


def _aggregates(groups: list[list[np.ndarray]], normalised: bool) -> list[Aggregate]:
    """Each group is an array of runs for each game."""
    every_run = np.concatenate([runs for group in groups for runs in group])
    low, high = every_run.min(), every_run.max()
    if normalised:  # a few games are hundreds of times the human, and would flatten the rest
        high = min(high, max(2, np.quantile(every_run, 0.85)))
    thresholds = np.linspace(low - (high - low) / 50, high, 100)
    profile = partial(statistics.performance_profile, thresholds)
    games = len(groups[0])

    def difference(*both: np.ndarray) -> np.ndarray:
        middle = statistics.interquartile_mean
        return middle(*both[:games]) - middle(*both[games:])

    def improvement(*both: np.ndarray) -> np.ndarray:
        return np.mean([*map(statistics.probability_of_improvement, both[:games], both[games:])], 0)

    aggregates = []
    for group in groups:
        seeded = _has_seeds(group)
        band = statistics.bootstrap(profile, group).clip(0, 1).tolist() if seeded else None
        against_first = {}
        if group is not groups[0]:
            both, sure = [*group, *groups[0]], seeded and _has_seeds(groups[0])
            against_first = {
                "difference": estimate(difference, both, interval=sure),
                "probability_of_improvement": estimate(
                    improvement, both, interval=sure, bounds=(0, 1)
                ),
            }
        aggregates.append(
            Aggregate(
                interquartile_mean=estimate(statistics.interquartile_mean, group, interval=seeded),
                median=estimate(statistics.median_of_means, group, interval=seeded),
                mean=estimate(statistics.mean, group, interval=seeded),
                profile=Profile(
                    thresholds=thresholds.tolist(), shares=profile(*group).tolist(), ci95=band
                ),
                **against_first,
            )
        )
    return aggregates


def _has_seeds(group: list[np.ndarray]) -> bool:
    """Whether there is enough to resample. A game with one seed adds no width to an interval."""
    return sum(len(runs) > 1 for runs in group) >= 0.8 * len(group)
