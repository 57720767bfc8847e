"""Experience from a log: all of it enters the replay at once, and rounds then bring nothing new."""

from collections.abc import Callable

import numpy as np

from trainer.experience.logs import Log
from trainer.experience.replay import Replay
from trainer.experience.source import Move, Source

ROUND = 256  # agent steps
BYTES_AT_ONCE = 2**25


def fill(replay: Replay, log: Log, to_states: Callable[[np.ndarray], np.ndarray]) -> None:
    # A slot is a state with the step that led to it. After a real ending the log shows no state,
    # and any will do, since nothing is bootstrapped from it: the row's own is taken again.
    rows = np.repeat(np.arange(len(log)), 1 + log.terminated)
    repeated = np.diff(rows, prepend=-1) == 0
    follows = repeated | ~log.first[rows]
    causes = np.where(repeated, rows, rows - 1)
    length = max(BYTES_AT_ONCE // log.interface.row.itemsize, 1)
    for start in range(0, len(rows), length):
        part = slice(start, start + length)
        states, cause = to_states(log.observations[rows[part]]), causes[part]
        replay.add_episodes(
            states, follows[part], log.actions[cause], log.rewards[cause], repeated[part]
        )


class LogFirst:
    """Nothing up to step `until`, and from there the source `then`. Without one, nothing ever."""

    def __init__(self, then: Source | None, until: int) -> None:
        self._then, self._until = then, until
        self._playing: Source | None = None

    def start(self, step: int) -> np.ndarray:
        return self._then.start(step) if self._then else np.zeros(0)

    def begin(self, step: int, most: int, delay: int) -> int:
        if not self._then:
            return min(ROUND, most)
        if step < self._until:
            return min(ROUND, most, self._until - step)
        self._playing = self._then
        return self._playing.begin(step, most, delay)

    def finish(self) -> list[Move]:
        return self._playing.finish() if self._playing else []
