"""Play a candidate and its rivals on the same seeds, until there is a verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.evaluation.plan import Model
from pipeline.release.bars import RANDOM_PLAY, Bar
from pipeline.release.verdict import FIRST_LOOK, SECOND_LOOK, TOLERANCE, Look, Margin, looks

# Given players and a number of episodes, each player's scores. No episode is played twice.
Play = Callable[[Sequence[Model], int], list[np.ndarray]]


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str


class Trial:
    """Each bar is a test of its own, and all must be cleared, so they add nothing to the risk."""

    def __init__(self, play: Play, candidate_id: str, candidate: Model, random: Model) -> None:
        self._play = play
        self._id = candidate_id
        self._players = {candidate_id: candidate, RANDOM_PLAY.id: random}
        self.scores: dict[str, np.ndarray] = {}
        """Of the episodes played so far, by the id of the player."""

    def judge(self, bars: Sequence[Bar], budget: int) -> Verdict:
        self._players = {bar.id: bar.rival for bar in bars if bar.rival} | self._players
        undecided, shown = list(bars), []
        for look in looks(budget):
            self._advance(self._wanted(undecided, look.episodes))
            for bar in list(undecided):
                rival = self.scores[bar.id] if bar.rival else None
                margin = bar.margin(self.scores[self._id], rival, self.scores[RANDOM_PLAY.id])
                if (cleared := margin.judge(look)) is None:
                    continue
                reason = self._explain(bar, margin, look, cleared)
                if not cleared:
                    return Verdict(False, reason)
                undecided.remove(bar)
                shown.append(reason)
            if not undecided:
                break
        return Verdict(True, " ".join(shown))

    def rank(self, budget: int) -> str:
        """A forced model needs no verdict, only a score by which to rank it as a reference."""
        self._advance({self._id: min(budget, FIRST_LOOK)})
        scores = self.scores[self._id]
        return f"{scores.mean():,.2f} over {len(scores):,} episodes"

    def _wanted(self, bars: Sequence[Bar], episodes: int) -> dict[str, int]:
        """How many episodes each player must have played."""
        # Random play shows how low scores go. Unless it is the bar, a few episodes do for that.
        random = episodes if RANDOM_PLAY in bars else min(episodes, SECOND_LOOK)
        sides = [self._id, *(bar.id for bar in bars if bar.rival)]
        return dict.fromkeys(sides, episodes) | {RANDOM_PLAY.id: max(random, FIRST_LOOK)}

    def _advance(self, wanted: Mapping[str, int]) -> None:
        behind = {key: n for key, n in wanted.items() if len(self.scores.get(key, ())) < n}
        for episodes in sorted(set(behind.values())):
            keys = [key for key in behind if behind[key] == episodes]
            scores = self._play([self._players[key] for key in keys], episodes)
            self.scores.update(zip(keys, scores, strict=True))

    def _explain(self, bar: Bar, margin: Margin, look: Look, cleared: bool) -> str:
        ours, random = self.scores[self._id].mean(), self.scores[RANDOM_PLAY.id].mean()
        theirs = self.scores[bar.id].mean() if bar.score is None else bar.score
        beside, threshold = "", 0.0
        if bar.tolerant and bar != RANDOM_PLAY:
            beside, threshold = f" (random play: {random:,.2f})", TOLERANCE * (random - theirs)
        return (
            f"{'Shown' if cleared else 'Not shown'} to be {bar.claim}: {ours:,.2f} against "
            f"{theirs:,.2f}{beside} over {look.episodes:,} episodes. The 95% lower bound of the "
            f"difference is {margin.lower_bound(look.risk) + threshold:,.3f}, and must be above "
            f"{threshold:,.3f}."
        )
