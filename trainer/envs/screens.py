"""An episode as a person would see it, replayed from its seed and its actions."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dqn_core.errors import DqnError
from serving.contract import Conditions, Interface
from trainer.envs.actors import Actors
from trainer.envs.faults import EnvironmentFault
from trainer.envs.generic import GymnasiumEnvironments
from trainer.envs.single import one_environment
from trainer.envs.survey import survey


def replay(
    interface: Interface, conditions: Conditions, seed: int, actions: Iterable[int]
) -> Iterator[tuple[np.ndarray, float]]:
    """The colour screen `[height, width, 3]` and the reward, at the start and after each action.

    It is the very episode that `one_environment` plays from this seed with these actions.
    """
    count = len(interface.actions)
    try:
        with _drawing(interface, conditions) as environment:
            environment.reset(np.array([seed]))
            yield environment.screen(), 0.0
            for action in actions:
                if not 0 <= action < count:
                    raise DqnError(
                        f"The recording has the action {action}, and the environment has {count}."
                    )
                reward = environment.step(np.array([action])).reward
                yield environment.screen(), float(reward[0])
    except EnvironmentFault as error:
        raise DqnError(f"The episode cannot be drawn. {error}") from error


def _drawing(interface: Interface, conditions: Conditions) -> Any:
    """A batch of one that has a `screen`."""
    if interface.atari:
        return one_environment(interface, conditions)
    found = survey(interface.env, conditions.env_args)
    if not found.renders:
        raise EnvironmentFault(f"The environment {interface.env} has no render mode 'rgb_array'.")
    arguments = conditions.env_args | {"render_mode": "rgb_array"}
    conditions = conditions.model_copy(update={"env_args": arguments})
    if found.code:  # in a process of its own, as a window or a graphics context may need
        return Actors(interface, conditions, 1, found, actors=1)
    return GymnasiumEnvironments(interface, conditions, 1)
