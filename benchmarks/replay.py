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
import psutil

from benchmarks.common import Figure, timed
from benchmarks.training import steps_per_second


def measure(quick: bool) -> list[Figure]:
    from trainer.envs import Timestep
    from trainer.experience.sizes import slot_bytes
    from trainer.runs.checkpoint import Checkpoints
    from trainer.runs.parts import Parts
    from trainer.runs.plan import plan

    capacity, count = 100_000 if quick else 1_000_000, 500
    run_seconds = capacity / steps_per_second(1000, "--preset=nature2015")
    with tempfile.TemporaryDirectory() as home:
        overrides = {"replay.capacity": capacity, "emulators": count}
        planned = plan(home=Path(home), preset="nature2015", overrides=overrides)
        parts, rng = Parts(planned), np.random.default_rng(0)
        states = rng.integers(256, size=(count, *planned.layout.row.shape), dtype=np.uint8)
        no = np.zeros(count, bool)
        step = Timestep(states, np.ones(count), no, no, no)
        parts.replay.begin(np.arange(count), states)

        def sampling_after(steps: int) -> float:
            while parts.replay.count < steps:
                parts.replay.add(np.zeros(count, int), step)
            times = []
            for _ in range(300):
                started = time.perf_counter()
                parts.replay.transitions(parts.replay.sample(32, rng)[0], 1, 0.99)
                times.append(time.perf_counter() - started)
            return 1000 * float(np.median(times))

        small, before = sampling_after(capacity // 50), psutil.Process().memory_info().rss
        full = sampling_after(parts.replay.size)
        grown = psutil.Process().memory_info().rss - before
        checkpoints, seconds = Checkpoints(planned.run, slot_bytes(planned.layout)), []
        for saved in (1, 2):
            parts.loop.counters.step = saved
            seconds.append(timed(lambda: parts.save(checkpoints)))
    saving = seconds[0] + seconds[1] * run_seconds / planned.settings.checkpoint.seconds
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    cost = partial(Figure, higher_is_better=False)
    return [
        cost(
            "Replay, each step",
            grown / (parts.replay.size - capacity // 50) / 1000,
            "kB",
            limit=7.2,
        ),
        cost(f"Peak memory, {capacity:,} steps", peak, "GB", limit=9),
        cost("Sampling 32, full", full, "ms", small, "2% full", limit=1.25),
        cost("Checkpoints' share of a run", 100 * saving / run_seconds, "%", limit=5),
    ]
