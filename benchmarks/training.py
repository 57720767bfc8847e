"""Training on the same work as Stable-Baselines3: the 2015 network, 32 samples for every 4 steps.

Our speed depends on how much the screens repeat, and a trained player's repeat least. So our replay
starts with a recording of the default recipe's play after 200,000 steps. The players are trained on
first use, and kept in `artifacts/benchmarks`. The peer's speed does not depend on the screens.

Both sides take a tenth of their actions at random, without sticky actions, and are timed after
the warm-up and the first updates. The peer's set-ups are tried briefly, and the best is timed.
`--quick` uses the example's player, and Pong alone.
"""

import json
import tempfile
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.common import KEPT, ROOT, Figure, dqn, peer_python, run_json

PEER = "Stable-Baselines3"
GAMES = ("pong", "seaquest", "beam_rider")
PLAYER_STEPS, RECORDED_EPISODES = 200_000, 20
SET_UPS = ("dummy:1", "dummy:4", "dummy:16", "subproc:4", "subproc:8", "subproc:16")


def steps_per_second(steps: int, *options: str, **process: Any) -> float:
    """The speed of `dqn train` over `steps` steps, after the first 1,000."""
    with tempfile.TemporaryDirectory() as home:
        settings = ("replay.warmup_steps=900", "exploration.start=0.1", "exploration.end=0.1")
        sets = [f"--set={setting}" for setting in (*settings, "exploration.waits_for_reward=false")]
        result = dqn("train", "--home", home, "--steps", 1000 + steps, *sets, *options, **process)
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


def recording(game: str, quick: bool) -> Path:
    """A log of a trained player's episodes."""
    folder = KEPT / "players" / f"{game}{'-example' if quick else ''}-log"
    player = ROOT / "examples/pong"
    if not quick:
        training = ("--env", game, "--steps", PLAYER_STEPS, "--set=checkpoint.keep_replay=false")
        player = dqn("train", "--home", folder.parent, *training)["model_dir"]
    options = ("--episodes", RECORDED_EPISODES, "--set=max_frames=4000", "--record", folder)
    dqn("evaluate", player, "--home", folder.parent, *options)
    return folder


def measure(quick: bool) -> list[Figure]:
    logs = {game: recording(game, quick) for game in (GAMES[:1] if quick else GAMES)}
    figures = []
    for game, log in logs.items():
        name, theirs = peer_speed(game, quick)
        options = ("--preset=nature2015", f"--env={game}", f"--data={log}")
        plain = ("--set=data.steps=16", "--set=learning.conservative=0")
        ours = steps_per_second(1000 if quick else 3000, *options, *plain)
        figures.append(Figure(f"Same work, {game}", ours, "steps/s", theirs, name, limit=2))
    return [
        *figures,
        Figure("The mean ratio", fmean(one.judged for one in figures), "times", limit=3),
    ]
