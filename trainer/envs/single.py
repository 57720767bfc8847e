"""Episodes that each start from a seed of their own, as evaluation and replay need."""

from serving.contract import Conditions, Interface
from trainer.envs import make_environments
from trainer.envs.batch import Environments


def seeded_environments(interface: Interface, conditions: Conditions, count: int) -> Environments:
    """A batch that is cheap to reset with seeds, and in this process if it can be."""
    if interface.atari:
        from trainer.envs.console import AtariGames

        return AtariGames(interface, conditions, count)
    return make_environments(interface, conditions, count, actors=0)


def one_environment(interface: Interface, conditions: Conditions) -> Environments:
    """A batch of one, which must be reset with a seed."""
    if interface.atari:
        from trainer.envs.console import AtariGame

        return AtariGame(interface, conditions)
    return seeded_environments(interface, conditions, count=1)
