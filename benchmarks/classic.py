"""The classic methods beside MushroomRL, and the time that each study takes.

Both sides get the same work and take turns. Each is timed in CPU seconds on one thread, after one
round that is not counted, and the median round is reported.

- Sarsa(0.9) with accumulating traces (MushroomRL has no others), 8 tilings of 9 x 9 tiles, greedy,
  from zero weights. The time includes the environment: each side's own Gym MountainCar-v0.
- LSPI on the 20-state chain, from the same 5,000 samples to the same Q-values, with polynomials
  of degree 4. The time includes computing the features.

A study is timed as a whole command, by the clock.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

from benchmarks.common import ROOT, Figure, dqn, peer_python, run_json

SARSA: dict[str, Any] = {"tilings": 8, "tiles": 8, "lam": 0.9, "step_size": 0.3 / 8, "episodes": 10}
LSPI: dict[str, Any] = {"states": 20, "degree": 4, "discount": 0.9}


def measure(quick: bool) -> list[Figure]:
    from pipeline.studies import STUDIES

    peer_python("mushroom")
    # Idle BLAS threads spin, which would count as CPU time.
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    env |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    rounds = 1 if quick else 5
    raced = run_json(sys.executable, "-m", "benchmarks.classic", rounds, env=env, cwd=ROOT)
    figures = [
        Figure(name, ours, unit, peer, "MushroomRL", limit=8) for name, unit, ours, peer in raced
    ]
    for name in ["baird"] if quick else [name for name in STUDIES if name != "dqn-ablation"]:
        with tempfile.TemporaryDirectory() as out:
            started = time.perf_counter()
            dqn("study", name, "--out", out)
            seconds = time.perf_counter() - started
        figures.append(Figure(f"dqn study {name}", seconds, "s", limit=60, higher_is_better=False))
    return figures


def race(rounds: int) -> list[tuple[str, str, float, float]]:
    command = [peer_python("mushroom"), ROOT / "benchmarks" / "peers" / "mushroom.py"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def ask(*job: Any) -> Any:
            assert peer.stdin and peer.stdout
            print(json.dumps(job), file=peer.stdin, flush=True)
            while not (line := peer.stdout.readline()).startswith("{"):  # its banners
                if not line:
                    raise RuntimeError("MushroomRL stopped.")
            return json.loads(line)

        races = [
            ("Sarsa(lambda) on Mountain Car", "steps/s", sarsa),
            ("LSPI on the 20-state chain", "fits/s", lspi),
        ]
        figures = []
        for name, unit, play in races:
            ours, theirs = zip(*[play(ask, seed) for seed in range(rounds + 1)][1:], strict=True)
            figures.append((name, unit, median(ours), median(theirs)))
        return figures


def sarsa(ask: Callable[..., Any], seed: int) -> tuple[float, float]:
    from trainer import classic

    env = classic.problems.mountain_car()
    q = classic.Linear(
        classic.TileCoding(env.observation_space, SARSA["tilings"], SARSA["tiles"]), actions=3
    )
    rule = classic.Sarsa(SARSA["step_size"], SARSA["lam"])
    started = time.process_time()
    ours = classic.control(
        env, q, rule, episodes=SARSA["episodes"], discount=1, epsilon=0, seed=seed
    )
    seconds = time.process_time() - started
    theirs = ask("sarsa", SARSA, seed)
    for lengths in ours.lengths, theirs["lengths"]:
        if not median(lengths[-5:]) < 500:
            raise RuntimeError(f"One side did not learn: its episodes took {lengths} steps.")
    return ours.steps / seconds, sum(theirs["lengths"]) / theirs["seconds"]


def lspi(ask: Callable[..., Any], seed: int) -> tuple[float, float]:
    from trainer import classic

    chain = classic.problems.chain(LSPI["states"])
    data = chain.sample(5000, seed)
    columns = data.states, data.actions, data.rewards, data.next_states
    samples = list(zip(*(column.tolist() for column in columns), strict=True))
    q = classic.Linear(classic.Polynomials(chain.observation_space, LSPI["degree"]), actions=2)
    started = time.process_time()
    classic.lspi(data, q, discount=LSPI["discount"])
    seconds = time.process_time() - started
    theirs = ask("lspi", LSPI | {"samples": samples}, seed)
    np.testing.assert_allclose(q(chain.states), theirs["q"], atol=1e-6)
    return 1 / seconds, 1 / theirs["seconds"]


if __name__ == "__main__":
    print(json.dumps(race(int(sys.argv[1]))))
