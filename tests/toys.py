"""Small environments for tests of evaluation. Workers reach them as `tests.toys:NAME`."""

import os
import random
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np


def _asked(name, default=None):
    """A variable's value in a worker. The trial that a new environment first gets sees none."""
    return os.environ.get(name, default) if sys.argv[0].endswith("supervisor.py") else default


class Dice(gymnasium.Env):
    """A few slow throws. It notes its process and its seed in $DICE_LOG, and fails on request."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if log := _asked("DICE_LOG"):
            with Path(log).open("a") as file:
                file.write(f"{os.getpid()} {seed}\n")
        if _asked("DICE_RAISE") == str(seed):
            raise ValueError("the dice fell off the table")
        if _asked("DICE_DIE") == str(seed):
            os._exit(9)
        # Every third episode is long, so the first to finish are not the first planned.
        self._left = 12 if seed % 3 == 0 else 2
        return np.zeros(1, np.float32), {}

    def step(self, action):
        time.sleep(float(_asked("DICE_SECONDS", 0)))
        self._left -= 1
        return np.zeros(1, np.float32), self.np_random.random() + action, not self._left, False, {}


class Shelf(gymnasium.Env):
    """Eight days of taking one of the items on show, each worth its number times `price`."""

    action_space = gymnasium.spaces.Discrete(4)
    observation_space = gymnasium.spaces.Dict(
        day=gymnasium.spaces.Discrete(9), action_mask=gymnasium.spaces.MultiBinary(4)
    )

    def __init__(self, price=1):
        self._price = price

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._day = 0
        return self._show(), {}

    def step(self, action):
        if not self._mask[action]:
            raise ValueError(f"item {action} is not on show")
        self._day += 1
        return self._show(), float(action * self._price), False, self._day == 8, {}

    def _show(self):
        self._mask = self.np_random.permutation([1, 1, 0, 0]).astype(np.int8)
        return {"day": self._day, "action_mask": self._mask}


def dearest(observation):
    return np.flatnonzero(observation["action_mask"])[-1]


def cheapest(observation, action_mask):
    return action_mask.argmax()


def whimsical(observation, action_mask):
    return random.choice(np.flatnonzero(action_mask))


def careless(observation):
    return 3


gymnasium.register("Shelf-v0", entry_point=f"{__name__}:Shelf")
gymnasium.register("Dice-v0", entry_point=f"{__name__}:Dice")
