"""The defaults outside Atari: their scores, and their time beside Stable-Baselines3's zoo.

A score is the export's, over 100 fresh episodes, after `dqn train` with no option but `--env` and
`--seed`. Those runs go one to a core. A time is that of the training loop with `--target-score`, on
a quiet machine, and counts only if 100 fresh episodes then have the score. The peer's is for its
whole recipe, from its speed over 2,048 steps. `--quick` has CartPole on one seed.
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

from benchmarks.common import ROOT, Figure, dqn, peer_python, run_json
from dqn_core.resources import cores

SEEDS = (101, 102, 103)
AIMS = {
    "CartPole-v1": 475,
    "Acrobot-v1": -85,
    "MountainCar-v0": -110,
    "LunarLander-v3": 200,
    "Taxi": 7,
    "CliffWalking": -13,
    "FrozenLake-v1": 0.7,
}
IN_THE_ZOO = list(AIMS)[:4]


def _trained(name: str, seed: int, *options: str, **process: Any) -> tuple[float, float]:
    """The score, and the seconds of training."""
    with tempfile.TemporaryDirectory() as home:
        result = dqn(
            "run",
            "--home",
            home,
            "--no-publish",
            "--env",
            name,
            "--seed",
            seed,
            *options,
            **process,
        )
    return result["evaluation"]["mean"], result["train_seconds"]


def _score(env: str, seed: int) -> Figure:
    score, _ = _trained(env, seed, env=os.environ | {"DQN_CORES": "1"})
    return Figure(f"{env}, seed {seed}", score, "points", limit=AIMS[env])


def _race(env: str) -> list[Figure]:
    theirs = run_json(peer_python("sb3"), ROOT / "benchmarks/peers/sb3_control.py", env, 2048)
    score, seconds = _trained(env, SEEDS[0], f"--target-score={AIMS[env]}")
    reached = Figure(f"{env}, stopped at its target", score, "points", limit=AIMS[env])
    if not reached.met:
        return [reached]
    return [reached, Figure(f"{env}, time", seconds, "s", theirs, "the zoo's recipe", 0.5, False)]


def measure(quick: bool) -> list[Figure]:
    runs = list(product(AIMS, SEEDS))[: 1 if quick else None]
    with ThreadPoolExecutor(cores()) as pool:
        scores = list(pool.map(lambda run: _score(*run), runs))
    return scores + [figure for env in IN_THE_ZOO[: 1 if quick else None] for figure in _race(env)]
