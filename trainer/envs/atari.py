"""ALE's own batched emulator, with the 2015 paper's frames."""

from pathlib import Path

import numpy as np
from ale_py import ALEInterface, LoggerMode, roms
from ale_py.vector_env import AtariVectorEnv

from serving.contract import FRAME_SIZE, FRAME_SKIP, FRAME_STACK, Conditions, Interface
from serving.frames import push_frame
from trainer.envs.batch import Environments, Timestep

ALEInterface.setLoggerMode(LoggerMode.Error)


def switch_on(game: str) -> ALEInterface:
    """A bare emulator with the game's ROM, and no chance of its own."""
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("random_seed", 0)
    ale.loadROM(Path(str(roms.get_rom_path(game))))
    return ale


def describe(game: str, full_action_space: bool) -> Interface:
    ale = switch_on(game)
    actions = ale.getLegalActionSet() if full_action_space else ale.getMinimalActionSet()
    return Interface(
        env=game,
        atari=True,
        frame_skip=FRAME_SKIP,
        full_action_space=full_action_space,
        actions=tuple(action.name for action in actions),
        observation_shape=(FRAME_SIZE, FRAME_SIZE, FRAME_STACK),
        observation_dtype="uint8",
    )


class AtariEnvironments(Environments):
    """Observations are `[N, 84, 84, 4]`, oldest frame first, with zeros before a game's start."""

    def __init__(
        self, interface: Interface, conditions: Conditions, count: int, threads: int
    ) -> None:
        super().__init__(interface, count)
        # The library's defaults differ by entry point, so none is relied on.
        self._emulators = AtariVectorEnv(
            interface.env,
            count,
            num_threads=min(threads, count),
            max_num_frames_per_episode=conditions.max_frames,
            repeat_action_probability=conditions.sticky_actions,
            noop_max=conditions.noop_max,
            full_action_space=interface.full_action_space,
            frameskip=interface.frame_skip,
            autoreset_mode="NextStep",
            img_height=FRAME_SIZE,
            img_width=FRAME_SIZE,
            grayscale=True,
            maxpool=True,
            stack_num=1,  # stacking here is cheaper than transposing its stacks
            episodic_life=False,
            life_loss_info=False,
            reward_clipping=False,
            use_fire_reset=False,
        )
        self._stacks = np.zeros((count, *interface.observation_shape), np.uint8)
        self._lives = np.zeros(count, np.int32)

    def reset(self, seeds: np.ndarray | None = None, which: np.ndarray | None = None) -> np.ndarray:
        options = None if which is None else {"reset_mask": which}
        frames, info = self._emulators.reset(seed=seeds, options=options)
        started = slice(None) if which is None else which
        self._stacks = self._stacks.copy()  # the caller may still hold the last ones
        self._stacks[started] = 0
        self._stacks[started, :, :, -1] = frames[started, 0]
        self._lives[started] = info["lives"][started]
        return self._stacks

    def _send(self, actions: np.ndarray) -> None:
        self._emulators.send(actions)

    def receive(self) -> Timestep:
        frames, reward, terminated, truncated, info = self._emulators.recv()
        self._stacks = push_frame(self._stacks, frames[:, 0])
        life_lost = info["lives"] < self._lives
        self._lives = info["lives"]
        truncated = truncated & ~terminated
        return Timestep(self._stacks, reward.astype(np.float64), terminated, truncated, life_lost)

    def close(self) -> None:
        self._emulators.close()
