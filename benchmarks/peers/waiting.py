"""CartPole behind a simulator that waits 5 ms for each step. Both sides of a race import it."""

import time
from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class Waiting(CartPoleEnv):
    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return super().step(action)


gymnasium.register("Waiting-v0", f"{__name__}:Waiting", max_episode_steps=500)
