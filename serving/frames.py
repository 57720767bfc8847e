"""Raw screens to the stacks that training saw."""

from functools import cache
from importlib.util import find_spec

import numpy as np
from numpy.typing import ArrayLike

from dqn_core.errors import BadInput

FRAME_SIZE, FRAME_STACK, FRAME_SKIP = 84, 4, 4
SCREEN_WIDTH, USUAL_HEIGHT, AIR_RAID_HEIGHT = 160, 210, 250
# The emulator's own weights for red, green and blue. OpenCV's are a grey level off in places.
LUMINANCE = np.array([0.2989, 0.5870, 0.1140])


def push_frame(stacks: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """New uint8 stacks `[..., 84, 84, 4]`: the oldest frame dropped, `frames` added last."""
    # A pixel's four frames are one little-endian word, so a shift moves them all at once.
    words = stacks.view("<u4") >> 8
    words |= frames[..., None].astype("<u4") << 24
    return words.view(np.uint8)


class FrameStacker:
    """Turns one episode's raw screens, in colour `[H, 160, 3]` or grey `[H, 160]`, into stacks.

    Repeat each action for four frames of the emulator, and pass the last two screens to `step`.
    """

    def __init__(self) -> None:
        self._stack: np.ndarray | None = None
        self._shrink = _Shrinker()

    def reset(self, screen: ArrayLike) -> np.ndarray:
        """Start an episode. Returns its first stack, whose three earlier frames are black."""
        self._stack = np.zeros((FRAME_SIZE, FRAME_SIZE, FRAME_STACK), np.uint8)
        return self.step(screen, screen)

    def step(self, second_last: ArrayLike, last: ArrayLike) -> np.ndarray:
        """The next stack. It takes two screens because games draw some objects on every other."""
        if self._stack is None:
            raise BadInput("Call reset with an episode's first screen before step.")
        brightest = np.maximum(_grey(second_last), _grey(last), order="C")
        self._stack = push_frame(self._stack, self._shrink(brightest))
        return self._stack.copy()


class _Shrinker:
    """Screens to frames, by area. It redoes only the bands that changed since the last screen."""

    def __init__(self) -> None:
        self._bands = np.zeros((0, 0), np.uint8)
        # OpenCV is faster, but larger than all else that the client needs.
        self._resize = _resize_in_opencv if find_spec("cv2") else _resize_in_numpy

    def __call__(self, screen: np.ndarray) -> np.ndarray:
        # Five rows make exactly two, so a band gives the same bytes alone as in its screen.
        count = FRAME_SIZE // 2 if len(screen) == USUAL_HEIGHT else 1
        bands = screen.reshape(count, -1)
        if bands.shape != self._bands.shape:
            self._bands = np.zeros_like(bands)
            self._frame = np.zeros((count, FRAME_SIZE // count, FRAME_SIZE), np.uint8)
        (changed,) = (bands.view(np.uint64) != self._bands.view(np.uint64)).any(axis=1).nonzero()
        if len(changed):
            rows = bands[changed].reshape(-1, SCREEN_WIDTH)
            shrunk = self._resize(rows, len(changed) * self._frame.shape[1])
            self._frame[changed] = shrunk.reshape(len(changed), -1, FRAME_SIZE)
        self._bands = bands
        return self._frame.reshape(FRAME_SIZE, FRAME_SIZE)


def _resize_in_opencv(rows: np.ndarray, height: int) -> np.ndarray:
    import cv2  # slow to load, and training does not need it

    return cv2.resize(rows, (FRAME_SIZE, height), interpolation=cv2.INTER_AREA)


def _resize_in_numpy(rows: np.ndarray, height: int) -> np.ndarray:
    """The same bytes. That takes OpenCV's order of float32 sums, because rounding decides ties."""
    narrow = _area_means(np.ascontiguousarray(rows.T, np.float32), FRAME_SIZE)
    return np.rint(_area_means(np.ascontiguousarray(narrow.T), height)).astype(np.uint8)


def _area_means(rows: np.ndarray, count: int) -> np.ndarray:
    """`count` rows, each the mean of the stretch of `rows` that it covers."""
    index, shares = _overlaps(len(rows), count)
    return (rows[index] * shares).sum(axis=0)


@cache
def _overlaps(source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    """The source rows under each target row `[most, target]`, and the share that each has of it."""
    starts = np.arange(target) * source  # in units that make every edge a whole number
    index = starts // target + np.arange(source // target + 2)[:, None]
    covered = np.minimum((index + 1) * target, starts + source) - np.maximum(index * target, starts)
    shares = (covered.clip(0) / source).astype(np.float32)
    return index.clip(max=source - 1), shares[..., None]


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
