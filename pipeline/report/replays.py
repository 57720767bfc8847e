"""Videos of an evaluation's best and worst game, replayed from their recorded actions."""

import math
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.evaluation import Evaluation
from pipeline.evaluation.games import Clip, Game
from pipeline.report.pages import data_url
from pipeline.report.video import write_video
from serving.errors import DqnError
from trainer.envs.screens import replay

FPS = 30  # twice Atari's real speed
LEAST_SECONDS = 3  # a very short game is slowed to this


class Replay(NamedTuple):
    title: str
    game: Game
    steps: int
    source: str = ""  # a data URL
    problem: str = ""  # why there is none


@contextmanager
def filming(evaluation: Evaluation, wanted: bool) -> Iterator[Callable[[], list[Replay]]]:
    """Start on the videos, and yield the function that waits for them."""
    best, worst = evaluation.details.best, evaluation.details.worst
    clips = {}
    if wanted and best and worst:
        clips = {"First game": best} if best == worst else {"Best game": best, "Worst game": worst}
    films = [partial(_film, evaluation, title, clip) for title, clip in clips.items()]
    if not evaluation.manifest.interface.atari:  # these may draw only on the main thread
        yield lambda: [film() for film in films]
        return
    with ThreadPoolExecutor() as pool:
        started = [pool.submit(film) for film in films]
        yield lambda: [film.result() for film in started]


def _film(evaluation: Evaluation, title: str, clip: Clip) -> Replay:
    game, actions = evaluation.games[clip.episode], clip.actions

    def screens() -> Iterator[np.ndarray]:
        score = 0.0
        interface = evaluation.manifest.interface
        for screen, reward in replay(interface, evaluation.conditions, game.seed, actions):
            score += reward
            yield screen
        if not math.isclose(score, clip.score, abs_tol=1e-9):
            raise DqnError(
                f"The replay scored {score:g}, not {clip.score:g}: the game is not the same here."
            )

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "game.mp4")
        try:
            write_video(file, screens(), min(FPS, math.ceil(len(actions) / LEAST_SECONDS)))
        except DqnError as error:
            return Replay(title, game, len(actions), problem=str(error))
        return Replay(title, game, len(actions), data_url("video/mp4", file.read_bytes()))
