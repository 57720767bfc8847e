"""Atari and other Gymnasium environments behind one batched interface."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dqn_core.errors import BadInput
from serving.contract import Conditions, Interface
from trainer.envs.batch import Environments, Timestep
from trainer.envs.faults import EnvironmentFault
from trainer.envs.names import canonical_name, is_atari
from trainer.envs.sources import fingerprint

__all__ = [
    "EnvironmentFault",
    "Environments",
    "Timestep",
    "canonical_name",
    "check_actors",
    "describe",
    "fingerprint",
    "is_atari",
    "make_environments",
    "restorer",
]


def describe(
    env: str,
    full_action_space: bool = False,
    env_args: Mapping[str, Any] | None = None,
    masks: bool = True,
) -> Interface:
    """The interface of a model for this environment, in any usual spelling.

    Without `masks` it is the interface of format 1, which knew no masks and no categories.
    """
    from trainer.envs import atari, generic

    name = canonical_name(env)
    if is_atari(name):
        return atari.describe(name, full_action_space)
    return generic.describe(name, dict(env_args or {}), masks)


def make_environments(
    interface: Interface,
    conditions: Conditions,
    count: int,
    threads: int = 1,
    actors: int | None = None,
    cluster: str | None = None,
) -> Environments:
    """`count` environments that step together. Atari's run on `threads` threads of their own."""
    from trainer.envs import atari, generic

    if interface.atari:
        return atari.AtariEnvironments(interface, conditions, count, threads)
    return generic.GymnasiumEnvironments(interface, conditions, count)


def check_actors(actors: int | None, cluster: str | None) -> None:
    """Refuse actors that cannot work."""
    if actors is not None and actors < 1:
        raise BadInput(f"actors must be at least 1, and is {actors}.")


def restorer(interface: Interface, conditions: Conditions) -> Callable[[Any], Any]:
    """A function from one row of a batch to the observation as the environment gave it."""
    from trainer.envs import generic

    return np.array if interface.atari else generic.restorer(interface, conditions)
