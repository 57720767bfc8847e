"""One episode at a time, each from a seed of its own, as evaluation and replay need."""

from serving.contract import Conditions, Interface
from trainer.envs import make_environments
from trainer.envs.batch import Environments


def one_environment(interface: Interface, conditions: Conditions) -> Environments:
    """A batch of one, which must be reset with a seed."""
    if interface.atari:
        from trainer.envs.console import AtariGame

        return AtariGame(interface, conditions)
    return make_environments(interface, conditions, count=1)
