"""Atari and other Gymnasium games behind one batched interface."""

from serving.contract import Conditions, Interface
from trainer.envs.batch import Environments, Timestep
from trainer.envs.names import canonical_name, is_atari

__all__ = [
    "Environments",
    "Timestep",
    "canonical_name",
    "describe",
    "is_atari",
    "make_environments",
]


def describe(env: str, full_action_space: bool = False) -> Interface:
    """The interface of a model for this game, in any usual spelling."""
    from trainer.envs import atari, generic

    name = canonical_name(env)
    return atari.describe(name, full_action_space) if is_atari(name) else generic.describe(name)


def make_environments(
    interface: Interface, conditions: Conditions, count: int, threads: int = 1
) -> Environments:
    """`count` games that step together. Atari's run on `threads` threads of their own."""
    from trainer.envs import atari, generic

    if interface.atari:
        return atari.AtariEnvironments(interface, conditions, count, threads)
    return generic.GymnasiumEnvironments(interface, conditions, count)
