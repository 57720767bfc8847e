"""Raw screens to the stacks that training saw."""

import numpy as np


def push_frame(stacks: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """New uint8 stacks `[..., 84, 84, 4]`: the oldest frame dropped, `frames` added last."""
    # A pixel's four frames are one little-endian word, so a shift moves them all at once.
    words = stacks.view("<u4") >> 8
    words |= frames[..., None].astype("<u4") << 24
    return words.view(np.uint8)
