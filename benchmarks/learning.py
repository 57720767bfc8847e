"""Time to a result with the `fast` preset, without sticky actions.

The peer's time is its published million steps, at the speed that it shows on all cores in this run.
Our trials go side by side, so each has one core only. Our time is the training loop's, and the
score is that of the export's greedy play. The runs are kept in `artifacts/benchmarks`, under the
time at which they began. `--quick` leaves this out.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import ROOT, Figure, dqn
from benchmarks.training import peer_speed
from dqn_core.resources import cores

PEER_STEPS = 1_000_000
EPISODES = 30


class Trial(NamedTuple):
    game: str
    seed: int
    steps: int
    score: float  # to reach
    sooner: float  # than the peer, as a factor


TRIALS = (
    Trial("breakout", 0, 650_000, 39, 5),
    Trial("pong", 0, 200_000, 18, 25),
    Trial("pong", 1, 200_000, 18, 25),
)


def measure(quick: bool) -> list[Figure]:
    if quick:
        return []
    peers = [peer_speed(trial.game, quick) for trial in TRIALS]  # while the machine is quiet
    home = ROOT / "artifacts/benchmarks" / time.strftime("%Y%m%d-%H%M%S")
    free = sorted(os.sched_getaffinity(0))[: cores()]
    # A thread's affinity is its own, and the processes that it starts inherit it.
    with ThreadPoolExecutor(len(free), "", lambda: os.sched_setaffinity(0, {free.pop()})) as pool:
        pairs = pool.map(partial(_try, home), TRIALS, peers)
        return [figure for pair in pairs for figure in pair]


def _try(home: Path, trial: Trial, measured_peer: tuple[str, float]) -> list[Figure]:
    game, seed, steps, score, sooner = trial
    peer, speed = measured_peer
    options = ["--env", game, "--seed", seed, "--steps", steps, "--episodes", EPISODES]
    result = dqn(
        "run", "--home", home, "--no-publish", "--set=conditions.sticky_actions=0", *options
    )
    name, seconds = f"{game}, seed {seed}, {steps:,} steps", result["train_seconds"]
    return [
        Figure(f"Score, {name}", result["evaluation"]["mean"], "points", limit=score),
        Figure(f"Time, {name}", seconds, "s", PEER_STEPS / speed, peer, 1 / sooner, False),
    ]
