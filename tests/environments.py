"""Small environments as users write them, faults included: `tests.environments:NAME-v0`."""

import os
import random
import signal
import sys
import time
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Signpost(gymnasium.Env):
    """Ten forks, each worth 1 for taking the road that the sign shows. Random play gets 10 / 3."""

    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(3)

    def __init__(self, forks=10, wait=0.0):
        self.forks, self.wait = forks, wait

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.passed, self.sign = 0, self.next_sign()
        return self.observe(), self.info()

    def step(self, action):
        if self.wait:
            time.sleep(self.wait)
        reward = float(action == self.sign)
        self.passed, self.sign = self.passed + 1, self.next_sign()
        return self.observe(), reward, self.passed >= self.forks, False, self.info()

    def next_sign(self):
        return int(self.np_random.integers(3))

    def observe(self):
        return np.float32(np.arange(3) == self.sign)

    def info(self):
        return {}


class Closed(Signpost):
    """The road after the signed one is closed, and taking it raises. `mask` says who tells."""

    def __init__(self, mask="observation", **options):
        super().__init__(**options)
        self.mask = mask
        if mask == "observation":
            self.observation_space = spaces.Dict(
                sign=spaces.Discrete(3), passed=spaces.Box(0, 99), action_mask=spaces.MultiBinary(3)
            )
        if mask == "method":
            self.action_masks = lambda: self.open_roads().astype(bool).tolist()

    def open_roads(self):
        return np.int8((np.arange(3) != (self.sign + 1) % 3) & (self.passed < self.forks))

    def step(self, action):
        if not self.open_roads()[action]:
            raise ValueError(f"road {action} is closed")
        return super().step(action)

    def observe(self):
        if self.mask != "observation":
            return super().observe()
        passed = np.float32([self.passed])
        return {"sign": self.sign, "passed": passed, "action_mask": self.open_roads()}

    def info(self):
        return {"action_mask": self.open_roads()} if self.mask == "info" else {}


class Dashboard(Signpost):
    """Every kind of space at once, under awkward names, filled from the space's own generator."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(
            {
                "camera": spaces.Box(0, 255, (2, 8, 8, 3), np.uint8),
                "fuel level": spaces.Box(-1, 1, (2,), np.float64),
                "fuel/level": spaces.MultiBinary(2),
                "gears": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 5])]),
                "radio": spaces.Text(5),
            }
        )
        self.observation_space["radio"].compose = lambda: "hello"  # as in MiniGrid: no pickling

    def observe(self):
        return self.observation_space.sample()


class Broken(Signpost):
    """Commits `fault` once it has taken `after` steps in all."""

    def __init__(self, fault, after=0):
        super().__init__()
        self.fault, self.left = fault, after
        if fault == "dtype":
            self.observation_space = spaces.Box(0, 255, (3,), np.uint8)

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return observation if self.fault == "bare reset" else (observation, info)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        match self.fault if self.left < 0 else "":
            case "nan":
                observation[1] = np.nan
            case "nan reward":
                reward = np.nan
            case "one number":
                observation = 0.5
            case "dtype":
                observation = observation / 2
            case "late mask":
                rest[-1] = {"action_mask": [1, 1, 0]}
            case "four values":
                return observation, reward, rest[0], {}
            case "connection":
                raise ConnectionResetError
            case "exit":
                sys.exit(0)
            case "crash":
                os._exit(0)
            case "hang":
                time.sleep(600)
        return observation, reward, *rest


class GlobalChance(Signpost):
    def next_sign(self):
        return (random.randrange(3) + int(3 * np.random.normal())) % 3


class SharedState(Signpost):
    world: ClassVar = {}
    sign = property(lambda self: self.world["sign"], lambda self, to: self.world.update(sign=to))


class OnePerProcess(Signpost):
    """Not even closing it lets another start."""

    started = False

    def __init__(self):
        super().__init__()
        if OnePerProcess.started:
            raise RuntimeError("the simulator is already running")
        OnePerProcess.started = True


class MainThreadOnly(Signpost):
    def __init__(self):
        super().__init__()
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)


class Painted(Signpost):
    """Draws one colour all over."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, colour=(0.8, 0.2, 0.0), render_mode=None):
        super().__init__()
        self.colour, self.render_mode = colour, render_mode

    def render(self):
        return np.tile(self.colour, (16, 16, 1))


for kind in (Signpost, *Signpost.__subclasses__()):
    gymnasium.register(f"{kind.__name__}-v0", kind)
gymnasium.register(
    "PongMemory-v0", "ale_py.env:AtariEnv", kwargs={"game": "pong", "obs_type": "ram"}
)
