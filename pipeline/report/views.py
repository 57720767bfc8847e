"""The two pages: one model, and a comparison."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup

from dqn_core.records import flatten
from pipeline.evaluation import Evaluation, statistics
from pipeline.evaluation.statistics import Estimate, estimate
from pipeline.report import plots, references, words
from pipeline.report.comparison import Comparison
from pipeline.report.figures import style
from pipeline.report.highlights import highlights
from pipeline.report.pages import render
from pipeline.report.random_play import RandomPlay, action_counts, warnings
from pipeline.report.references import Published, human_normalised, normalised_mean

THIS_MODEL = "This model"
MAX_ENVIRONMENTS_DRAWN, MAX_MODELS_DRAWN = 4, 30


@style()
def model_page(
    evaluation: Evaluation, random: RandomPlay | None, videos: bool, notes: Sequence[str]
) -> str:
    interface, training = evaluation.manifest.interface, evaluation.manifest.training
    episodes, chance = evaluation.games, bool(evaluation.ci95)
    lengths = np.array([one.steps for one in episodes])
    length = estimate(statistics.mean, [lengths], interval=chance)
    figures = {
        "scores": plots.histogram(evaluation.scores, "score", _mean(evaluation)),
        "lengths": plots.histogram(lengths, "length in steps", length),
    }

    unused = []
    if (used := action_counts(evaluation)) is not None:
        figures["actions"] = plots.action_shares(interface.actions, used / used.sum())
        unused = [name for name, count in zip(interface.actions, used, strict=True) if not count]

    published = references.published(interface, evaluation.conditions)
    if published:
        published.append(Published(THIS_MODEL, evaluation.mean, training.steps, {}))
        published.sort(key=lambda row: -row.score)
        shares = [(row.name, human_normalised(evaluation, row.score) or 0) for row in published]
        figures["published"] = plots.beside_published(shares, THIS_MODEL)

    value = None
    measured = [
        (e.predicted_value, e.earned_return) for e in episodes if e.earned_return is not None
    ]
    if measured:
        predicted, earned = np.array(measured).T
        figures["values"] = plots.values_beside_returns(predicted, earned)
        gap = estimate(statistics.mean, [predicted - earned], interval=chance)
        value = {"predicted": predicted.mean(), "earned": earned.mean(), "gap": gap}

    scores = {"in this evaluation": evaluation.mean}
    if random and random.mean:
        scores["random play"] = random.mean.value
    returns = {"earned in this evaluation": value["earned"]} if value else {}
    curves = {
        key: plots.learning_curves([(label, 0, evaluation.details.curve)], key, unit, levels)
        for key, label, unit, levels in (
            ("score", "while exploring", "score", scores),
            ("mean_max_q", "predicted in training", "value", returns),
            ("loss", "loss", "loss", {}),
        )
    }
    return render(
        "model.html",
        evaluation=evaluation,
        summary=evaluation.summary,
        mean=_mean(evaluation),
        normalised=normalised_mean(evaluation),
        length=length,
        unused=unused,
        published=published,
        value=value,
        figures=figures,
        curves=curves,
        settings=flatten(evaluation.manifest.settings),
        highlights=highlights(evaluation) if videos else [],
        random=random,
        warnings=warnings(evaluation, random),
        notes=notes,
        this_model=THIS_MODEL,
        credit=references.CREDIT,
        words=words,
    )


@style()
def comparison_page(
    comparison: Comparison, randoms: Mapping[str, RandomPlay], notes: Sequence[str]
) -> str:
    by_env: dict[str, dict[str, Evaluation]] = defaultdict(dict)
    for label, evaluation in comparison.models.items():
        by_env[evaluation.manifest.interface.env][label] = evaluation
    names = {
        e.manifest.interface.env: words.environment_name(e.manifest.interface)
        for e in comparison.models.values()
    }
    conditions: dict[str, list[str]] = defaultdict(list)
    for env, models in by_env.items():
        # Random play's conditions lack the epsilon, so a model's are preferred.
        players = [one for one in models.values() if not one.summary.is_random] or models.values()
        for text in dict.fromkeys(map(words.conditions_text, players)):
            conditions[text].append(names[env])
    random_of = {label: randoms.get(e.folder.address) for label, e in comparison.models.items()}
    # Random play under the first model's conditions, unless it is one of the players already.
    at_random = {
        env: random_of[next(iter(models))]
        for env, models in by_env.items()
        if not any(one.summary.is_random for one in models.values())
    }

    grouped, figures = comparison.groups, []
    if grouped and grouped.games:
        unit = "human-normalised score" if grouped.human_normalised else "score"
        aggregates = {group.label: group.aggregate for group in grouped.groups if group.aggregate}
        rows = [(name, i, a.interquartile_mean) for i, (name, a) in enumerate(aggregates.items())]
        profiles = {name: aggregate.profile for name, aggregate in aggregates.items()}
        figures = [
            plots.intervals(rows, unit, grouped.human_normalised),
            plots.performance_profiles(profiles, unit, grouped.human_normalised),
        ]
    drawn = by_env if len(by_env) <= MAX_ENVIRONMENTS_DRAWN else {}
    return render(
        "comparison.html",
        models=comparison.models,
        pairs=comparison.pairs,
        grouped=grouped,
        names=names,
        conditions=conditions,
        group_figures=figures,
        at_random=at_random,
        warnings={
            label: found
            for label, one in comparison.models.items()
            if (found := warnings(one, random_of[label]))
        },
        other_simulators=comparison.other_simulators,
        notes=notes,
        words=words,
        env_figures={
            env: _env_figures(models, comparison, at_random.get(env))
            for env, models in drawn.items()
            if len(models) <= MAX_MODELS_DRAWN
        },
        mean=_mean,
        normalised=normalised_mean,
        credit=references.CREDIT,
    )


def _env_figures(
    models: dict[str, Evaluation], comparison: Comparison, random: RandomPlay | None
) -> tuple[Markup, Markup | None]:
    """Each model's mean, and its learning curve. A group's seeds share a colour."""
    groups = comparison.groups.groups if comparison.groups else []
    by_group = len(groups) > 1
    means, curves = [], []
    for colour, (label, evaluation) in enumerate(models.items()):
        colour = comparison.group_of.get(label, len(groups)) if by_group else colour
        legend = groups[colour].label if by_group and colour < len(groups) else label
        means.append((label, colour, _mean(evaluation)))
        curves.append((legend, colour, evaluation.details.curve))
    if random and random.mean:
        means.append(("random play", -1, random.mean))
    return plots.intervals(means, "mean score"), plots.learning_curves(curves, "score", "score")


def _mean(evaluation: Evaluation) -> Estimate:
    return Estimate(value=evaluation.mean, ci95=evaluation.ci95)
