"""A game as a person would see it, replayed from its seed and its actions."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from serving.contract import Conditions, Interface
from serving.errors import DqnError

ATARI_HEIGHT, ATARI_WIDTH = 210, 160


def replay(
    interface: Interface, conditions: Conditions, seed: int, actions: Iterable[int]
) -> Iterator[tuple[np.ndarray, float]]:
    """The colour screen `[height, width, 3]` and the reward, at the start and after each action.

    It is the very game that `make_games` plays from this seed with these actions.
    """
    play = _atari if interface.atari else _gymnasium
    return play(interface, conditions, seed, _checked(actions, len(interface.actions)))


def _checked(actions: Iterable[int], count: int) -> Iterator[int]:
    for action in actions:
        # An action out of range would hang the emulator for ever.
        if not 0 <= action < count:
            raise DqnError(f"The recording has the action {action}, and the game has {count}.")
        yield int(action)


def _atari(
    interface: Interface, conditions: Conditions, seed: int, actions: Iterable[int]
) -> Iterator[tuple[np.ndarray, float]]:
    from ale_py.vector_env import AtariVectorEnv

    emulator = AtariVectorEnv(
        interface.env,
        1,
        num_threads=1,
        max_num_frames_per_episode=conditions.max_frames,
        repeat_action_probability=conditions.sticky_actions,
        noop_max=conditions.noop_max,
        full_action_space=interface.full_action_space,
        frameskip=interface.frame_skip,
        img_height=ATARI_HEIGHT,
        img_width=ATARI_WIDTH,
        grayscale=False,
        maxpool=True,  # some sprites are drawn only on every other frame
        stack_num=1,
        episodic_life=False,
        reward_clipping=False,
        use_fire_reset=False,
    )
    with closing(emulator) as game:
        screens, _ = game.reset(seed=np.array([seed]))
        yield screens[0, 0], 0.0
        for action in actions:
            screens, reward, *_ = game.step(np.array([action]))
            yield screens[0, 0], float(reward[0])


def _gymnasium(
    interface: Interface, conditions: Conditions, seed: int, actions: Iterable[int]
) -> Iterator[tuple[np.ndarray, float]]:
    import gymnasium

    try:
        with gymnasium.make(
            interface.env, render_mode="rgb_array", disable_env_checker=True
        ) as game:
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
