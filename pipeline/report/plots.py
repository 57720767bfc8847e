"""The reports' figures. Each is drawn inside `figures.style()`, and returned as an image."""

from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from pipeline.evaluation.results import CurvePoint
from pipeline.evaluation.statistics import Estimate
from pipeline.report.figures import COLOURS, HALF, INK, MUTED, inline
from pipeline.report.groups import Profile
from pipeline.report.pages import number, percent

MAX_BINS, MAX_POINTS = 45, 400
_SHORT = EngFormatter(sep="")


def histogram(values: np.ndarray, unit: str, mean: Estimate) -> Markup:
    figure, axes = _axes(unit, "episodes")
    low, high = values.min(), values.max()
    bins = min(MAX_BINS, 6 + 2 * int(np.sqrt(len(values))))
    if (values == values.round()).all() and max(-low, high) < 2**50:
        # Each bar holds equally many of the possible scores, such as multiples of 5.
        grain = np.gcd.reduce((values - low).astype(np.int64)) or 1
        width = grain * max(np.ceil((high - low) / grain / bins), 1)
        edges = np.arange(low, high + 1.5 * width, width) - grain / 2
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    else:
        edges = np.histogram_bin_edges(values, bins)
    axes.hist(values, edges.tolist(), rwidth=0.88, alpha=0.85)
    axes.axvline(mean.value, color=INK, linewidth=1.3, label=f"mean {number(mean.value)}")
    if mean.ci95:
        axes.axvspan(*mean.ci95, color=INK, alpha=0.1, linewidth=0, label="its 95% interval")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    _legend(figure)
    return inline(figure, f"How many episodes had each {unit}")


def action_shares(names: Sequence[str], shares: np.ndarray) -> Markup:
    """The eighteen most used, in their own order."""
    shown = np.sort(np.argsort(-shares, kind="stable")[:18])
    figure, axes = _rows([names[action] for action in shown], "share of steps")
    bars = axes.barh(range(len(shown)), shares[shown], height=0.66, alpha=0.85)
    axes.bar_label(bars, list(map(percent, shares[shown])), padding=4, color=MUTED, fontsize=9)
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return inline(figure, "The share of steps on which each action was taken")


def beside_published(rows: Sequence[tuple[str, float]], ours: str) -> Markup:
    figure, axes = _rows([name for name, _ in rows], "human-normalised score")
    shares = [share for _, share in rows]
    colours = [COLOURS[0] if name == ours else "#b4bfd0" for name, _ in rows]
    bars = axes.barh(range(len(rows)), shares, height=0.66, color=colours)
    axes.bar_label(bars, list(map(percent, shares)), padding=4, color=MUTED, fontsize=9)
    axes.margins(x=0.16)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return inline(figure, "This model beside the published scores")


def learning_curves(
    curves: Sequence[tuple[str, int, Sequence[CurvePoint]]],
    key: str,
    unit: str,
    levels: Mapping[str, float] | None = None,
) -> Markup | None:
    """A line of `key` for each label, colour and curve, and `levels` across. None without data.

    Beside the scores go the evaluations that were made during training, as dots.
    """
    figure, axes = _axes("steps of training", unit)
    for label, colour, curve in curves:
        if len(points := _thinned(curve, key)):
            marker = "o" if len(points) == 1 else ""
            axes.plot(*points.T, marker=marker, color=_colour(colour), label=_short(label))
        if key == "score" and len(points := _thinned(curve, "evaluation")):
            alone = len(curves) == 1
            axes.plot(
                *points.T,
                "o:",
                markersize=4,
                linewidth=1,
                color=COLOURS[2] if alone else _colour(colour),
                label="evaluated during training" if alone else _short(label),
            )
    if not axes.lines:
        return None
    for (label, level), tint in zip((levels or {}).items(), (COLOURS[1], MUTED), strict=False):
        axes.axhline(level, color=tint, linestyle="--", linewidth=1.4, label=label)
    axes.xaxis.set_major_formatter(_SHORT)
    _legend(figure)
    return inline(figure, f"The {unit} during training")


def values_beside_returns(predicted: np.ndarray, earned: np.ndarray) -> Markup:
    figure, axes = _axes("return really earned", "predicted value")
    shown = slice(MAX_POINTS)  # episodes are in no order, so the first are a fair sample
    axes.plot(
        earned[shown], predicted[shown], "o", markersize=5, alpha=0.5, mew=0, label="an episode"
    )
    ends = [min(predicted.min(), earned.min()), max(predicted.max(), earned.max())]
    axes.plot(ends, ends, "--", color=MUTED, linewidth=1.2, label="an exact prediction")
    _legend(figure)
    return inline(figure, "Each episode's predicted value against the return that it earned")


def intervals(
    rows: Sequence[tuple[str, int, Estimate]], unit: str, as_percent: bool = False
) -> Markup:
    """A dot and its interval for each label and colour."""
    figure, axes = _rows([label for label, _, _ in rows], unit)
    for row, (_, colour, estimate) in enumerate(rows):
        if estimate.ci95:
            axes.plot(
                estimate.ci95,
                [row, row],
                color=_colour(colour),
                linewidth=9,
                alpha=0.3,
                solid_capstyle="butt",
            )
        axes.plot(estimate.value, row, "o", color=_colour(colour), markersize=7)
    if as_percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return inline(figure, f"The {unit} of each, with its 95% interval")


def performance_profiles(profiles: Mapping[str, Profile], unit: str, as_percent: bool) -> Markup:
    figure, axes = _axes(unit, "runs that score more")
    for colour, (label, profile) in enumerate(profiles.items()):
        axes.plot(profile.thresholds, profile.shares, color=_colour(colour), label=_short(label))
        if profile.ci95:
            axes.fill_between(
                profile.thresholds, *profile.ci95, color=_colour(colour), alpha=0.15, lw=0
            )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if as_percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    _legend(figure)
    return inline(figure, "The share of runs above each score")


def _axes(x: str, y: str, height: float = HALF[1]) -> tuple[Figure, Axes]:
    figure = Figure((HALF[0], height))
    return figure, figure.add_subplot(xlabel=x, ylabel=y)


def _rows(labels: Sequence[str], unit: str) -> tuple[Figure, Axes]:
    figure, axes = _axes(unit, "", max(HALF[1], 0.6 + 0.2 * len(labels)))
    axes.set_yticks(range(len(labels)), map(_short, labels), color=INK)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(False, axis="y")
    axes.grid(True, axis="x")
    axes.locator_params(axis="x", nbins=5)
    return figure, axes


def _legend(figure: Figure) -> None:
    lines, labels = figure.axes[0].get_legend_handles_labels()
    unique = dict(zip(labels, lines, strict=True))
    if len(unique) <= len(COLOURS):
        figure.legend(list(unique.values()), list(unique), loc="outside upper right", ncols=2)


def _thinned(curve: Sequence[CurvePoint], key: str) -> np.ndarray:
    """Steps and values, with neighbours averaged where there are too many to draw."""
    points = np.array([(point.step, getattr(point, key)) for point in curve], float).reshape(-1, 2)
    points = points[np.isfinite(points[:, 1])]
    if len(points) <= MAX_POINTS:
        return points
    return np.array([part.mean(axis=0) for part in np.array_split(points, MAX_POINTS)])


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _short(label: str) -> str:
    """A label that fits, with both its ends. Control characters would break the SVG."""
    label = "".join(filter(str.isprintable, label))
    return label if len(label) <= 32 else f"{label[:17]}\u2026{label[-14:]}"
