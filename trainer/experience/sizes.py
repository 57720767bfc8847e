"""How large a replay is, known before one is made."""

from serving.frames import FRAME_STACK
from trainer.settings.schema import Settings
from trainer.states import StateLayout

BOOKKEEPING_BYTES = 41  # for each slot: two links, action, reward, ending and two sums
CALIBRATION_STATES = 512


def longest_n(settings: Settings) -> int:
    learning = settings.learning
    return max(learning.n_step, learning.first_n_step) if learning.anneal_steps else learning.n_step


def ring_size(settings: Settings) -> int:
    """The slots: the capacity, and room for each emulator's unfinished transitions."""
    replay, learning = settings.replay, settings.learning
    capacity = replay.capacity if replay.enabled else max(learning.batch_size, CALIBRATION_STATES)
    return capacity + 2 * settings.emulators * (longest_n(settings) + FRAME_STACK)


def slot_bytes(layout: StateLayout) -> int:
    return layout.frame.itemsize + BOOKKEEPING_BYTES
