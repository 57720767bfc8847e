"""Any Gymnasium environment with discrete actions. Its observations reach the model as they are."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary

from dqn_core.errors import BadInput
from serving.contract import Conditions, Interface
from trainer.envs.batch import Environments, Timestep


def make(name: str) -> gymnasium.Env:
    try:
        return gymnasium.make(name, disable_env_checker=True)
    except Exception as error:
        raise BadInput(f"Could not make the game {name!r}: {error}") from error


def describe(name: str) -> Interface:
    with make(name) as env:
        actions, observations = env.action_space, env.observation_space
    if not isinstance(actions, Discrete):
        raise BadInput(f"{name} has the actions {actions}, and Q-learning needs Discrete ones.")
    if not isinstance(observations, Box | Discrete | MultiBinary):
        raise BadInput(
            f"{name} has the observations {observations}, and a model takes one array. "
            "Register the game with gymnasium.wrappers.FlattenObservation."
        )
    numbered = isinstance(observations, Discrete)
    return Interface(
        env=name,
        atari=False,
        frame_skip=1,
        full_action_space=False,
        actions=tuple(str(actions.start + index) for index in range(actions.n)),
        observation_shape=observations.shape or (),
        observation_dtype=(
            "int64" if numbered else "uint8" if observations.dtype == np.uint8 else "float32"
        ),
    )


class GymnasiumEnvironments(Environments):
    def __init__(self, interface: Interface, conditions: Conditions, count: int) -> None:
        super().__init__(interface, count)
        self._envs = [
            gymnasium.wrappers.TimeLimit(make(interface.env), conditions.max_frames)
            for _ in range(count)
        ]
        self._first_action = int(interface.actions[0])
        self._observations = np.zeros(
            (count, *interface.observation_shape), interface.observation_dtype
        )

    def reset(self, seeds: np.ndarray | None = None, which: np.ndarray | None = None) -> np.ndarray:
        self._observations = self._observations.copy()  # the caller may still hold the last ones
        started = np.arange(self.count) if which is None else np.flatnonzero(which)
        for rank, game in enumerate(started.tolist()):
            seed = None if seeds is None else int(seeds[rank])
            self._observations[game], _ = self._envs[game].reset(seed=seed)
        return self._observations

    def _send(self, actions: np.ndarray) -> None:
        self._actions = (actions + self._first_action).tolist()

    def receive(self) -> Timestep:
        self._observations = np.empty_like(self._observations)
        reward = np.zeros(self.count)
        terminated, truncated, life_lost = np.zeros((3, self.count), bool)
        for game, (env, action) in enumerate(zip(self._envs, self._actions, strict=True)):
            self._observations[game], reward[game], terminated[game], truncated[game], _ = env.step(
                action
            )
        return Timestep(self._observations, reward, terminated, truncated & ~terminated, life_lost)

    def close(self) -> None:
        for env in self._envs:
            env.close()
