"""Models grouped by their training settings, and judged over environments and seeds."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dqn_core.records import Record, flatten
from pipeline.evaluation import Evaluation, statistics
from pipeline.evaluation.statistics import Estimate, estimate
from pipeline.report.references import human_normalised

# Settings that do not tell one group from another. The steps really trained stand for `steps`.
NOT_COMPARED = ("env", "seed", "steps", "evaluation", "checkpoint")


class Profile(Record):
    thresholds: list[float]
    shares: list[float]
    ci95: tuple[list[float], list[float]] | None


class Aggregate(Record):
    """A group's runs in the shared environments. The intervals cover the training seeds' luck."""

    interquartile_mean: Estimate
    median: Estimate
    mean: Estimate
    profile: Profile
    # Against the first group.
    difference: Estimate | None = None
    probability_of_improvement: Estimate | None = None


class Group(Record):
    """The models that were trained alike."""

    label: str
    settings: dict[str, Any]
    """Only those that differ between groups."""
    scores: dict[str, dict[int, float]]
    """Mean score, by environment and training seed."""
    missing: dict[str, list[int]]
    aggregate: Aggregate | None


class GroupComparison(Record):
    groups: list[Group]
    games: list[str]
    """The environments in the aggregates: every group has them, and they have one scale."""
    left_out: list[str]
    human_normalised: bool


@dataclass
class TrainedAlike:
    settings: dict[str, Any]
    cells: dict[tuple[str, int], str] = field(default_factory=dict)  # by environment and seed

    @property
    def seeds(self) -> set[int]:
        return {seed for _, seed in self.cells}


def by_settings(models: dict[str, Evaluation]) -> list[TrainedAlike]:
    sets: list[TrainedAlike] = []
    seen = set()
    for label, evaluation in models.items():
        manifest = evaluation.manifest
        # One model is one run, however often it was evaluated.
        if not evaluation.summary.model or manifest.id in seen:
            continue
        seen.add(manifest.id)
        kept = {key: value for key, value in manifest.settings.items() if key not in NOT_COMPARED}
        settings = flatten(kept) | {"steps": manifest.training.steps}
        cell = (manifest.interface.env, manifest.settings.get("seed", 0))
        # A second model for a cell was made differently in some way that its settings do not show.
        alike = next(
            (one for one in sets if one.settings == settings and cell not in one.cells), None
        )
        if alike is None:
            sets.append(alike := TrainedAlike(settings))
        alike.cells[cell] = label
    return sets


def compare_groups(sets: list[TrainedAlike], models: dict[str, Evaluation]) -> GroupComparison:
    scores: list[dict[str, dict[int, float]]] = [defaultdict(dict) for _ in sets]
    examples: dict[str, Evaluation] = {}
    for alike, table in zip(sets, scores, strict=True):
        for (env, seed), label in sorted(alike.cells.items()):
            table[env][seed] = models[label].mean
            examples[env] = models[label]

    shared = [env for env in sorted(examples) if all(env in table for table in scores)]
    if normalised := len(shared) > 1:
        shared = [env for env in shared if human_normalised(examples[env], 0) is not None]

    def runs(table: dict[str, dict[int, float]], env: str) -> np.ndarray:
        scale = partial(human_normalised, examples[env]) if normalised else float
        return np.array([scale(score) for score in table[env].values()])

    strata = [[runs(table, env) for env in shared] for table in scores]
    aggregates = _aggregates(strata, normalised) if shared else [None] * len(sets)
    keys = dict.fromkeys(key for alike in sets for key in alike.settings)
    varied = [
        k for k in keys if any(one.settings.get(k) != sets[0].settings.get(k) for one in sets)
    ]
    groups = []
    for index, (alike, table, aggregate) in enumerate(zip(sets, scores, aggregates, strict=True)):
        # Groups that share a seed were meant to share them all.
        seeds = set().union(*(other.seeds for other in sets if other.seeds & alike.seeds))
        absent = {env: sorted(seeds - set(table.get(env, ()))) for env in sorted(examples)}
        settings = {key: alike.settings.get(key) for key in varied}
        groups.append(
            Group(
                label=_group_label(index, settings),
                settings=settings,
                scores=table,
                missing={env: lacking for env, lacking in absent.items() if lacking},
                aggregate=aggregate,
            )
        )
    left_out = sorted(set(examples) - set(shared))
    return GroupComparison(
        groups=groups, games=shared, left_out=left_out, human_normalised=normalised
    )


def _group_label(index: int, settings: dict[str, Any]) -> str:
    letter = chr(ord("A") + index) if index < 26 else f"G{index + 1}"
    shown = {"preset": settings["preset"]} if "preset" in settings else settings
    parts = [f"{key.rpartition('.')[2]}={value}" for key, value in shown.items()]
    return f"{letter} ({', '.join(parts)})" if 0 < len(parts) <= 2 else f"Group {letter}"


def _aggregates(groups: list[list[np.ndarray]], normalised: bool) -> list[Aggregate]:
    """Each group is an array of runs for each environment."""
    every_run = np.concatenate([runs for group in groups for runs in group])
    low, high = every_run.min(), every_run.max()
    if normalised:  # a few games are hundreds of times the human, and would flatten the rest
        high = min(high, max(2, np.quantile(every_run, 0.85)))
    thresholds = np.linspace(low - (high - low) / 50, high, 100)
    profile = partial(statistics.performance_profile, thresholds)
    count = len(groups[0])
    # Over one environment, the median of its mean would only repeat the mean.
    median = statistics.median if count == 1 else statistics.median_of_means

    def difference(*both: np.ndarray) -> np.ndarray:
        middle = statistics.interquartile_mean
        return middle(*both[:count]) - middle(*both[count:])

    def improvement(*both: np.ndarray) -> np.ndarray:
        chance = statistics.probability_of_improvement
        return np.mean([*map(chance, both[:count], both[count:], strict=True)], 0)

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
                median=estimate(median, group, interval=seeded),
                mean=estimate(statistics.mean, group, interval=seeded),
                profile=Profile(
                    thresholds=thresholds.tolist(), shares=profile(*group).tolist(), ci95=band
                ),
                **against_first,
            )
        )
    return aggregates


def _has_seeds(group: list[np.ndarray]) -> bool:
    """Whether there is enough to resample. An environment with one seed adds no width."""
    return sum(len(runs) > 1 for runs in group) >= 0.8 * len(group)
