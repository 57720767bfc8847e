"""A game as a person would see it, replayed from its seed and its actions."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from dqn_core.errors import DqnError
from serving.contract import Conditions, Interface
from trainer.envs.single import AtariGame


def replay(
    interface: Interface, conditions: Conditions, seed: int, actions: Iterable[int]
) -> Iterator[tuple[np.ndarray, float]]:
    """The colour screen `[height, width, 3]` and the reward, at the start and after each action.

    It is the very game that `one_environment` plays from this seed with these actions.
    """
    play = _atari if interface.atari else _gymnasium
    return play(interface, conditions, seed, _checked(actions, len(interface.actions)))


def _checked(actions: Iterable[int], count: int) -> Iterator[int]:
    for action in actions:
        if not 0 <= action < count:
            raise DqnError(f"The recording has the action {action}, and the game has {count}.")
        yield int(action)


def _atari(
    interface: Interface, conditions: Conditions, seed: int, actions: Iterable[int]
) -> Iterator[tuple[np.ndarray, float]]:
    game = AtariGame(interface, conditions)
    game.reset(np.array([seed]))
    yield game.screen(), 0.0
    for action in actions:
        reward = game.step(np.array([action])).reward
        yield game.screen(), float(reward[0])


def _gymnasium(
    interface: Interface, conditions: Conditions, seed: int, actions: Iterable[int]
) -> Iterator[tuple[np.ndarray, float]]:
    import gymnasium

    try:
        with warnings.catch_warnings(action="ignore"):  # of a game that has no such mode
            game = gymnasium.make(interface.env, render_mode="rgb_array", disable_env_checker=True)
        with game:
            game.reset(seed=seed)
            yield _drawn(game.render()), 0.0
            for action in actions:
                _, reward, *_ = game.step(int(interface.actions[action]))
                yield _drawn(game.render()), float(reward)
    except Exception as error:
        raise DqnError(f"{interface.env} cannot be drawn: {error}") from error


def _drawn(screen: object) -> np.ndarray:
    if not isinstance(screen, np.ndarray) or screen.ndim != 3:
        raise ValueError("it has no render mode 'rgb_array'")
    return screen
