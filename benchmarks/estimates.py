"""Are estimates from logs honest? Pairs of a log and a policy, with the simulator as the truth.

A pair's seed draws the logged rule, its exploration, the log's size and the policy: the logged rule
without exploration, a good rule, or a poor one. Every second log has no probabilities.
"""

import dataclasses
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from benchmarks.common import Figure
from benchmarks.rules import PROBLEMS, play
from dqn_core.resources import cores
from pipeline.estimation import LogEstimate
from pipeline.estimation.estimator import estimate_policy

SEEDS = range(20)
# The episodes of a log, where they are long. Short ones come in ten times the number.
SIZES = (10, 25, 60, 60, 120)
SHORT = ("FrozenLake-v1", "Blackjack-v1")
TRUTH_EPISODES = {"FrozenLake-v1": 1500, "Blackjack-v1": 5000, "LunarLander-v3": 50}


class Pair(NamedTuple):
    estimate: LogEstimate
    truth: float
    logged_truth: float
    seconds: float

    @property
    def held(self) -> bool:
        low, high = self.estimate.ci95 or (np.inf, -np.inf)
        return low <= self.truth <= high


def try_pair(env: str, seed: int, truth_episodes: int | None = None) -> Pair:
    rng = np.random.default_rng([seed, list(PROBLEMS).index(env)])
    logged = PROBLEMS[env](rng, float(rng.choice([0.15, 0.5, 1])))
    epsilon = float(rng.choice([0, 0.05, 0.1, 0.3, 0.5]))
    episodes = int(rng.choice(SIZES)) * (10 if env in SHORT else 1)
    policy = [logged, *(PROBLEMS[env](rng, spread) for spread in (0.15, 0.6, 1.2))][rng.integers(4)]
    log_seed, truth_seed = rng.integers(2**31, size=2)

    log = play(env, logged, episodes, log_seed, epsilon)
    if seed % 2:
        log = dataclasses.replace(log, probabilities=None)
    started = time.process_time()
    time_limit = gymnasium.spec(env.rpartition(":")[2]).max_episode_steps
    estimate = estimate_policy(log, policy, time_limit=time_limit)
    seconds = time.process_time() - started
    count = truth_episodes or TRUTH_EPISODES.get(env, 150)
    truth = play(env, policy, count, truth_seed).scores.mean()
    return Pair(
        estimate, truth, play(env, logged, count, truth_seed, epsilon).scores.mean(), seconds
    )


def measure(quick: bool) -> list[Figure]:
    cases = [(env, seed) for seed in SEEDS[: 1 if quick else None] for env in PROBLEMS]
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        pairs = list(pool.map(try_pair, *zip(*cases, strict=True)))
    given = [pair for pair in pairs if pair.estimate.trusted]
    worse = [pair for pair in pairs if pair.truth < pair.logged_truth]
    better = [pair for pair in pairs if pair.truth > pair.logged_truth]
    return [
        _share("Pairs that get an interval", [pair.estimate.trusted for pair in pairs]),
        _share("Intervals that hold the truth", [pair.held for pair in given], limit=90),
        _share(
            "Worse policies that pass",
            [pair.estimate.passed for pair in worse],
            limit=5,
            higher_is_better=False,
        ),
        _share("Better policies that pass", [pair.estimate.passed for pair in better]),
        Figure("Slowest estimate", max(pair.seconds for pair in pairs), "CPU s"),
    ]


def _share(name: str, hits: list[bool], limit: float | None = None, **options: Any) -> Figure:
    share = 100 * sum(hits) / max(len(hits), 1)
    return Figure(f"{name}, of {len(hits)}", share, "%", limit=limit, **options)
