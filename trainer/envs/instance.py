"""One Gymnasium environment, held to the API, with its action mask and its own chance."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium

from serving.contract import ACTION_MASK
from trainer.envs.faults import OLD_API, Misfit
from trainer.envs.names import find_spec
from trainer.envs.spaces import holds_mask


class Instance:
    """Shows its newest `observation` and `mask`. Errors pass as they are, for callers to name."""

    def __init__(self, env: str, arguments: Mapping[str, Any], max_steps: float = math.inf) -> None:
        self.env = gymnasium.make(find_spec(env), disable_env_checker=True, **arguments)
        self._max_steps = max_steps
        self._mask_in_observation = holds_mask(self.env.observation_space)
        self._action_masks = None
        if self.env.has_wrapper_attr("action_masks"):
            self._action_masks = self.env.get_wrapper_attr("action_masks")

    def reset(self, seed: int | None) -> None:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise Misfit(f"returned no (observation, info) from reset. {OLD_API}")
        self.observation, self._info = result
        self._steps = 0

    def step(self, action: int) -> tuple[float, bool, bool]:
        """The reward, and whether the episode terminated, or else was truncated."""
        self.observation, given, terminated, truncated, self._info = self.env.step(action)
        self._steps += 1
        try:
            reward = float(given.item() if hasattr(given, "item") else given)
        except (TypeError, ValueError):
            reward = math.nan
        if not math.isfinite(reward):
            raise Misfit(f"returned the reward {given!r:.80}, which is no finite number.")
        if terminated:
            return reward, True, False
        return reward, False, bool(truncated) or self._steps >= self._max_steps

    def mask(self) -> Any:
        """The action mask, from wherever the environment keeps it, or None."""
        if self._mask_in_observation:
            return self.observation[ACTION_MASK]
        if self._info and ACTION_MASK in self._info:
            return self._info[ACTION_MASK]
        return self._action_masks() if callable(self._action_masks) else self._action_masks
