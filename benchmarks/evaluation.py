"""Evaluation: against Stable-Baselines3 and bare play, on more workers, and its fixed costs.

Both sides play whole episodes greedily with an untrained network: Pong with sticky actions and the
2015 network, and MountainCar, whose episodes then all last 200 steps, with two layers of 64. Each
is timed as a whole process, so ours includes its start-up, random play and its report with videos.
The peer first tries several numbers of environments, in one process and in a process each, and
then plays with its fastest. Steps of episodes that do not count are counted for neither.

Bare play is the environment and the network alone, in a process on each core at once. Beside it,
and for scaling, stands our playing alone: a job's time less that of a one-step job. One worker is
pinned to one core. Memory is the largest resident size of any process of the job.
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import ROOT, Figure, peer_python, run_json
from dqn_core.resources import cores
from pipeline.evaluation.launcher import ONE_CORE

PEER, BARE = (ROOT / "benchmarks/peers" / name for name in ("sb3_evaluate.py", "bare_play.py"))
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
        pong = nature_model(Path(scratch, "pong"))
        car = _small_model(Path(scratch, "car"), "MountainCar-v0")
        start_up = _job(pong, 1, "--set=max_frames=4", "--no-videos")["seconds"]
        atari = _job(pong, 4 if quick else 128)
        vectors = _job(car, 200 if quick else 4800)
        fixed = start_up + atari["wall"] - atari["seconds"]
        return [
            *_speed(pong, atari, start_up, trial_steps=64 if quick else 1600),
            *_speed(car, vectors, start_up, trial_steps=640 if quick else 32_000),
            _scaling(pong, atari, start_up),
            Figure("evaluate, start-up and report", fixed, "s", limit=15, higher_is_better=False),
            *_growth(pong, max_frames=8 if quick else 200),
            *_gathering(Path(scratch, "many"), count=5000 if quick else 100_000),
        ]


def _small_model(model_dir: Path, env: str) -> Path:
    from tests.models import _export, tf

    rng = np.random.default_rng(0)
    shapes = [(2, 64), (64, 64), (64, 3)]
    kernels = [tf.Variable(rng.normal(0, 0.1, shape), dtype=tf.float32) for shape in shapes]
    biases = [tf.Variable(rng.normal(0, 0.1, shape[1]), dtype=tf.float32) for shape in shapes]

    def q_function(x: Any) -> Any:
        for kernel, bias in zip(kernels[:-1], biases, strict=False):
            x = tf.nn.relu(tf.nn.bias_add(x @ kernel, bias))
        return tf.nn.bias_add(x @ kernels[-1], biases[-1])

    return _export(model_dir, env, q_function, kernels + biases, {"layers": 2}, None)


def _speed(model: Path, ours: dict[str, Any], start_up: float, trial_steps: int) -> list[Figure]:
    env, episodes, peer = ours["game"], ours["episodes"], (peer_python("sb3"), PEER, ours["game"])
    best = max(run_json(*peer, "tune", trial_steps), key=lambda tried: tried["steps_per_second"])
    started = time.perf_counter()
    theirs = run_json(*peer, "play", best["kind"], best["count"], episodes)
    peer_speed = theirs["steps"] / (time.perf_counter() - started)
    peer_name = f"Stable-Baselines3 ({best['count']} environments, {best['kind']})"

    environment = os.environ | ONE_CORE | {"PYTHONPATH": str(ROOT)}
    command = (sys.executable, BARE, model, 8 * trial_steps)
    with ThreadPoolExecutor(cores()) as pool:
        bare = sum(pool.map(lambda _: run_json(*command, env=environment), range(cores())))
    whole, name = ours["steps"] / ours["wall"], f"evaluate {episodes:,} episodes of {env}"
    playing = _playing(ours, start_up)
    return [
        Figure(name, whole, "steps/s", peer_speed, peer_name, 2.5),
        Figure(f"{name}, playing alone", playing, "steps/s", bare, "bare play", 0.85),
    ]


def _scaling(model: Path, ours: dict[str, Any], start_up: float) -> Figure:
    episodes, one_core = ours["episodes"], {min(os.sched_getaffinity(0))}
    two = ours if cores() == 2 else _job(model, episodes, "--workers=2", "--no-videos")
    one = _job(model, max(episodes // 4, 1), "--workers=1", "--no-videos", pinned=one_core)
    speeds = [_playing(job, start_up) for job in (two, one)]
    return Figure(
        "evaluate, two workers", speeds[0], "steps/s", speeds[1], "one worker on one core", 1.8
    )


def _playing(job: dict[str, Any], start_up: float) -> float:
    return job["steps"] / (job["seconds"] - start_up)


def _growth(model: Path, max_frames: int) -> list[Figure]:
    flags = ("--workers=2", f"--set=max_frames={max_frames}", "--no-videos")
    few, many = (_job(model, episodes, *flags) for episodes in (32, 320))
    return [
        Figure(
            f"evaluate 320 short episodes, {what}",
            many[key],
            unit,
            few[key],
            "32 episodes",
            limit,
            False,
        )
        for what, key, unit, limit in (("time", "wall", "s", 10), ("memory", "peak_mb", "MB", 1.03))
    ]


def _gathering(out: Path, count: int) -> list[Figure]:
    from pipeline.evaluation.episodes import EpisodeStore
    from pipeline.evaluation.results import gather
    from pipeline.evaluation.storage import Location
    from pipeline.report import write_report
    from tests.evaluations import series, store_scores

    played = series()
    folder = store_scores(out, played, np.random.default_rng(0).gamma(2, 500, count))
    started = time.perf_counter()
    gather(played, EpisodeStore(folder, count), Location.of(out), [], new_episodes=0, seconds=0)
    write_report(out, out / "report.html", videos=False)
    seconds = time.perf_counter() - started
    return [
        Figure(
            f"gather and report {count:,} episodes", seconds, "s", limit=10, higher_is_better=False
        )
    ]


def _job(model: Path, episodes: int, *flags: str, pinned: set[int] | None = None) -> dict[str, Any]:
    """The result of `dqn evaluate`, with the seconds of the whole process as `wall`."""
    with tempfile.TemporaryDirectory() as out:
        command = ["-m", "pipeline", "evaluate", model, f"--episodes={episodes}", f"--out={out}"]
        started = time.perf_counter()
        result = run_json(
            *(sys.executable, "-c", WITH_PEAK, sys.executable, *command, *flags, "--json"),
            preexec_fn=pinned and (lambda: os.sched_setaffinity(0, pinned)),
        )
        return result | {"wall": time.perf_counter() - started}
