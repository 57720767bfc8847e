"""Matplotlib figures in the pages' style, as images that need no file beside the page."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from cycler import cycler
from markupsafe import Markup
from matplotlib.figure import Figure

from pipeline.report.pages import data_url

# Told apart with any common kind of colour blindness.
COLOURS = ("#2563eb", "#ea7a0c", "#0d9488", "#c0368c", "#7c5cd6", "#8a6d1b", "#38a8e0", "#64748b")
INK, MUTED, FAINT = "#1b2433", "#64748b", "#e5e9f0"
HALF, WIDE = (5.4, 3.1), (11.2, 3.4)  # inches, for a figure in a `.grid` and for one alone

STYLE = {
    "figure.figsize": HALF,
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "text.color": INK,
    "text.parse_math": False,  # a user's `$` is a dollar
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.edgecolor": "#c3cbd8",
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "grid.color": FAINT,
    "xtick.color": "#c3cbd8",
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "ytick.left": False,
    "lines.linewidth": 1.8,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "dqn",  # the same data then give the same bytes
}


@contextmanager
def style() -> Iterator[None]:
    """Make, draw and `inline` figures inside this. It also works as a decorator: `@style()`."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        # The browser draws the text, so a glyph that Matplotlib's font lacks is no loss.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)  # type: ignore[arg-type]
        yield


def inline(figure: Figure, description: str) -> Markup:
    """An `<img>` that holds the figure. `description` is for those who cannot see it."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    source = data_url("image/svg+xml", svg.getvalue())
    return Markup('<img class="plot" alt="{}" src="{}">').format(description, source)
