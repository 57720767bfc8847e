"""Videos of an evaluation's best and worst episode, replayed from their recorded actions."""

import math
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dqn_core.errors import DqnError
from pipeline.evaluation import Evaluation
from pipeline.evaluation.episodes import Clip, PlayedEpisode
from pipeline.report.pages import data_url
from pipeline.report.video import write_video
from trainer.envs.screens import replay

FPS = 30  # twice Atari's real speed
LEAST_SECONDS = 3  # a very short episode is slowed to this


class Highlight(NamedTuple):
    title: str
    episode: PlayedEpisode
    steps: int
    source: str = ""  # a data URL
    problem: str = ""  # why there is none


def highlights(evaluation: Evaluation) -> list[Highlight]:
    best, worst = evaluation.details.best, evaluation.details.worst
    if not (best and worst):
        return []
    clips = (
        {"First episode": best} if best == worst else {"Best episode": best, "Worst episode": worst}
    )
    return [_film(evaluation, title, clip) for title, clip in clips.items()]


def _film(evaluation: Evaluation, title: str, clip: Clip) -> Highlight:
    episode = evaluation.games[clip.episode]
    try:
        actions = clip.actions
    except ValueError, zlib.error:  # format 1 has no checksum that would have caught it
        return Highlight(title, episode, 0, problem="Its recorded actions are damaged.")

    def screens() -> Iterator[np.ndarray]:
        score = 0.0
        interface = evaluation.manifest.interface
        for screen, reward in replay(interface, evaluation.conditions, episode.seed, actions):
            score += reward
            yield screen
        if not math.isclose(score, clip.score, abs_tol=1e-9):
            raise DqnError(
                f"The replay scored {score:g}, not {clip.score:g}: "
                "the environment is not the same here."
            )

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "episode.mp4")
        try:
            write_video(file, screens(), min(FPS, math.ceil(len(actions) / LEAST_SECONDS)))
        except DqnError as error:
            return Highlight(title, episode, len(actions), problem=str(error))
        return Highlight(title, episode, len(actions), data_url("video/mp4", file.read_bytes()))
