"""Training on the same work as Stable-Baselines3: the 2015 network, 32 samples for every 4 steps.

Both sides take a tenth of their actions at random, without sticky actions, and are timed after
the warm-up and the first updates. The peer's set-ups are tried briefly, and the best is timed.
"""

import json
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.common import ROOT, Figure, dqn, peer_python, run_json

PEER = "Stable-Baselines3"
# Our speed depends on how much a game's screens repeat. Beam Rider's do so little.
GAMES = {"pong": 2, "breakout": 2, "beam_rider": None}
SET_UPS = ("dummy:1", "dummy:4", "dummy:16", "subproc:4", "subproc:8", "subproc:16")


def steps_per_second(steps: int, *options: str) -> float:
    """The speed of `dqn train` over `steps` steps, after the first 1,000."""
    with tempfile.TemporaryDirectory() as home:
        settings = ("replay.warmup_steps=900", "exploration.start=0.1", "exploration.end=0.1")
        sets = [f"--set={setting}" for setting in settings]
        result = dqn("train", "--home", home, "--steps", 1000 + steps, *sets, *options)
        lines = Path(result["model_dir"]).with_name("metrics.jsonl").read_text().splitlines()
    first, last = json.loads(lines[0]), json.loads(lines[-1])
    return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])


@cache
def peer_speed(game: str, quick: bool) -> tuple[str, float]:
    """The peer's best set-up, and its agent steps a second."""
    set_up = _best_set_up(quick)
    return f"{PEER} ({set_up})", _peer_speeds(game, 400 if quick else 1600, set_up)[set_up]


@cache
def _best_set_up(quick: bool) -> str:
    speeds = _peer_speeds("pong", 160 if quick else 320, *SET_UPS)
    return max(speeds, key=speeds.__getitem__)


def _peer_speeds(game: str, steps: int, *set_ups: str) -> dict[str, float]:
    script = ROOT / "benchmarks/peers/sb3_train.py"
    return run_json(peer_python("sb3"), script, game, 96, steps, *set_ups)


def measure(quick: bool) -> list[Figure]:
    figures = []
    for game, limit in GAMES.items():
        name, theirs = peer_speed(game, quick)
        ours = steps_per_second(1000 if quick else 3000, "--preset=nature2015", f"--env={game}")
        figures.append(Figure(f"Same work, {game}", ours, "steps/s", theirs, name, limit))
    return figures
