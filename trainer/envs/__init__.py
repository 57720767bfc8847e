"""Atari and other Gymnasium environments behind one batched interface.

Gymnasium, ALE and Dask are imported only where they are needed, to keep commands quick.
"""

import base64
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dqn_core.errors import BadInput
from dqn_core.records import digest
from serving.contract import Conditions, Interface
from trainer.envs.batch import Environments, Timestep
from trainer.envs.faults import ActorLost, EnvironmentFault
from trainer.envs.names import canonical_name, is_atari, is_built_in

__all__ = [
    "ActorLost",
    "EnvironmentFault",
    "Environments",
    "Timestep",
    "canonical_name",
    "check_actors",
    "describe",
    "fingerprint",
    "is_atari",
    "make_environments",
    "pack",
    "restorer",
    "unpack",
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
    name = canonical_name(env)
    if is_atari(name):
        from trainer.envs import atari

        return atari.describe(name, full_action_space, env_args or {})
    from trainer.envs.survey import survey

    interface = survey(name, env_args or {}).interface
    if masks or interface.parts or (interface.observation_shape and interface.categories):
        return interface  # format 1 refused these spaces
    return Interface(**interface.model_dump() | {"categories": {}, "masked": False})


def make_environments(
    interface: Interface,
    conditions: Conditions,
    count: int,
    threads: int = 1,
    actors: int | None = None,
    cluster: str | None = None,
) -> Environments:
    """`count` environments that step together, with the same results wherever they run.

    They are dealt out to `actors` processes, on the Dask `cluster` if there is one. With 0 they
    stay in this process, where Atari's have `threads` threads. None picks what suits their cost.
    """
    from trainer.envs.actors import Actors, here, suitable_actors
    from trainer.envs.survey import survey

    found = None if interface.atari else survey(interface.env, conditions.env_args)
    if (found and found.alone) or (cluster and not actors):
        actors = count
    elif actors is None:
        actors = suitable_actors(found, count) if found else 0
    if actors or (found and found.code):
        made: Environments = Actors(
            interface, conditions, count, found, min(actors, count), cluster
        )
    else:
        made = here(interface, conditions, count, threads, found)
    if interface.atari and len(interface.observation_shape) == 3:
        from trainer.envs.atari import StackedFrames

        return StackedFrames(made)
    return made


def check_actors(actors: int | None, cluster: str | None) -> None:
    """Refuse actors that cannot work."""
    least = 1 if cluster else 0
    if actors is not None and actors < least:
        raise BadInput(f"actors must be at least {least}, and is {actors}.")
    if cluster:
        from trainer.envs.cluster import workers_of

        with workers_of(cluster):
            pass


def fingerprint(interface: Interface, conditions: Conditions) -> str:
    """Stands for an environment's arguments, its code and the files it reads, as they are now.

    It is empty for a built-in environment without arguments.
    """
    if is_built_in(interface.env):
        return digest(conditions.env_args) if conditions.env_args else ""
    from trainer.envs.survey import survey

    found = survey(interface.env, conditions.env_args)
    assert found.code
    return digest([found.code.digest, sorted(found.data.values()), conditions.env_args])


def pack(interface: Interface, conditions: Conditions) -> str:
    """What a worker must `unpack` to play a user's environment, as text. Never store it."""
    if is_built_in(interface.env):
        return ""
    from trainer.envs.survey import survey

    return base64.b64encode(pickle.dumps(survey(interface.env, conditions.env_args))).decode()


def unpack(parcel: str) -> None:
    """In a worker: from now on, play the code that the sender had, with or without its files."""
    if parcel:
        pickle.loads(base64.b64decode(parcel)).adopt()


def restorer(interface: Interface, conditions: Conditions) -> Callable[[Any], Any]:
    """A function from one row of a batch to the observation as the environment gave it."""
    if interface.atari:
        return np.array
    from trainer.envs.spaces import restored
    from trainer.envs.survey import survey

    form = survey(interface.env, conditions.env_args).outline
    if not interface.row.names:
        return lambda row: restored(form, {(): row})
    return lambda row: restored(form, {one.path: row[one.name] for one in interface.inputs})
