"""What the environment and the network alone allow, on one core: steps a second.

bare_play.py MODEL_DIR STEPS

It steps 16 bare environments with the model's actions. On Atari that is four frames of the
emulator and the two grey screens that are kept, with no resizing and no stacking. Nothing is
checked, counted or stored, and loading is not timed.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from ale_py import ALEInterface, LoggerMode, roms

from serving.observations import noise
from serving.policy import Policy

BATCH = 16


def atari(policy: Policy, rounds: int) -> float:
    interface = policy.manifest.interface
    ALEInterface.setLoggerMode(LoggerMode.Error)
    emulators = [ALEInterface() for _ in range(BATCH)]
    for emulator in emulators:
        emulator.loadROM(Path(str(roms.get_rom_path(interface.env))))
    buttons, screen = emulators[0].getMinimalActionSet(), emulators[0].getScreenGrayscale()
    stacks = noise(interface, BATCH)
    started = time.perf_counter()
    for _ in range(rounds):
        for emulator, action in zip(emulators, policy.run(stacks)[0].tolist(), strict=True):
            for frame in range(interface.frame_skip):
                emulator.act(buttons[action])
                if frame >= interface.frame_skip - 2:
                    emulator.getScreenGrayscale(screen)
            if emulator.game_over():
                emulator.reset_game()
    return time.perf_counter() - started


def vectors(policy: Policy, rounds: int) -> float:
    name = policy.manifest.interface.env
    envs: list[Any] = [gymnasium.make(name, disable_env_checker=True) for _ in range(BATCH)]
    observations = np.array([env.reset(seed=seed)[0] for seed, env in enumerate(envs)])
    started = time.perf_counter()
    for _ in range(rounds):
        for at, action in enumerate(policy.run(observations)[0].tolist()):
            observation, _, terminated, truncated, _ = envs[at].step(action)
            observations[at] = envs[at].reset()[0] if terminated or truncated else observation
    return time.perf_counter() - started


if __name__ == "__main__":
    model, rounds = Policy(sys.argv[1], threads=1), int(sys.argv[2]) // BATCH
    play = atari if model.manifest.interface.atari else vectors
    print(json.dumps(rounds * BATCH / play(model, rounds)))
