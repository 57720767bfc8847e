"""Finished games, kept in small immutable files and counted once by number."""

import base64
import uuid
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import FiniteFloat

from dqn_core.records import Record, Stored
from pipeline.evaluation.storage import Location

CLIP_STEPS = 1800  # two minutes of Atari
_GAMES, _CLIPS = ".games.json", ".clips.json"


class Game(NamedTuple):
    """A whole game: a line of episodes.jsonl."""

    episode: int
    seed: int
    score: FiniteFloat  # raw
    steps: int
    truncated: bool
    # Means over the game's steps, as training defines a return. None where nothing was measured.
    predicted_value: float | None = None
    earned_return: float | None = None
    action_counts: tuple[int, ...] = ()


class Clip(Record):
    """The first `CLIP_STEPS` actions of a game, from which it can be replayed."""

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


class _Games(Stored):
    games: list[Game]


class _Clips(Stored):
    clips: list[Clip]


def store(folder: Location, prefix: str, finished: Sequence[tuple[Game, Clip]]) -> None:
    """Add games to a folder. Their clips go in a file apart, which gathering need not read."""
    name = f"{prefix}-{uuid.uuid4().hex[:12]}"
    (folder / (name + _CLIPS)).write(_Clips(clips=[clip for _, clip in finished]).dump())
    (folder / (name + _GAMES)).write(_Games(games=[game for game, _ in finished]).dump())


class Ledger:
    """The games in a folder with numbers under `episodes`, as of the last `refresh`."""

    def __init__(self, folder: Location, episodes: int, prefix: str = "") -> None:
        self.folder = folder
        self.games: dict[int, Game] = {}
        self.total_score = 0.0
        self._episodes = episodes
        self._prefix = prefix
        self._file_of: dict[int, str] = {}
        self._read: set[str] = set()
        self.refresh()

    def refresh(self) -> None:
        if len(self.games) == self._episodes:
            return
        for name in self.folder.names():
            if name in self._read or not (name.startswith(self._prefix) and name.endswith(_GAMES)):
                continue
            file = self.folder / name
            for game in _Games.parse(file.read(), f"The file of games {file}").games:
                if game.episode < self._episodes and game.episode not in self.games:
                    self.games[game.episode] = game
                    self._file_of[game.episode] = name
                    self.total_score += game.score
            self._read.add(name)

    def missing(self) -> list[int]:
        return [episode for episode in range(self._episodes) if episode not in self.games]

    def clip(self, episode: int) -> Clip:
        file = self.folder / self._file_of[episode].replace(_GAMES, _CLIPS)
        clips = _Clips.parse(file.read(), f"The file of actions {file}").clips
        return next(clip for clip in clips if clip.episode == episode)
