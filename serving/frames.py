"""Raw screens to the stacks that training saw."""

import numpy as np
from numpy.typing import ArrayLike

from serving.contract import FRAME_SIZE, FRAME_STACK
from serving.errors import BadInput

SCREEN_WIDTH = 160  # the height is 210 in most games
AIR_RAID_HEIGHT = 250
# The emulator's own weights for red, green and blue. OpenCV's are a grey level off in places.
LUMINANCE = np.array([0.2989, 0.5870, 0.1140])


def push_frame(stacks: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """New uint8 stacks `[..., 84, 84, 4]`: the oldest frame dropped, `frames` added last."""
    # A pixel's four frames are one little-endian word, so a shift moves them all at once.
    words = stacks.view("<u4") >> 8
    words |= frames[..., None].astype("<u4") << 24
    return words.view(np.uint8)


class FrameStacker:
    """Turns one game's raw screens, in colour `[H, 160, 3]` or grey `[H, 160]`, into stacks.

    Repeat each action for four frames of the emulator, and pass the last two screens to `step`.
    """

    def __init__(self) -> None:
        self._stack: np.ndarray | None = None

    def reset(self, screen: ArrayLike) -> np.ndarray:
        """Start a game. Returns its first stack, in which the three earlier frames are black."""
        self._stack = np.zeros((FRAME_SIZE, FRAME_SIZE, FRAME_STACK), np.uint8)
        return self.step(screen, screen)

    def step(self, second_last: ArrayLike, last: ArrayLike) -> np.ndarray:
        """The next stack. It takes two screens because games draw some objects on every other."""
        import cv2  # slow to load, and training does not need it

        if self._stack is None:
            raise BadInput("Call reset with a game's first screen before step.")
        brightest = np.maximum(_grey(second_last), _grey(last))
        frame = cv2.resize(brightest, (FRAME_SIZE, FRAME_SIZE), interpolation=cv2.INTER_AREA)
        self._stack = push_frame(self._stack, frame)
        return self._stack.copy()


def _grey(screen: ArrayLike) -> np.ndarray:
    screen = np.asarray(screen)
    if screen.dtype != np.uint8 or screen.shape[1:] not in ((SCREEN_WIDTH,), (SCREEN_WIDTH, 3)):
        raise BadInput(
            f"A raw screen is uint8 [210, 160, 3] or [210, 160], and this one is "
            f"{screen.dtype} {list(screen.shape)}."
        )
    if screen.ndim == 2:
        return screen
    if len(screen) == AIR_RAID_HEIGHT:
        raise BadInput(
            "Pass this game's grey screens: at a height of 250, the emulator can draw one colour "
            "for several greys."
        )
    return np.rint(screen @ LUMINANCE).astype(np.uint8)
