"""Small games for tests of evaluation. Workers reach them as `tests.games:NAME`."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np


class Dice(gymnasium.Env):
    """A few slow throws. It notes its process and its seed in $DICE_LOG, and fails on request."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if log := os.environ.get("DICE_LOG"):
            with Path(log).open("a") as file:
                file.write(f"{os.getpid()} {seed}\n")
        if os.environ.get("DICE_RAISE") == str(seed):
            raise ValueError("the dice fell off the table")
        if os.environ.get("DICE_DIE") == str(seed):
            os._exit(9)
        # Every third game is long, so the first to finish are not the first planned.
        self._left = 12 if seed % 3 == 0 else 2
        return np.zeros(1, np.float32), {}

    def step(self, action):
        time.sleep(float(os.environ.get("DICE_SECONDS", 0)))
        self._left -= 1
        return np.zeros(1, np.float32), self.np_random.random() + action, not self._left, False, {}


gymnasium.register("Dice-v0", entry_point=f"{__name__}:Dice")
