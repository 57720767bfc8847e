"""LSPI on the chain walks of Lagoudakis and Parr."""

import numpy as np
from markupsafe import Markup
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pipeline.report import figures
from pipeline.studies.findings import Findings, Rows, Section, Setup
from trainer.classic import Linear, Polynomials, RadialBases, lspi, problems

RUNS = 10
ACTIONS = ("left", "right")
# The states, the rewarded ones, the samples, and the features with their name.
CHAINS = (
    (4, (2, 3), 1000, lambda space: Polynomials(space, 2), "Polynomials of degree 2"),
    (20, (1, 20), 5000, lambda space: Polynomials(space, 4), "Polynomials of degree 4"),
    (50, (10, 41), 10_000, lambda space: RadialBases(space, 10, 4), "10 radial bases of width 4"),
)


def run(setup: Setup) -> Findings:
    sections, outcomes = [], []
    policies: Rows = []
    for states, rewarded, samples, make_features, described in setup.track(CHAINS):
        chain = problems.chain(states, rewarded)
        features, best = make_features(chain.observation_space), chain.optimal_q()
        optimal = best >= best.max(axis=1, keepdims=True) - 1e-6
        results = [
            lspi(chain.sample(samples, seed), Linear(features, 2), discount=chain.discount)
            for seed in setup.seeds
        ]
        finals = [result.approximator(chain.states).argmax(axis=1) for result in results]
        solved = sum(bool(optimal[chain.states, final].all()) for final in finals)
        outcomes.append({"states": states, "runs": setup.runs, "optimal_runs": solved})
        qs = np.array([Linear(features, 2, w)(chain.states) for w in results[0].iterations])
        policies += [
            {"states": states, "iteration": iteration, "state": state, "q_left": left}
            | {"q_right": right, "action": ACTIONS[right > left]}
            for iteration, q in enumerate(qs.tolist(), 1)
            for state, (left, right) in enumerate(q, 1)
        ]
        text = (
            f"Rewards in states {rewarded[0]} and {rewarded[1]}. {described}, and {samples:,} "
            f"samples. {solved} of {setup.runs} runs ended optimal; this is the first."
        )
        drawn = [_draw_policies(qs, optimal), _draw_values(qs[-1], best)]
        sections.append(Section(f"{states} states", text, drawn))
    counts = ", ".join(f"{row['optimal_runs']} with {row['states']} states" for row in outcomes)
    summary = f"Runs, out of {setup.runs}, that end with an optimal policy: {counts}."
    data = {"policies": policies, "outcomes": outcomes}
    return Findings("LSPI on the chain walk", summary, sections, data)


@figures.style()
def _draw_policies(qs: np.ndarray, optimal: np.ndarray) -> Markup:
    figure, title = Figure(), "The policy after each iteration"
    axes, colours = figure.subplots(), [*figures.COLOURS[:2], figures.FAINT]
    cells = np.vstack([qs.argmax(axis=2), np.where(optimal.all(axis=1), 2, optimal[:, 1])])
    rows, states = (np.arange(count) + 1 for count in cells.shape)
    axes.pcolormesh(
        states, rows, cells, cmap=ListedColormap(colours), vmin=0, vmax=2, ec="w", lw=0.5
    )
    axes.set_yticks(rows, [*map(str, rows[:-1]), "optimal"])
    axes.set(title=title, xlabel="state", ylim=(len(rows) + 0.5, 0.5))
    axes.locator_params("x", integer=True)
    axes.grid(False)
    keys = [Patch(color=c, label=name) for c, name in zip(colours, [*ACTIONS, "tie"], strict=True)]
    figure.legend(handles=keys, loc="outside right center")
    return figures.inline(figure, title)


@figures.style()
def _draw_values(q: np.ndarray, best: np.ndarray) -> Markup:
    figure, title = Figure(), "The last action values"
    axes, states = figure.subplots(), np.arange(len(q)) + 1
    for action, (name, colour) in enumerate(zip(ACTIONS, figures.COLOURS, strict=False)):
        axes.plot(states, q[:, action], color=colour, label=name)
        axes.plot(states, best[:, action], ":", color=colour, label=f"{name}, exact")
    axes.set(title=title, xlabel="state")
    axes.locator_params("x", integer=True)
    figure.legend(loc="outside right center")
    return figures.inline(figure, title)
