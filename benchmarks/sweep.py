"""A sweep of 8 short runs, against the same runs one after another.

The sweep is timed whole: with its start, its evaluations, its report, and three more runs that
confirm the winner. The other side is 8 commands that may use every core. One figure has them
train only, and the other also evaluate each model, as choosing among them takes.
"""

import tempfile
import time
from itertools import product

from benchmarks.common import Figure, dqn

RATES = ("2.5e-4", "5e-4", "1e-3", "2e-3")
SEEDS = 2
EPISODES = 100


def measure(quick: bool) -> list[Figure]:
    rates = RATES[:1] if quick else RATES
    shared: tuple[str, ...] = ("--env=catch", f"--steps={2000 if quick else 10_000}")
    with tempfile.TemporaryDirectory() as home:
        shared += (f"--home={home}",)
        varied = (f"--vary=optimizer.learning_rate={','.join(rates)}", f"--seeds={SEEDS}")
        started = time.perf_counter()
        swept = dqn("sweep", *shared, *varied, f"--episodes={EPISODES}")
        ours = time.perf_counter() - started
        if failed := [run["detail"] for run in swept["runs"] if run["status"] != "finished"]:
            raise RuntimeError(f"A run of the sweep did not finish: {failed[0]}")

        training = evaluating = 0.0
        for rate, seed in product(rates, range(SEEDS)):
            started = time.perf_counter()
            run = dqn("train", *shared, f"--set=optimizer.learning_rate={rate}", f"--seed={seed}")
            trained = time.perf_counter()
            dqn("evaluate", run["model_dir"], f"--home={home}", f"--episodes={EPISODES}")
            training += trained - started
            evaluating += time.perf_counter() - trained

    count = len(rates) * SEEDS
    peers = {"dqn train": training, "dqn train, then dqn evaluate": training + evaluating}
    return [
        Figure(
            f"{count} short runs", 60 * count / ours, "runs/min", 60 * count / seconds, name, 1.8
        )
        for name, seconds in peers.items()
    ]
