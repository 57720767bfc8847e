"""A pixel task that DQN learns in seconds: move the paddle under the falling ball."""

from typing import Any

import gymnasium
import numpy as np

SIZE = 10


class Catch(gymnasium.Env[np.ndarray, np.int64]):
    """One ball an episode: +1 for a catch, -1 for a miss. Random play averages about -0.45."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Box(0, 255, (SIZE, SIZE, 1), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(3)  # left, stay, right

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = 0
        self._column = int(self.np_random.integers(SIZE))
        self._paddle = int(self.np_random.integers(1, SIZE - 1))
        return self._screen(), {}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._paddle = min(max(self._paddle + int(action) - 1, 1), SIZE - 2)
        self._row += 1
        landed = self._row >= SIZE - 1
        caught = abs(self._column - self._paddle) <= 1
        return self._screen(), (1.0 if caught else -1.0) * landed, landed, False, {}

    def render(self) -> Any:
        return np.kron(self._screen(), np.ones((16, 16, 3), np.uint8))

    def _screen(self) -> np.ndarray:
        screen = np.zeros((SIZE, SIZE, 1), np.uint8)
        screen[-1, self._paddle - 1 : self._paddle + 2] = 128
        screen[min(self._row, SIZE - 1), self._column] = 255
        return screen


gymnasium.register("Catch-v0", entry_point=f"{__name__}:Catch")
