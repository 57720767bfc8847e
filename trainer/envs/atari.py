"""ALE's own batched emulator, with the 2015 paper's frames."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ale_py import ALEInterface, LoggerMode, roms
from ale_py.vector_env import AtariVectorEnv

from dqn_core.errors import BadInput
from serving.contract import Conditions, Interface
from serving.frames import FRAME_SIZE, FRAME_SKIP, FRAME_STACK, push_frame
from trainer.envs.batch import Environments, Timestep

ALEInterface.setLoggerMode(LoggerMode.Error)

RAM = (128,)
ARGUMENTS = ("obs_type", "mode", "difficulty")


def switch_on(game: str, arguments: Mapping[str, Any]) -> ALEInterface:
    """A bare emulator with the game's ROM, mode and difficulty, and no chance of its own."""
    for name in arguments.keys() - ARGUMENTS:
        raise BadInput(f"An Atari game takes {', '.join(ARGUMENTS)}, and no argument {name!r}.")
    if arguments.get("obs_type", "ram") != "ram":
        raise BadInput("obs_type can only be ram. Without it, a model sees grey frames.")
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("random_seed", 0)
    ale.loadROM(Path(str(roms.get_rom_path(game))))
    switches = {
        "mode": (ale.getAvailableModes(), ale.setMode),
        "difficulty": (ale.getAvailableDifficulties(), ale.setDifficulty),
    }
    for name, (available, choose) in switches.items():
        if (value := arguments.get(name)) is None:
            continue
        if value not in available:
            raise BadInput(f"The {name} of {game} is one of {available}, and not {value!r}.")
        choose(int(value))
    return ale


def describe(game: str, full_action_space: bool, arguments: Mapping[str, Any]) -> Interface:
    ale = switch_on(game, arguments)
    actions = ale.getLegalActionSet() if full_action_space else ale.getMinimalActionSet()
    return Interface(
        env=game,
        atari=True,
        frame_skip=FRAME_SKIP,
        full_action_space=full_action_space,
        actions=tuple(action.name for action in actions),
        observation_shape=RAM if "obs_type" in arguments else (FRAME_SIZE, FRAME_SIZE, FRAME_STACK),
        observation_dtype="uint8",
    )


class AtariFrames(Environments):
    """Shows only each game's newest frame, `[N, 84, 84]`, which is all that an actor must send."""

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
        self._lives = np.zeros(count, np.int32)

    def reset(self, seeds: np.ndarray | None = None, which: np.ndarray | None = None) -> np.ndarray:
        options = None if which is None else {"reset_mask": which}
        frames, info = self._emulators.reset(seed=seeds, options=options)
        started = slice(None) if which is None else which
        self._lives[started] = info["lives"][started]
        return frames[:, 0]

    def _send(self, actions: np.ndarray) -> None:
        self._emulators.send(actions)

    def receive(self) -> Timestep:
        frames, reward, terminated, truncated, info = self._emulators.recv()
        life_lost = info["lives"] < self._lives
        self._lives = info["lives"]
        truncated = truncated & ~terminated
        return Timestep(frames[:, 0], reward.astype(np.float64), terminated, truncated, life_lost)

    def close(self) -> None:
        self._emulators.close()


class StackedFrames(Environments):
    """Observations are `[N, 84, 84, 4]`, oldest frame first, with zeros before the start."""

    def __init__(self, frames: Environments) -> None:
        super().__init__(frames.interface, frames.count)
        self.frames = frames
        self._stacks = np.zeros(self.count, self.interface.row)

    def reset(self, seeds: np.ndarray | None = None, which: np.ndarray | None = None) -> np.ndarray:
        started = slice(None) if which is None else which
        self._stacks = self._stacks.copy()  # the caller may still hold the last ones
        self._stacks[started] = 0
        self._stacks[started, :, :, -1] = self.frames.reset(seeds, which)[started]
        return self._stacks

    def _send(self, actions: np.ndarray) -> None:
        self.frames._send(actions)

    def receive(self) -> Timestep:
        frames, *outcome = self.frames.receive()
        self._stacks = push_frame(self._stacks, frames)
        return Timestep(self._stacks, *outcome)

    def hurry(self) -> None:
        self.frames.hurry()

    def close(self) -> None:
        self.frames.close()
