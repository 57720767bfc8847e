"""Linear Sarsa with tile coding in Mountain Car."""

import itertools

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from pipeline.report import figures
from pipeline.studies.findings import Findings, Rows, Section, Setup, lines, select
from trainer.classic import Linear, Result, Sarsa, TileCoding, control, export_policy, problems

RUNS = 2
EPISODES = 500
PICTURED = (1, 12, 100, EPISODES)
GRID = 33
SMOOTHING = 10


def _drive(lam: float, seed: int) -> tuple[Result, dict[int, np.ndarray]]:
    """Greedy Sarsa(λ) from zero weights, and its weights after the `PICTURED` episodes."""
    env, weights = problems.mountain_car(), {}
    q = Linear(TileCoding(env.observation_space, tilings=8), actions=3)
    rule = Sarsa(0.5 / 8, lam, "replacing")

    def watch(episode: int) -> None:
        if episode in PICTURED:
            weights[episode] = q.weights.copy()

    result = control(env, q, rule, episodes=EPISODES, discount=1, epsilon=0, seed=seed, watch=watch)
    return result, weights


def run(setup: Setup) -> Findings:
    jobs = itertools.product([0.0, 0.9], setup.seeds)
    driven = {job: _drive(*job) for job in setup.track(jobs)}
    curve: Rows = []
    for lam in 0.0, 0.9:
        lengths = np.mean([driven[lam, seed][0].lengths for seed in setup.seeds], axis=0)
        curve += [
            {"lambda": lam, "episode": (index + 1) * SMOOTHING, "steps": float(group.mean())}
            for index, group in enumerate(lengths.reshape(-1, SMOOTHING))
        ]
    result, snapshots = driven[0.9, setup.seeds[0]]
    export_policy(result, setup.out / "model", "MountainCar-v0")
    surface = _surface(snapshots)
    plain, traced = (select(curve, **{"lambda": lam}) for lam in (0.0, 0.9))
    axis = {"ylabel": "steps to the goal", "ylim": (0, None)}
    return Findings(
        "Mountain Car",
        f"By episode {EPISODES} the car needs {plain[-1]['steps']:.0f} steps with one-step Sarsa, "
        f"and {traced[-1]['steps']:.0f} with Sarsa(0.9).",
        [
            Section(
                "The cost-to-go as it is learnt",
                "The steps that Sarsa(0.9) expects to need from each state. Weights start at 0, "
                "which is optimistic, so the greedy policy tries the states it has not seen.",
                [_draw(surface)],
            ),
            Section(
                "The learning curve",
                f"8 tilings, replacing traces and a step size of 0.5 / 8. A point is the mean of "
                f"{SMOOTHING} episodes in each run. The first run of Sarsa(0.9) is exported to "
                "the folder model, for dqn evaluate, publish and serve.",
                [
                    lines(rows, "episode", "steps", "lambda", title, "λ = {:g}", **axis)
                    for title, rows in [
                        ("All episodes", curve),
                        ("From episode 50", [row for row in curve if row["episode"] >= 50]),
                    ]
                ],
            ),
        ],
        {"learning_curve": curve, "cost_to_go": surface},
    )


def _surface(snapshots: dict[int, np.ndarray]) -> Rows:
    space = problems.mountain_car().observation_space
    features = TileCoding(space, tilings=8)
    rulers = np.linspace(features.bounds.low, features.bounds.high, GRID).T.tolist()
    states = list(itertools.product(*rulers))
    return [
        {"episode": episode, "position": position, "velocity": velocity, "cost": cost}
        for episode, weights in snapshots.items()
        for (position, velocity), cost in zip(
            states, (0 - Linear(features, 3, weights)(states).max(axis=1)).tolist(), strict=True
        )
    ]


@figures.style()
def _draw(surface: Rows) -> Markup:
    figure = Figure((figures.WIDE[0], 3.0))
    figure.set_layout_engine("none")  # it would crop the labels of 3D axes
    margins = {"left": 0, "right": 0.96, "bottom": 0.08, "top": 0.95, "wspace": 0.12}
    panels = figure.subplots(1, len(PICTURED), subplot_kw={"projection": "3d"}, gridspec_kw=margins)
    for axes, episode in zip(panels, PICTURED, strict=True):
        points = [
            (r["position"], r["velocity"], r["cost"]) for r in select(surface, episode=episode)
        ]
        axes.plot_surface(*np.reshape(points, (GRID, GRID, 3)).T, cmap="viridis", linewidth=0)
        axes.set(title=f"Episode {episode}", xticks=[-1.2, 0.6], yticks=[-0.07, 0.07])
        axes.set_xlabel("position", labelpad=-8)
        axes.set_ylabel("velocity", labelpad=-8)
        axes.tick_params(labelsize=8, pad=-1)
        axes.view_init(elev=40, azim=-60)
    return figures.inline(figure, "The cost-to-go over position and velocity, at four times")
