"""Videos of an evaluation's best and worst game, replayed from their recorded actions."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dqn_core.errors import DqnError
from pipeline.evaluation import Evaluation
from pipeline.evaluation.games import Clip, Game
from pipeline.report.pages import data_url
from pipeline.report.video import write_video
from trainer.envs.screens import replay

FPS = 30  # twice Atari's real speed
LEAST_SECONDS = 3  # a very short game is slowed to this


class Replay(NamedTuple):
    title: str
    game: Game
    steps: int
    source: str = ""  # a data URL
    problem: str = ""  # why there is none


def replays(evaluation: Evaluation) -> list[Replay]:
    best, worst = evaluation.details.best, evaluation.details.worst
    if not (best and worst):
        return []
    clips = {"First game": best} if best == worst else {"Best game": best, "Worst game": worst}
    return [_film(evaluation, title, clip) for title, clip in clips.items()]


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
