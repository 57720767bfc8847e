"""The two pages: one model, and a comparison."""

from collections import defaultdict

import numpy as np
from markupsafe import Markup

from dqn_core.records import flatten
from pipeline.evaluation import Evaluation, statistics
from pipeline.evaluation.statistics import Estimate, estimate
from pipeline.report import plots, references, words
from pipeline.report.comparison import Comparison
from pipeline.report.figures import style
from pipeline.report.pages import render
from pipeline.report.references import Published, human_normalised, normalised_mean
from pipeline.report.replays import replays

THIS_MODEL = "This model"
MAX_GAMES_DRAWN, MAX_MODELS_DRAWN = 4, 30


@style()
def model_page(evaluation: Evaluation, videos: bool) -> str:
    interface, training = evaluation.manifest.interface, evaluation.manifest.training
    games, chance = evaluation.games, bool(evaluation.ci95)
    lengths = np.array([game.steps for game in games])
    length = estimate(statistics.mean, [lengths], interval=chance)
    figures = {
        "scores": plots.histogram(evaluation.scores, "score", _mean(evaluation)),
        "lengths": plots.histogram(lengths, "length in agent steps", length),
    }

    unused = []
    if counts := [game.action_counts for game in games if game.action_counts]:
        used = np.sum(counts, axis=0)
        figures["actions"] = plots.action_shares(interface.actions, used / used.sum())
        unused = [name for name, count in zip(interface.actions, used, strict=True) if not count]

    published = references.published(interface, evaluation.conditions)
    if published:
        published.append(Published(THIS_MODEL, evaluation.mean, training.steps, {}))
        published.sort(key=lambda row: -row.score)
        shares = [(row.name, human_normalised(interface, row.score) or 0) for row in published]
        figures["published"] = plots.beside_published(shares, THIS_MODEL)

    value = None
    measured = [(g.predicted_value, g.earned_return) for g in games if g.earned_return is not None]
    if measured:
        predicted, earned = np.array(measured).T
        figures["values"] = plots.values_beside_returns(predicted, earned)
        gap = estimate(statistics.mean, [predicted - earned], interval=chance)
        value = {"predicted": predicted.mean(), "earned": earned.mean(), "gap": gap}

    curves = {
        key: plots.learning_curves([(label, 0, evaluation.details.curve)], key, unit, level)
        for key, label, unit, level in (
            ("score", "while exploring", "score", ("in this evaluation", evaluation.mean)),
            (
                "mean_max_q",
                "predicted in training",
                "value",
                ("earned in this evaluation", value["earned"]) if value else None,
            ),
            ("loss", "loss", "loss", None),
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
        replays=replays(evaluation) if videos else [],
        this_model=THIS_MODEL,
        credit=references.CREDIT,
        words=words,
    )


@style()
def comparison_page(comparison: Comparison) -> str:
    by_game: dict[str, dict[str, Evaluation]] = defaultdict(dict)
    for label, evaluation in comparison.models.items():
        by_game[evaluation.manifest.interface.env][label] = evaluation
    names = {
        e.manifest.interface.env: words.game_name(e.manifest.interface)
        for e in comparison.models.values()
    }
    conditions: dict[str, list[str]] = defaultdict(list)
    for game, models in by_game.items():
        # Random play's conditions lack the epsilon, so a model's are preferred.
        conditions[max(map(words.conditions_text, models.values()), key=len)].append(names[game])

    study, figures = comparison.study, []
    if study and study.games:
        unit = "human-normalised score" if study.human_normalised else "score"
        aggregates = {group.label: group.aggregate for group in study.groups if group.aggregate}
        rows = [(name, i, a.interquartile_mean) for i, (name, a) in enumerate(aggregates.items())]
        profiles = {name: aggregate.profile for name, aggregate in aggregates.items()}
        figures = [
            plots.intervals(rows, unit, study.human_normalised),
            plots.performance_profiles(profiles, unit, study.human_normalised),
        ]
    drawn = by_game if len(by_game) <= MAX_GAMES_DRAWN else {}
    return render(
        "comparison.html",
        models=comparison.models,
        pairs=comparison.pairs,
        study=study,
        names=names,
        conditions=conditions,
        study_figures=figures,
        game_figures={
            game: _game_figures(models, comparison)
            for game, models in drawn.items()
            if len(models) <= MAX_MODELS_DRAWN
        },
        mean=_mean,
        normalised=normalised_mean,
        credit=references.CREDIT,
    )


def _game_figures(
    models: dict[str, Evaluation], comparison: Comparison
) -> tuple[Markup, Markup | None]:
    """Each model's mean, and its learning curve. A recipe's seeds share a colour."""
    groups = comparison.study.groups if comparison.study else []
    by_group = len(groups) > 1
    means, curves = [], []
    for colour, (label, evaluation) in enumerate(models.items()):
        colour = comparison.group_of.get(label, len(groups)) if by_group else colour
        legend = groups[colour].label if by_group and colour < len(groups) else label
        means.append((label, colour, _mean(evaluation)))
        curves.append((legend, colour, evaluation.details.curve))
    return plots.intervals(means, "mean score"), plots.learning_curves(curves, "score", "score")


def _mean(evaluation: Evaluation) -> Estimate:
    return Estimate(value=evaluation.mean, ci95=evaluation.ci95)
