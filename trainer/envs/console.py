"""Atari games on an emulator each: quick to start from a seed, with RAM, modes and difficulties."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from ale_py import Action

from serving.contract import Conditions, Interface
from serving.frames import FrameStacker
from trainer.envs.atari import RAM, switch_on
from trainer.envs.batch import SEED_LIMIT, Environments, Timestep


class AtariGame(Environments):
    """The episode that `AtariFrames` plays from the same seed, but far cheaper to start.

    ALE takes a seed only by loading its ROM again, which costs 200 steps. So here the ROM is loaded
    once and the emulator left without chance: no-ops and sticky actions are drawn on this side,
    from the same generator in the same order. Adventure, Berzerk, Double Dunk and Video Cube draw
    while they start, so a seed gives them another episode than `AtariFrames` would.
    """

    def __init__(self, interface: Interface, conditions: Conditions) -> None:
        super().__init__(interface, count=1)
        self._conditions = conditions
        self._buttons = [getattr(Action, name) for name in interface.actions]
        self._noop = Action.NOOP
        self._ale = switch_on(interface.env, conditions.env_args)
        self._shows_ram = interface.observation_shape == RAM
        self._switched_on = self._ale.cloneState(include_rng=True)
        self._screens = np.zeros((2, *self._ale.getScreenDims()), np.uint8)
        self._stacker = FrameStacker()

    def reset(self, seeds: np.ndarray | None = None, which: np.ndarray | None = None) -> np.ndarray:
        if seeds is None:
            raise ValueError("A single episode needs a seed.")
        self._ale.restoreState(self._switched_on)  # a reset alone would keep the last episode's RAM
        self._ale.reset_game()
        self._sticks = _sticky_frames(int(seeds[0]), self._conditions.sticky_actions)
        self._held = self._noop
        for _ in range(int(next(_uniform(int(seeds[0])))[0] * self._conditions.noop_max)):
            self._frame(self._noop)
            if self._ale.game_over():
                self._ale.reset_game()
        self._frames = 0
        self._lives = self._ale.lives()
        self._screens[:] = self._ale.getScreenGrayscale()
        if self._shows_ram:
            return self._ale.getRAM()[None]
        return self._stacker.reset(self._screens[0])[None]

    def _send(self, actions: np.ndarray) -> None:
        self._action = int(actions[0])

    def receive(self) -> Timestep:
        outcome = self.advance(self._action)
        return Timestep(self.observation()[None], *(np.array([part]) for part in outcome))

    def advance(self, action: int) -> tuple[float, bool, bool, bool]:
        """The reward, and whether the episode is over or cut off, and whether a life was lost."""
        reward = 0.0
        for left in reversed(range(self.interface.frame_skip)):
            reward += self._frame(self._buttons[action])
            self._frames += 1
            over = self._ale.game_over()
            cut_off = not over and self._frames >= self._conditions.max_frames
            if over or cut_off:
                break
            if left < 2 and not self._shows_ram:
                self._ale.getScreenGrayscale(self._screens[left])
        lives, self._lives = self._lives, self._ale.lives()
        return reward, over, cut_off, self._lives < lives

    def observation(self) -> np.ndarray:
        """To be called once after each `advance`."""
        return self._ale.getRAM() if self._shows_ram else self._stacker.step(*self._screens)

    def screen(self) -> np.ndarray:
        """The last frame, in colour."""
        return self._ale.getScreenRGB()

    def close(self) -> None:
        """The emulator holds nothing but memory."""

    def _frame(self, button: Any) -> int:
        if not next(self._sticks):
            self._held = button
        return self._ale.act(self._held)


class AtariGames(Environments):
    """A batch of `AtariGame`s. With `newest_frame` it stands in for `AtariFrames`."""

    def __init__(
        self, interface: Interface, conditions: Conditions, count: int, newest_frame: bool = False
    ) -> None:
        super().__init__(interface, count)
        self._newest_frame = newest_frame
        self._games = [AtariGame(interface, conditions) for _ in range(count)]
        self._seeders = [np.random.default_rng() for _ in range(count)]
        self._observations = np.zeros(count, interface.row)

    def reset(self, seeds: np.ndarray | None = None, which: np.ndarray | None = None) -> np.ndarray:
        self._observations = self._observations.copy()  # the caller may still hold the last ones
        for index, seed in self._starts(seeds, which):
            if seed is None:
                seed = int(self._seeders[index].integers(SEED_LIMIT))
            else:
                self._seeders[index] = np.random.default_rng(seed)
            self._observations[index] = self._games[index].reset(np.array([seed]))[0]
        return self._shown()

    def _send(self, actions: np.ndarray) -> None:
        self._actions = actions.tolist()

    def receive(self) -> Timestep:
        # All emulators first and all frames after, so that each one's code stays in the cache.
        outcomes = list(map(AtariGame.advance, self._games, self._actions, strict=True))
        self._observations = np.stack([game.observation() for game in self._games])
        return Timestep(self._shown(), *map(np.array, zip(*outcomes, strict=True)))

    def keep(self, which: np.ndarray) -> None:
        self._games = list(itertools.compress(self._games, which))
        self._seeders = list(itertools.compress(self._seeders, which))
        self._observations, self.count = self._observations[which], len(self._games)

    def close(self) -> None:
        """The emulators hold nothing but memory."""

    def _shown(self) -> np.ndarray:
        return self._observations[..., -1] if self._newest_frame else self._observations


def _sticky_frames(seed: int, chance: float) -> Iterator[bool]:
    # ALE draws twice a frame, once for each player, and keeps the chance as a float32.
    blocks = ((block[::2] < float(np.float32(chance))).tolist() for block in _uniform(seed))
    return itertools.chain.from_iterable(blocks)


def _uniform(seed: int) -> Iterator[np.ndarray]:
    """Blocks of C++'s `mt19937(seed)`, scaled to [0, 1). NumPy's legacy generator is the same."""
    generator = np.random.RandomState(seed)
    while True:
        yield generator.randint(2**32, size=1024, dtype=np.uint32) / 2**32
