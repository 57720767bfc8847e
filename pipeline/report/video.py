"""Screens to a video that browsers play."""

import itertools
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from dqn_core.errors import DqnError
from dqn_core.files import staged

ENLARGE_UNDER = 320  # pixels of width


def write_video(path: Path, screens: Iterable[np.ndarray], fps: float) -> None:
    """Write colour screens `[height, width, 3]` as H.264 in MP4, whole or not at all."""
    screens = iter(screens)
    first = next(screens)
    height, width, _ = first.shape
    # The codec keeps one colour for 2x2 pixels: sides must be even, and small sprites would blur.
    zoom = 2 if width < ENLARGE_UNDER else 1
    resize = f"scale=2*ceil(iw*{zoom}/2):2*ceil(ih*{zoom}/2):flags=neighbor"
    options = f"-vf {resize} -preset superfast -crf 27 -movflags +faststart -f mp4"
    with staged(path) as draft:
        encoder = imageio_ffmpeg.write_frames(
            str(draft.absolute()),
            (width, height),
            fps=fps,
            codec="libx264",
            quality=None,
            macro_block_size=1,
            ffmpeg_log_level="quiet",
            output_params=options.split(),
        )
        try:
            with closing(encoder):
                encoder.send(None)
                for screen in itertools.chain([first], screens):
                    encoder.send(np.ascontiguousarray(screen))
        except (OSError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise DqnError(f"ffmpeg could not write {path}: {cause}") from error
        if not draft.exists():
            raise DqnError(f"ffmpeg could not write {path}.")
