"""Answers that do not depend on which other rows share the batch.

Matrix libraries pick their kernels by a batch's size, and treat its last few rows apart. That
moves a Q-value by about 1e-6, which can flip a close call and so change the rest of an episode.
Under oneDNN every row of a batch of 16 rounds alike, so that is the standard. A smaller batch is
padded to the next size that is seen to give the same bits, which varies by model and processor.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from serving.contract import Interface
from serving.observations import noise

BLOCK = 16
TRIALS = 6
# With observations this small, a whole block costs no more than one row.
CHEAP_ROW_BYTES = 1024

Inference = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def paired(rows: np.ndarray) -> np.ndarray:
    """A lone row twice. Under oneDNN, some processors take a hundred times as long for one."""
    return rows.repeat(2, axis=0) if len(rows) == 1 else rows


class Repeatable:
    def __init__(self, run: Inference, interface: Interface) -> None:
        self._run = run
        self._noise = noise(interface, BLOCK)
        self._agrees = {1: False, BLOCK: True}  # see `paired`
        if self._noise[0].nbytes <= CHEAP_ROW_BYTES:
            self._agrees = dict.fromkeys(range(1, BLOCK), False) | {BLOCK: True}

    def __call__(self, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = len(batch)
        if count > BLOCK:
            blocks = (self(batch[start : start + BLOCK]) for start in range(0, count, BLOCK))
            actions, q_values = map(np.concatenate, zip(*blocks, strict=True))
            return actions, q_values
        size = next(filter(self._rounds_like_a_block, range(count, BLOCK + 1)))
        actions, q_values = self._run(batch if size == count else batch[np.arange(size) % count])
        return actions[:count], q_values[:count]

    @cached_property
    def _standard(self) -> np.ndarray:
        return self._run(self._noise)[1]

    def _rounds_like_a_block(self, size: int) -> bool:
        if size not in self._agrees:
            trials = ((np.arange(size) + shift) % BLOCK for shift in range(TRIALS))
            self._agrees[size] = all(
                np.array_equal(self._run(self._noise[rows])[1], self._standard[rows])
                for rows in trials
            )
        return self._agrees[size]
