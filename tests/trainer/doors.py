"""An environment with a Dict observation and a mask, and a torso for it."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


class Doors(gymnasium.Env):
    """One choice. The lit door pays 3, the next 1 and the last nothing. One door is locked."""

    action_space = Discrete(3)
    observation_space = Dict(
        lit=Discrete(3),
        view=Box(0, 255, (4, 4, 1), np.uint8),
        clock=Box(0, 1e6, (1,)),
        action_mask=MultiBinary(3),
    )

    def __init__(self, scale=1.0, breaks_at=None):
        self.scale, self.steps_left = scale, breaks_at or np.inf

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit, self.locked = self.np_random.integers(3, size=2)
        return seen(self.lit, self.locked), {}

    def step(self, action):
        assert action != self.locked, "an illegal action"
        self.steps_left -= 1
        reward = [3, 1, 0][(action - self.lit) % 3] * self.scale if self.steps_left else np.nan
        return seen(self.lit, self.locked), reward, True, False, {}


def seen(lit, locked):
    view, clock = np.full((4, 4, 1), 9, np.uint8), np.float32([5e5])
    return {
        "lit": lit,
        "view": view,
        "clock": clock,
        "action_mask": np.int8(np.arange(3) != locked),
    }


def torso(inputs):
    from trainer.networks.backend import keras

    return keras.layers.Dense(12, "tanh")(inputs["lit"])


gymnasium.register("Doors-v0", Doors)
