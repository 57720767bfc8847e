"""Learning Pong from a recorded log of the example model, which takes random actions.

`--quick` leaves this out.
"""

import tempfile
from pathlib import Path

from benchmarks.common import ROOT, Figure, dqn
from benchmarks.logs import EPSILON, record
from trainer.experience.logs import read

LOGGED_EPISODES, EPISODES = 60, 30


def measure(quick: bool) -> list[Figure]:
    if quick:
        return []
    with tempfile.TemporaryDirectory() as home:
        data = Path(home, "log")
        record(ROOT / "examples/pong", data, LOGGED_EPISODES, EPSILON, seed=0)
        logged = read(data).scores.mean()
        trained = dqn("train", "--home", home, "--data", data)
        options = ["--episodes", EPISODES, "--seed", 1, "--no-videos"]
        ours = dqn("evaluate", trained["model_dir"], "--home", home, *options)["mean"]
    return [
        Figure(f"Pong: gain over the log's {logged:.1f}", ours - logged, "points", limit=0),
        Figure("Pong: training", trained["train_seconds"], "s"),
    ]
