"""Evaluation: against Stable-Baselines3, on more workers, on more games, and its fixed costs.

Both sides play whole games of Pong, greedily and with sticky actions, with an untrained 2015
network. Each is timed as a whole process, so ours includes its start-up and its report with two
videos. The peer first tries several numbers of emulators, in one process and in a process each,
and then plays with its fastest. Steps of games that do not count are counted for neither.

Scaling is judged on the playing alone, which is a job's time less that of a one-step job. One
worker is pinned to one core. Memory is the largest resident size of any process of the job.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import ROOT, Figure, peer_python, run_json

PEER = ROOT / "benchmarks/peers/sb3_evaluate.py"
# Runs a command, and adds to its result the peak memory of the processes under it.
WITH_PEAK = """
import json, resource, subprocess, sys
result = json.loads(subprocess.check_output(sys.argv[1:]))
result["peak_mb"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(json.dumps(result))
"""


def measure(quick: bool) -> list[Figure]:
    from tests.models import nature_model

    with tempfile.TemporaryDirectory() as scratch:
        model = nature_model(Path(scratch, "model"))
        return [
            *_speed(model, games=32 if quick else 256, quick=quick),
            *_growth(model, max_frames=100 if quick else 400),
            *_gathering(Path(scratch, "many")),
        ]


def _speed(model: Path, games: int, quick: bool) -> list[Figure]:
    tried = run_json(peer_python("sb3"), PEER, "tune", 640 if quick else 3200)
    best = max(tried, key=lambda set_up: set_up["steps_per_second"])
    started = time.perf_counter()
    theirs = run_json(peer_python("sb3"), PEER, "play", best["kind"], best["count"], games)
    peer = theirs["steps"] / (time.perf_counter() - started)
    peer_name = f"Stable-Baselines3 ({best['count']} emulators, {best['kind']})"

    ours = _job(model, games)
    start_up = _job(model, 1, "--set=max_frames=4", "--no-videos")["seconds"]
    one_core = {min(os.sched_getaffinity(0))}
    two = ours if len(os.sched_getaffinity(0)) == 2 else _job(model, games, "--workers=2")
    one = _job(model, games // 2, "--workers=1", "--no-videos", cores=one_core)
    playing = [job["steps"] / (job["seconds"] - start_up) for job in (two, one)]
    fixed = start_up + ours["wall"] - ours["seconds"]
    return [
        Figure(
            f"evaluate {games} games", ours["steps"] / ours["wall"], "steps/s", peer, peer_name, 2.5
        ),
        Figure(
            "evaluate, two workers",
            playing[0],
            "steps/s",
            playing[1],
            "one worker on one core",
            1.8,
        ),
        Figure("evaluate, start-up and report", fixed, "s", limit=15, higher_is_better=False),
    ]


def _growth(model: Path, max_frames: int) -> list[Figure]:
    flags = ("--workers=2", f"--set=max_frames={max_frames}", "--no-videos")
    few, many = (_job(model, games, *flags) for games in (32, 320))
    return [
        Figure(
            f"evaluate 320 short games, {what}", many[key], unit, few[key], "32 games", limit, False
        )
        for what, key, unit, limit in (("time", "wall", "s", 10), ("memory", "peak_mb", "MB", 1.03))
    ]


def _gathering(out: Path) -> list[Figure]:
    from pipeline.evaluation.episodes import EpisodeStore
    from pipeline.evaluation.results import gather
    from pipeline.evaluation.storage import Location
    from pipeline.report import write_report
    from tests.evaluations import series, store_scores

    count, played = 100_000, series()
    folder = store_scores(out, played, np.random.default_rng(0).gamma(2, 500, count))
    started = time.perf_counter()
    gather(played, EpisodeStore(folder, count), Location.of(out), [], new_episodes=0, seconds=0)
    write_report(out, out / "report.html", videos=False)
    seconds = time.perf_counter() - started
    return [
        Figure("gather and report 100,000 games", seconds, "s", limit=10, higher_is_better=False)
    ]


def _job(model: Path, games: int, *flags: str, cores: set[int] | None = None) -> dict[str, Any]:
    """The result of `dqn evaluate`, with the seconds of the whole process as `wall`."""
    with tempfile.TemporaryDirectory() as out:
        command = ["-m", "pipeline", "evaluate", model, f"--episodes={games}", f"--out={out}"]
        started = time.perf_counter()
        result = run_json(
            *(sys.executable, "-c", WITH_PEAK, sys.executable, *command, *flags, "--json"),
            preexec_fn=cores and (lambda: os.sched_setaffinity(0, cores)),
        )
        return result | {"wall": time.perf_counter() - started}
