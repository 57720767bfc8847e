"""Learning from the logs of a half-trained DQN that takes random actions, beside d3rlpy.

Our time is that of the whole command. d3rlpy's discrete CQL then gets twice as long, and all of
the log, where we hold a quarter out. Trials go side by side on one core each, and every score is
that of greedy play in the simulator. `--quick` runs one small trial.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import ROOT, Figure, dqn, peer_python, run_json
from benchmarks.rules import Rule, play
from benchmarks.warehouse import WAREHOUSE
from dqn_core.resources import cores
from serving.contract import Interface
from trainer.experience.logs import Log, read

SEEDS = (0, 1, 2)
EPSILON, EPISODES, PEER_TIME = 0.2, 100, 2


class Case(NamedTuple):
    env: str
    logger_steps: int  # for which the policy that makes the log is trained
    episodes: int


class Scores(NamedTuple):
    logged: float
    ours: float
    peer: float
    seconds: float


CASES = (
    Case("LunarLander-v3", 32_000, 150),
    Case("CartPole-v1", 8_000, 300),
    Case(WAREHOUSE, 2_000, 300),
)


def measure(quick: bool) -> Iterator[Figure]:
    cases, seeds = (CASES[-1:], SEEDS[:1]) if quick else (CASES, SEEDS)
    peer_python("d3rlpy")
    free = sorted(os.sched_getaffinity(0))[: cores()]
    with ThreadPoolExecutor(len(free), "", lambda: os.sched_setaffinity(0, {free.pop()})) as pool:
        trials = {case: [pool.submit(_try, case, seed, quick) for seed in seeds] for case in cases}
        for case, futures in trials.items():
            yield from _figures(case, [future.result() for future in futures])


def _figures(case: Case, scores: list[Scores]) -> Iterator[Figure]:
    name, mean = case.env.rpartition(":")[2], Scores(*np.mean(scores, axis=0))
    for seed, one in zip(SEEDS, scores, strict=False):
        title = f"{name}, seed {seed}: gain over the log's {one.logged:,.0f}"
        yield Figure(title, one.ours - one.logged, "points", limit=0)
    title = f"{name}: lead over the {mean.peer:,.0f} of d3rlpy with twice the time"
    yield Figure(title, mean.ours - mean.peer, "points", limit=0)
    yield Figure(f"{name}: training", mean.seconds, "s")


def _try(case: Case, seed: int, quick: bool) -> Scores:
    with tempfile.TemporaryDirectory() as scratch:
        home, data = ["--home", scratch], Path(scratch, "log")
        recipe = ["--env", case.env, "--steps", case.logger_steps, "--set=validation.period=0"]
        logger = dqn("train", *home, *recipe, "--seed", seed, cwd=ROOT)["model_dir"]
        record(logger, data, case.episodes, EPSILON, seed)
        log = read(data)

        started = time.time()
        steps = ["--steps", 2_000] if quick else []
        model = dqn("train", *home, "--data", data, "--seed", seed, *steps, cwd=ROOT)["model_dir"]
        seconds = time.time() - started
        peer = _peer(log, seed, PEER_TIME * seconds, Path(scratch))
        ours, theirs = (
            play(case.env, rule, EPISODES, seed).scores.mean() for rule in (_rule(model), peer)
        )
    return Scores(log.scores.mean(), ours, theirs, seconds)


def record(model: Path | str, data: Path, episodes: int, epsilon: float, seed: int) -> None:
    options = ["--episodes", episodes, "--seed", seed, f"--set=epsilon={epsilon}", "--no-videos"]
    dqn("evaluate", model, "--home", data.parent, "--record", data, *options, cwd=ROOT)


def _rule(model_dir: str) -> Rule:
    from serving.policy import Policy

    policy = Policy(model_dir)
    return lambda batch: policy.run(batch)[0]


def _peer(log: Log, seed: int, seconds: float, scratch: Path) -> Rule:
    """d3rlpy knows no masks, so its policy is kept to them here."""
    interface, files = log.interface, [scratch / "log.npz", scratch / "peer.npz"]
    np.savez(
        files[0],
        observations=_flat(log.observations[:], interface),
        actions=log.actions,
        rewards=log.rewards,
        terminals=log.terminated,
        timeouts=log.last & ~log.terminated,
        action_size=len(interface.actions),
    )
    script = ROOT / "benchmarks/peers/d3rlpy_cql.py"
    run_json(peer_python("d3rlpy"), script, files[0], seed, time.time() + seconds, files[1])
    mean, deviation, *layers = np.load(files[1]).values()

    def rule(batch: np.ndarray) -> np.ndarray:
        x = (_flat(batch, interface) - mean) / deviation
        for kernel, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
            x = np.maximum(x @ kernel.T + bias, 0)
        q_values, legal = x @ layers[-2].T + layers[-1], interface.legal(batch)
        return np.where(True if legal is None else legal, q_values, -np.inf).argmax(axis=1)

    return rule


def _flat(batch: np.ndarray, interface: Interface) -> np.ndarray:
    """As Gymnasium flattens an observation, with a one-hot code for a category."""
    columns = []
    for name, values in interface.split(batch).items():
        if categories := interface.categories.get(name):
            [(first, count)] = categories
            values = np.eye(count)[values - first]
        columns.append(values.reshape(len(batch), -1))
    return np.hstack(columns, dtype=np.float32)
