"""Random play beside a policy, and what a reader should be told of the policy."""

import math
from collections.abc import Sequence

import numpy as np

from dqn_core.errors import DqnError
from dqn_core.records import Record
from pipeline.evaluation import Evaluation, statistics
from pipeline.evaluation.stage import random_scores
from pipeline.evaluation.statistics import Estimate, estimate
from pipeline.report.references import reference_scores

MOST_EPISODES, MOST_ATARI_EPISODES = 100, 16
WHOLE_ATARI_EPISODE = 18_000  # frames, the cap under which the published scores were played


class RandomPlay(Record):
    mean: Estimate | None = None
    episodes: int | None = None
    """None for a published score."""
    problem: str = ""
    """Why there is no mean."""


def random_plays(evaluations: Sequence[Evaluation]) -> dict[str, RandomPlay]:
    """By the address of each evaluation's folder. Those with the same episodes share the work."""
    played: dict[tuple[str, int], RandomPlay] = {}
    found = {}
    for one in evaluations:
        if one.summary.is_random:
            continue
        most = MOST_ATARI_EPISODES if one.manifest.interface.atari else MOST_EPISODES
        job = (one.summary.series.played_at_random().key, min(one.episodes, most))
        if job not in played:
            played[job] = _random_play(one, episodes=job[1])
        found[one.folder.address] = played[job]
    return found


def _random_play(evaluation: Evaluation, episodes: int) -> RandomPlay:
    published = reference_scores(evaluation.manifest.interface, evaluation.conditions)
    if published and evaluation.conditions.max_frames >= WHOLE_ATARI_EPISODE:
        return RandomPlay(mean=Estimate(value=published["random"]))
    try:
        scores = random_scores(evaluation, episodes)
    except DqnError as error:
        return RandomPlay(problem=str(error))
    return RandomPlay(mean=estimate(statistics.mean, [scores]), episodes=episodes)


def warnings(evaluation: Evaluation, random: RandomPlay | None) -> list[str]:
    if random is None:
        return []
    found = []
    if action := _only_action(evaluation):
        apart = ", apart from exploration" if evaluation.conditions.epsilon else ""
        found.append(f"It always takes the same action, {action}{apart}.")
    if random.mean:
        lead = evaluation.mean - random.mean.value
        ours = evaluation.mean - evaluation.ci95[0] if evaluation.ci95 else 0
        theirs = random.mean.ci95[1] - random.mean.value if random.mean.ci95 else 0
        if lead <= 0:
            found.append("It does no better than random play.")
        elif lead <= math.hypot(ours, theirs):
            found.append("It does no better than random play, as far as these episodes can tell.")
    return found


def action_counts(evaluation: Evaluation) -> np.ndarray | None:
    counts = [one.action_counts for one in evaluation.games if one.action_counts]
    return np.sum(counts, axis=0) if counts else None


def _only_action(evaluation: Evaluation) -> str | None:
    counts, epsilon = action_counts(evaluation), evaluation.conditions.epsilon
    if counts is None or len(counts) == 1 or epsilon > 0.5:
        return None
    # Exploration alone puts this share of the steps on the other actions, give or take its noise.
    explored = counts.sum() * epsilon * (1 - 1 / len(counts))
    if counts.sum() - counts.max() > explored + 3 * math.sqrt(explored):
        return None
    return evaluation.manifest.interface.actions[counts.argmax()]
