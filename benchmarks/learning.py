"""Time to a result with the `fast` preset, without sticky actions.

The peer's time is its published million steps, at the speed that `training` measures in this run.
Ours is the training loop's, and the score is that of the export's greedy play. The runs are kept
in `artifacts/benchmarks`, under the time at which they began. `--quick` leaves this out.
"""

import time

from benchmarks.common import ROOT, Figure, dqn
from benchmarks.training import peer_speed

PEER_STEPS = 1_000_000
EPISODES = 30
# game, seed, steps, the score to reach, and how many times sooner than the peer
TRIALS = (
    ("pong", 0, 200_000, 18, 25),
    ("pong", 1, 200_000, 18, 25),
    ("breakout", 0, 600_000, 39, 5),
)


def measure(quick: bool) -> list[Figure]:
    home = ROOT / "artifacts/benchmarks" / time.strftime("%Y%m%d-%H%M%S")
    figures = []
    for game, seed, steps, score, sooner in () if quick else TRIALS:
        peer, speed = peer_speed(game, quick)
        options = ["--env", game, "--seed", seed, "--steps", steps, "--episodes", EPISODES]
        result = dqn(
            "run", "--home", home, "--no-publish", "--set=conditions.sticky_actions=0", *options
        )
        name = f"{game}, seed {seed}, {steps:,} steps"
        figures += [
            Figure(f"Score, {name}", result["evaluation"]["mean"], "points", limit=score),
            Figure(
                f"Time, {name}",
                result["train_seconds"],
                "s",
                PEER_STEPS / speed,
                peer,
                limit=1 / sooner,
                higher_is_better=False,
            ),
        ]
    return figures
