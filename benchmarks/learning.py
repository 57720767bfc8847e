"""What the default recipe learns on Atari. This takes hours, and `--quick` leaves it out.

The study's time is set beside Stable-Baselines3's for a million steps, at the speed that it shows
in this run, and only if every score was reached. The three games with sticky actions were not tuned
on. Their aims are Rainbow's returns after 2 million steps, from the baselines in google/dopamine.
"""

import json
import time
from pathlib import Path

from benchmarks.common import KEPT, Figure, dqn
from benchmarks.training import peer_speed

PEER_STEPS, STICKY_STEPS, SEED = 1_000_000, 1_000_000, 2013
RAINBOW = {"alien": 1134.3, "demon_attack": 1748.0, "krull": 6136.0}


def measure(quick: bool) -> list[Figure]:
    if quick:
        return []
    peer, speed = peer_speed("pong", quick)
    home = KEPT / time.strftime("%Y%m%d-%H%M%S")
    study = dqn("study", "atari-2013", "--home", home, "--seed", SEED)
    scores = json.loads(Path(study["out"], "data.json").read_text())["tables"]["scores"]
    figures = [Figure(row["game"], row["score"], "points", limit=row["paper"]) for row in scores]
    if all(figure.met for figure in figures):
        figures.append(
            Figure("The study", study["seconds"], "s", PEER_STEPS / speed, peer, 1, False)
        )

    sticky = []
    for game, theirs in RAINBOW.items():
        options = ("--env", game, "--seed", SEED, "--steps", STICKY_STEPS, "--no-publish")
        ours = dqn("run", "--home", home, *options)["evaluation"]["mean"]
        sticky.append(Figure(f"{game}, sticky actions", ours, "points", theirs, "Rainbow"))
    reached = sum(figure.judged >= 1 for figure in sticky)
    return [*figures, *sticky, Figure("Games with Rainbow's score", reached, "of 3", limit=2)]
