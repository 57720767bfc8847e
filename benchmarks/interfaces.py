"""Training on inputs that nothing was tuned on, and each quick command beside its Python call.

A command's time includes starting Python. A call's does not, and is that of its second use.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import dqn
from benchmarks.common import ROOT, Figure, timed
from benchmarks.training import steps_per_second

EXAMPLE = ROOT / "examples/pong"
TRAINING = {
    "Pong": (),
    "Seaquest": ("--env=seaquest",),
    "C51 on 18 actions": ("--set=network.atoms=51", "--set=full_action_space=true"),
    "1 emulator": ("--set=emulators=1",),
    "64 emulators": ("--set=emulators=64",),
    "CartPole": ("--env=CartPole-v1",),
}


def _command(*arguments: object, status: int = 0) -> None:
    command = [sys.executable, "-m", "pipeline", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != status:
        raise RuntimeError(done.stderr)


def measure(quick: bool) -> list[Figure]:
    figures = [
        Figure(f"fast, {name}", steps_per_second(1000 if quick else 3000, *options), "steps/s")
        for name, options in TRAINING.items()
    ]
    cost = partial(Figure, unit="s", higher_is_better=False)
    figures += [
        cost("dqn --help", timed(lambda: _command("--help")), limit=1),
        cost("A bad setting", timed(lambda: _command("run", "--set=x=1", status=2)), limit=1),
    ]

    with tempfile.TemporaryDirectory() as home, dqn.Server(EXAMPLE, port=0) as server:
        client, at = dqn.Client("pong", server.address), ("--server", server.address)
        run_id = dqn.train(home=home, env="catch", steps=1000).run_id
        pairs: dict[str, tuple[tuple[object, ...], Callable[[], object]]] = {
            "export": (("export", run_id), partial(dqn.export, run_id, home=home)),
            "doctor": (("doctor", *at), partial(dqn.doctor, home=home, server=server.address)),
        }
        for rows in (1, 1000):
            frames = np.random.default_rng(0).integers(256, size=(rows, 84, 84, 4), dtype=np.uint8)
            np.save(file := Path(home, f"{rows}.npy"), frames)
            pairs[f"query of {rows:,}"] = (("query", file, *at), partial(client.predict, frames))
        for name, (arguments, call) in pairs.items():
            call()
            figures += [
                cost(f"{name}, command", timed(partial(_command, *arguments, "--home", home))),
                cost(f"{name}, Python", timed(call)),
            ]
        client.close()
    return figures
