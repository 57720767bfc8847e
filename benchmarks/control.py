"""The defaults outside Atari: their scores, and their time beside Stable-Baselines3's zoo.

A score is the export's, over 100 fresh episodes, after `dqn run` with no option but `--env` and
`--seed`. Those runs go one to a core. The recipe was chosen on other seeds, and without the two
`UNSEEN` games. A time is that of the training loop with `--target-score`, on a quiet machine, and
counts only if 100 fresh episodes then have the score. The peer's is for its whole recipe, from its
speed over 2,048 steps. `--quick` has CartPole on one seed.
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import Any

from benchmarks.common import ROOT, Figure, dqn, peer_python, run_json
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
IN_THE_ZOO = list(AIMS)[:4]
UNSEEN = ("MinAtar/Breakout-v1", "MiniGrid-DoorKey-5x5-v0")
REWARD_SCALES = (1e4, 1e-4)


def _trained(name: str, seed: int, *options: str, **process: Any) -> tuple[float, float]:
    """The score, and the seconds of training."""
    with tempfile.TemporaryDirectory() as home:
        options += (f"--home={home}", f"--env={name}", f"--seed={seed}", "--no-publish")
        result = dqn("run", *options, cwd=ROOT, **process)
    return result["evaluation"]["mean"], result["train_seconds"]


def _on_one_core(env: str, seed: int, *options: str) -> float:
    return _trained(env, seed, *options, env=os.environ | {"DQN_CORES": "1"})[0]


def _standard(env: str, seed: int) -> Figure:
    name = f"{env.rpartition(':')[2]}, seed {seed}"
    return Figure(name, _on_one_core(env, seed), "points", limit=AIMS[env])


def _rescaled(scale: float) -> Figure:
    score = _on_one_core(WAREHOUSE, SEEDS[0], f"--env-arg=reward_scale={scale}") / scale
    return Figure(f"The warehouse, rewards times {scale:g}", score, "points", limit=AIMS[WAREHOUSE])


def _unseen(game: str) -> Figure:
    return Figure(game, _on_one_core(f"benchmarks.small_games:{game}", SEEDS[0]), "points")


def _race(env: str) -> list[Figure]:
    theirs = run_json(peer_python("sb3"), ROOT / "benchmarks/peers/sb3_control.py", env, 2048)
    score, seconds = _trained(env, SEEDS[0], f"--target-score={AIMS[env]}")
    reached = Figure(f"{env}, stopped at its target", score, "points", limit=AIMS[env])
    if not reached.met:
        return [reached]
    return [reached, Figure(f"{env}, time", seconds, "s", theirs, "the zoo's recipe", 0.5, False)]


def measure(quick: bool) -> list[Figure]:
    if quick:
        return [_standard(IN_THE_ZOO[0], SEEDS[0]), *_race(IN_THE_ZOO[0])]
    peer_python("small_games")
    jobs = [partial(_unseen, game) for game in UNSEEN]
    jobs += [partial(_standard, env, seed) for env, seed in product(AIMS, SEEDS)]
    jobs += [partial(_rescaled, scale) for scale in REWARD_SCALES]
    with ThreadPoolExecutor(cores()) as pool:
        scores = list(pool.map(lambda job: job(), jobs))
    return scores + [figure for env in IN_THE_ZOO for figure in _race(env)]
