"""An environment that is learnt in a moment, and misbehaves on request."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np


class Bandit(gymnasium.Env):
    """Five pulls, of which each pays 1 on the second lever. A `mode` changes that."""

    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, mode="plain", started=""):
        self._mode, self._started = mode, started

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = 5
        return self._observe(), {}

    def step(self, action):
        self._left -= 1
        if self._mode == "broken":
            raise ValueError("the lever broke")
        if "DQN_CORES" in os.environ:  # in a sweep's worker, past the checks before training
            self._misbehave()
        paying = 0 if self._mode == "swapped" else 1
        reward = (action == paying) + self.np_random.normal(0, 0.01)
        return self._observe(), reward, not self._left, False, {}

    def _observe(self):
        return self.np_random.random(2, np.float32)

    def _misbehave(self):
        if self._mode == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self._started:
            Path(self._started).touch()
            time.sleep(0.001)


gymnasium.register("Bandit-v0", entry_point=f"{__name__}:Bandit")
