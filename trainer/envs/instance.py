"""One Gymnasium environment, held to the API, with its action mask and its own chance."""

import math
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from serving.contract import ACTION_MASK
from trainer.envs.chance import Chance
from trainer.envs.faults import OLD_API, Misfit
from trainer.envs.names import find_spec
from trainer.envs.spaces import holds_mask

MaskFinder = Callable[[Any, Mapping[str, Any]], Any]
_LARGEST = float(np.finfo(np.float32).max)


class Instance:
    """Shows its newest `observation`. Errors pass as they are, for callers to name."""

    def __init__(self, env: str, arguments: Mapping[str, Any], max_steps: float = math.inf) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*render_mode")  # `screen` says so, if it matters
            self.env = gymnasium.make(find_spec(env), disable_env_checker=True, **arguments)
        self._max_steps = max_steps

    def reset(self, seed: int | None) -> None:
        result = self.env.reset(seed=seed)
        is_pair = isinstance(result, tuple) and len(result) == 2
        if not (is_pair and isinstance(result[1], Mapping | None)):
            raise Misfit(f"returned no (observation, info) from reset. {OLD_API}")
        self.observation, self._info = result
        self._steps = 0

    def step(self, action: int) -> tuple[float, bool, bool]:
        """The reward, and whether the episode terminated, or else was truncated."""
        self.observation, given, terminated, truncated, self._info = self.env.step(action)
        self._steps += 1
        reward = given if type(given) is float else _number(given)
        if not -_LARGEST < reward < _LARGEST:
            raise Misfit(f"returned the reward {given!r:.80}, which is no finite number.")
        if terminated:
            return reward, True, False
        return reward, False, bool(truncated) or self._steps >= self._max_steps

    def mask(self) -> Any:
        return self._find_mask(self.observation, self._info)

    @cached_property
    def _find_mask(self) -> MaskFinder:
        return mask_finder(self.env)


class InstanceWithChance(Instance):
    """For an environment that draws from `random`, `np.random` or its spaces: the seed decides."""

    def __init__(self, env: str, arguments: Mapping[str, Any], max_steps: float = math.inf) -> None:
        self.chance = Chance(0)
        with self.chance:
            super().__init__(env, arguments, max_steps)

    def reset(self, seed: int | None) -> None:
        if seed is not None:
            self.chance = Chance(seed)
            self.env.action_space.seed(seed + 1)
            self.env.observation_space.seed(seed + 2)
        with self.chance:
            super().reset(seed)

    def step(self, action: int) -> tuple[float, bool, bool]:
        with self.chance:
            return super().step(action)


def mask_finder(env: gymnasium.Env) -> MaskFinder:
    """From an observation and its info to the action mask, wherever that is kept, or to None."""
    if holds_mask(env.observation_space):
        return lambda observation, info: observation[ACTION_MASK]
    has_method = env.has_wrapper_attr("action_masks")
    method = env.get_wrapper_attr("action_masks") if has_method else lambda: None
    return lambda observation, info: info[ACTION_MASK] if ACTION_MASK in (info or ()) else method()


def _number(given: Any) -> float:
    try:
        return float(given.item() if isinstance(given, np.ndarray) else given)
    except TypeError, ValueError, OverflowError:
        return math.nan
