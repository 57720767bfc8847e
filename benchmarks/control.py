"""What the defaults learn outside Atari.

A score is the export's, over 100 fresh episodes, after `dqn run` with no option but `--env` and
`--seed`. The runs go one to a core. The recipe was chosen on other seeds, and of the `GAMES`
only with DoorKey. `--quick` has CartPole on one seed.
"""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import Any

from benchmarks.common import ROOT, Figure, dqn, peer_python
from benchmarks.warehouse import WAREHOUSE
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
    WAREHOUSE: 7300,
}
GAMES = ("MinAtar/Breakout-v1", "MiniGrid-LavaGapS7-v0", "MiniGrid-DoorKey-5x5-v0")
REWARD_SCALES = (1e4, 1e-4)


def trained(name: str, seed: int, *options: str, **process: Any) -> tuple[float, float]:
    """The score, and the seconds of training."""
    with tempfile.TemporaryDirectory() as home:
        options += (f"--home={home}", f"--env={name}", f"--seed={seed}", "--no-publish")
        result = dqn("run", *options, cwd=ROOT, **process)
    return result["evaluation"]["mean"], result["train_seconds"]


def _on_one_core(env: str, seed: int, *options: str) -> float:
    return trained(env, seed, *options, env=os.environ | {"DQN_CORES": "1"})[0]


def _standard(env: str, seed: int) -> Figure:
    name = f"{env.rpartition(':')[2]}, seed {seed}"
    return Figure(name, _on_one_core(env, seed), "points", limit=AIMS[env])


def _rescaled(scale: float) -> Figure:
    score = _on_one_core(WAREHOUSE, SEEDS[0], f"--env-arg=reward_scale={scale}") / scale
    return Figure(f"The warehouse, rewards times {scale:g}", score, "points", limit=AIMS[WAREHOUSE])


def _game(game: str) -> Figure:
    return Figure(game, _on_one_core(f"benchmarks.small_games:{game}", SEEDS[0]), "points")


def measure(quick: bool) -> Iterator[Figure]:
    jobs = [partial(_standard, env, seed) for env, seed in product(AIMS, SEEDS)]
    jobs += [partial(_rescaled, scale) for scale in REWARD_SCALES]
    if not quick:
        peer_python("small_games")
        jobs = [partial(_game, game) for game in GAMES] + jobs
    with ThreadPoolExecutor(cores()) as pool:
        yield from pool.map(lambda job: job(), jobs[: 1 if quick else None])
