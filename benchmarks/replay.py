"""The papers' replay of a million steps: its memory, its sampling, and its checkpoints.

It is filled with random frames, not by playing. A run writes each step to disk once, so the cost of
its checkpoints is that of writing the whole replay, plus the learner and the priorities each time.
`--quick` uses a tenth of the size.
"""

import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import Figure
from benchmarks.training import steps_per_second


def measure(quick: bool) -> list[Figure]:
    from trainer.dqn.loop import Loop
    from trainer.envs import Timestep
    from trainer.runs.checkpoint import Checkpoints
    from trainer.runs.plan import plan

    capacity, count = 100_000 if quick else 1_000_000, 500
    run_seconds = capacity / steps_per_second(1000, "--preset=nature2015")
    with tempfile.TemporaryDirectory() as home:
        overrides = {"replay.capacity": capacity, "emulators": count}
        planned = plan(home=Path(home), preset="nature2015", overrides=overrides)
        loop = Loop(planned.layout, planned.settings)
        states = loop.rng.integers(256, size=(count, *planned.layout.shape), dtype=np.uint8)
        no = np.zeros(count, bool)
        step = Timestep(states, np.ones(count), no, no, no)
        loop.replay.begin(np.arange(count), states)

        def sampling_after(steps: int) -> float:
            while loop.replay.count < steps:
                loop.replay.add(np.zeros(count, int), step)
            times = []
            for _ in range(300):
                started = time.perf_counter()
                loop.replay.transitions(loop.replay.sample(32, loop.rng)[0])
                times.append(time.perf_counter() - started)
            return 1000 * float(np.median(times))

        small, full = sampling_after(capacity // 50), sampling_after(loop.replay.size)
        checkpoints, seconds = Checkpoints(planned.run, loop), []
        for loop.counters.step in (1, 2):
            started = time.perf_counter()
            checkpoints.save()
            seconds.append(time.perf_counter() - started)
    saving = seconds[0] + seconds[1] * run_seconds / planned.settings.checkpoint.seconds
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    cost = partial(Figure, higher_is_better=False)
    return [
        cost("Replay, each step", loop.replay.slot_bytes / 1000, "kB", limit=7.2),
        cost(f"Peak memory, {capacity:,} steps", peak, "GB", limit=9),
        cost("Sampling 32, full", full, "ms", small, "2% full", limit=1.25),
        cost("Checkpoints' share of a run", 100 * saving / run_seconds, "%", limit=5),
    ]
