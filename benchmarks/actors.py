"""Actors on a simulator that waits 5 ms a step, through `dqn train`, and what an actor costs.

Every run has 16 environments, and Stable-Baselines3 one for each process. All do the same updates
for each step on a network of the same size, take a tenth of their actions at random, and are timed
after the warm-up and the first updates. The Dask cluster is four worker processes on this machine.
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import ROOT, Figure, dqn, peer_python, run_json

PEERS = ROOT / "benchmarks" / "peers"
WORK = {"warmup": 400, "batch_size": 96, "update_period": 4, "hidden": [128, 128], "epsilon": 0.1}


def steps_per_second(steps: int, *options: str) -> float:
    """The speed of `dqn train` over `steps` steps, from its first row of metrics on."""
    settings = {
        "emulators": 16,
        "replay.warmup_steps": WORK["warmup"],
        "learning.batch_size": WORK["batch_size"],
        "learning.update_period": WORK["update_period"],
        "network.hidden": WORK["hidden"],
        "exploration.start": WORK["epsilon"],
        "exploration.end": WORK["epsilon"],
        "exploration.hold": 1,
        "validation.period": 0,
    }
    options += (f"--steps={1000 + steps}", *(f"--set={key}={to}" for key, to in settings.items()))
    with tempfile.TemporaryDirectory() as home:
        result = dqn("train", "--home", home, "--env=waiting:Waiting-v0", *options, cwd=PEERS)
        lines = Path(result["model_dir"]).with_name("metrics.jsonl").read_text().splitlines()
    first, last = json.loads(lines[0]), json.loads(lines[-1])
    return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])


def on_dask(steps: int) -> float:
    from distributed import LocalCluster

    options: dict[str, Any] = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with LocalCluster(n_workers=4, threads_per_worker=1, **options) as cluster:
        return steps_per_second(steps, "--actors=8", f"--cluster={cluster.scheduler_address}")


def actors_costs(env: str, rounds: int) -> list[Figure]:
    """With 16 environments in 8 actors: the bytes that they send, and the time to take them."""
    from serving.contract import TODAY
    from trainer import envs

    with envs.make_environments(envs.describe(env), TODAY, 16, actors=8) as environments:
        links = getattr(environments, "frames", environments).links  # type: ignore[union-attr]
        environments.reset(np.arange(16))
        before, started = sum(link.bytes_received for link in links), time.process_time()
        for _ in range(rounds):
            if (ended := environments.step(np.zeros(16, int)).ended).any():
                environments.reset(which=ended)
        seconds = time.process_time() - started
        sent = sum(link.bytes_received for link in links) - before
    each = {"Sent by an actor": (sent, "bytes"), "The trainer's CPU time": (1e6 * seconds, "µs")}
    return [
        Figure(f"{name} for a step, {env}", total / (16 * rounds), unit, higher_is_better=False)
        for name, (total, unit) in each.items()
    ]


def measure(quick: bool) -> list[Figure]:
    steps = 1000 if quick else 16_000
    one = steps_per_second(max(steps // 4, 1000), "--actors=1")
    eight = steps_per_second(steps, "--actors=8")
    figures = [
        Figure("8 actors", eight, "steps/s", one, "1 actor", limit=6),
        Figure("8 actors on 4 Dask workers", on_dask(steps), "steps/s", one, "1 actor", limit=6),
    ]
    races = {8: eight} if quick else {8: eight, 16: steps_per_second(steps, "--actors=16")}
    for processes, ours in races.items():
        work = json.dumps(WORK | {"steps": steps // 2})
        theirs = run_json(peer_python("sb3"), PEERS / "sb3_actors.py", processes, work)
        peer = "Stable-Baselines3 (SubprocVecEnv)"
        figures.append(Figure(f"{processes} processes each", ours, "steps/s", theirs, peer, 1.5))
    rounds = 50 if quick else 1000
    return figures + actors_costs("CartPole-v1", rounds) + actors_costs("pong", rounds)
