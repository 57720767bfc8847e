"""Finished evaluations with chosen scores, made without playing."""

import numpy as np

from dqn_core.records import digest
from pipeline.evaluation.episodes import Clip, EpisodeStore, PlayedEpisode, save
from pipeline.evaluation.plan import Series
from pipeline.evaluation.results import gather
from pipeline.evaluation.storage import Location
from serving.contract import TODAY, Interface, Manifest, Training

EPISODES_IN_A_FILE = 200


def atari(game):
    return Interface(
        env=game,
        atari=True,
        frame_skip=4,
        full_action_space=False,
        actions=("NOOP", "FIRE", "RIGHT", "LEFT"),
        observation_shape=(84, 84, 4),
        observation_dtype="uint8",
    )


def series(name="model", game="pong", conditions=TODAY, seed=0, settings=None):
    manifest = Manifest(
        id=digest([name, game, settings]),
        interface=atari(game),
        conditions=conditions,
        training=Training(steps=500_000, discount=0.99),
        settings={"env": game, "seed": 0} | (settings or {}),
        libraries={},
    )
    return Series(model=f"/models/{name}", manifest=manifest, conditions=conditions, seed=seed)


def store_scores(out, played, scores):
    """Store episodes as workers do. Each overestimates by 0.5, and never goes LEFT."""
    folder = Location.of(out) / "games" / played.key
    clip = Clip.of(0, [0], [0.0])
    finished = [
        (
            PlayedEpisode(
                i, played.episode_seed(i), score, 900 + i % 7, False, 1.5, 1.0, (500, 300, 100, 0)
            ),
            clip.model_copy(update={"episode": i}),
        )
        for i, score in enumerate(np.asarray(scores, float).tolist())
    ]
    for first in range(0, len(finished), EPISODES_IN_A_FILE):
        save(folder, "job-0", finished[first : first + EPISODES_IN_A_FILE])
    return folder


def evaluation(out, scores, curve=(), **about):
    played = series(**{"name": out.name} | about)
    store = EpisodeStore(store_scores(out, played, scores), len(scores))
    return gather(played, store, Location.of(out), list(curve), new_episodes=0, seconds=1)
