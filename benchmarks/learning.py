"""What the default recipe learns on Atari. This takes hours, and `--quick` leaves it out.

The study's time is set beside Stable-Baselines3's for a million steps, at the speed that it shows
in this run. The study's seed was not tuned on, nor were the three games with sticky actions. Their
aims are Rainbow's returns after 2 million steps, from the baselines in google/dopamine.
"""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import KEPT, Figure, dqn
from benchmarks.training import peer_speed

PEER_STEPS, STICKY_STEPS = 1_000_000, 1_000_000
STUDY_SEED, STICKY_SEED = 2027, 2013
RAINBOW = {"alien": 1134.3, "demon_attack": 1748.0, "krull": 6136.0}


def measure(quick: bool) -> Iterator[Figure]:
    if not quick:
        home = KEPT / time.strftime("%Y%m%d-%H%M%S")
        yield from the_study(home)
        yield from sticky_games(home)


def the_study(home: Path) -> list[Figure]:
    peer, speed = peer_speed("pong", False)
    study = dqn("study", "atari-2013", "--home", home, "--seed", STUDY_SEED)
    scores = json.loads(Path(study["out"], "data.json").read_text())["tables"]["scores"]
    figures = [Figure(row["game"], row["score"], "points", limit=row["paper"]) for row in scores]
    seconds = Figure("The study", study["seconds"], "s", PEER_STEPS / speed, peer, 1, False)
    return [*figures, seconds]


def sticky_games(home: Path) -> list[Figure]:
    sticky = []
    for game, theirs in RAINBOW.items():
        options = ("--env", game, "--seed", STICKY_SEED, "--steps", STICKY_STEPS, "--no-publish")
        ours = dqn("run", "--home", home, *options)["evaluation"]["mean"]
        sticky.append(Figure(f"{game}, sticky actions", ours, "points", theirs, "Rainbow"))
    reached = sum(figure.judged >= 1 for figure in sticky)
    return [*sticky, Figure("Games with Rainbow's score", reached, "of 3", limit=2)]
