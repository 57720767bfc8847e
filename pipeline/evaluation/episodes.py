"""Finished episodes, kept in small immutable files and counted once by number."""

import base64
import uuid
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import FiniteFloat

from dqn_core.errors import Damaged
from dqn_core.records import NewerFormat, Record, Stored
from pipeline.evaluation.storage import Location

CLIP_STEPS = 1800  # two minutes of Atari
# Stored names keep the spelling of format 1.
STORES, SCORES, CLIPS = "games", ".games.json", ".clips.json"
UNUSABLE = (Damaged, NewerFormat, OSError)


class PlayedEpisode(NamedTuple):
    """A line of episodes.jsonl."""

    episode: int
    seed: int
    score: FiniteFloat  # raw
    steps: int
    truncated: bool
    # Means over the steps, as training defines a return. None where nothing was measured.
    predicted_value: float | None = None
    earned_return: float | None = None
    action_counts: tuple[int, ...] = ()


class Clip(Record):
    """The first `CLIP_STEPS` actions of an episode, from which it can be filmed."""

    episode: int
    score: float
    """The score after these actions."""
    packed_actions: str

    @classmethod
    def of(cls, episode: int, actions: Sequence[int], rewards: Sequence[float]) -> Self:
        packed = zlib.compress(np.array(actions[:CLIP_STEPS], "<u4").tobytes(), level=1)
        return cls(
            episode=episode,
            score=sum(rewards[:CLIP_STEPS]),
            packed_actions=base64.b64encode(packed).decode(),
        )

    @property
    def actions(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(base64.b64decode(self.packed_actions)), "<u4")


class ScoresFile(Stored):
    games: list[PlayedEpisode]


class ClipsFile(Stored):
    """Goes with the `ScoresFile` of the same stem. It is larger, and seldom read."""

    clips: list[Clip]


def read_scores(folder: Location, stem: str) -> list[PlayedEpisode]:
    file = folder / (stem + SCORES)
    stored = ScoresFile.parse(file.read(), str(file))
    if stored.format_version == 1:  # it has no checksum, but a whole clip repeats the score
        clips = read_clips(folder, stem)
        for one in stored.games:
            clip = clips.get(one.episode)
            if not clip or (one.steps <= CLIP_STEPS and clip.score != one.score):
                raise Damaged(f"{file} is damaged: it does not agree with {stem}{CLIPS}.")
    return stored.games


def read_clips(folder: Location, stem: str) -> dict[int, Clip]:
    file = folder / (stem + CLIPS)
    return {clip.episode: clip for clip in ClipsFile.parse(file.read(), str(file)).clips}


def save(folder: Location, prefix: str, finished: Sequence[tuple[PlayedEpisode, Clip]]) -> None:
    stem = f"{prefix}-{uuid.uuid4().hex[:12]}"
    (folder / (stem + CLIPS)).write(ClipsFile(clips=[clip for _, clip in finished]).dump())
    (folder / (stem + SCORES)).write(ScoresFile(games=[one for one, _ in finished]).dump())


class EpisodeStore:
    """The episodes in a folder with numbers under `count`, as of the last `refresh`.

    A file that is damaged or cannot be read is passed over and left in place. Its episodes are
    then missing, and playing them again gives the same ones.
    """

    def __init__(self, folder: Location, count: int, prefix: str = "") -> None:
        self.folder = folder
        self.count = count
        self.episodes: dict[int, PlayedEpisode] = {}
        self.total_score = 0.0
        self.passed_over: dict[str, Exception] = {}
        self._prefix = prefix
        self._stem_of: dict[int, str] = {}
        self._read: set[str] = set()
        self._clips: dict[int, Clip] = {}
        self._without_clip: set[tuple[str, int]] = set()
        self.refresh()

    def refresh(self) -> None:
        if len(self.episodes) == self.count:
            return
        for name in self.folder.names():
            stem = name.removesuffix(SCORES)
            if stem == name or stem in self._read or not stem.startswith(self._prefix):
                continue
            try:
                self._add(stem, read_scores(self.folder, stem))
            except UNUSABLE as error:
                self.passed_over[name] = error

    def missing(self) -> list[int]:
        return [number for number in range(self.count) if number not in self.episodes]

    def extremes(self) -> tuple[Clip | None, Clip | None]:
        """The clips of the best and the worst episode. One that lost its clip becomes missing."""
        while self.episodes:
            ordered = sorted(self.episodes.values())
            best = self._clip(max(ordered, key=lambda one: one.score).episode)
            worst = best and self._clip(min(ordered, key=lambda one: one.score).episode)
            if best and worst:
                return best, worst
            self._start_over()
        return None, None

    def _add(self, stem: str, episodes: list[PlayedEpisode]) -> None:
        self._read.add(stem)
        for one in episodes:
            wanted = one.episode < self.count and one.episode not in self.episodes
            if wanted and (stem, one.episode) not in self._without_clip:
                self.episodes[one.episode] = one
                self._stem_of[one.episode] = stem
                self.total_score += one.score

    def _clip(self, number: int) -> Clip | None:
        if number not in self._clips:
            stem = self._stem_of[number]
            try:
                clips = read_clips(self.folder, stem)
            except UNUSABLE as error:
                self.passed_over[stem + CLIPS], clips = error, {}
            if number not in clips:
                ours = (other for other, source in self._stem_of.items() if source == stem)
                self._without_clip |= {(stem, other) for other in ours if other not in clips}
                return None
            self._clips[number] = clips[number]
        return self._clips[number]

    def _start_over(self) -> None:
        """Another file may hold what was just given up."""
        self.episodes, self._stem_of, self._read, self.total_score = {}, {}, set(), 0.0
        self.refresh()
