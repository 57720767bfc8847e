"""How much memory a run needs, known before any work."""

import math

from dqn_core.errors import BadInput
from dqn_core.resources import memory_bytes
from serving.contract import FRAME_STACK
from trainer.settings.schema import Settings
from trainer.states import StateLayout

PROCESS_BYTES = 1_200_000_000  # TensorFlow, the emulators and a checkpoint being written
BOOKKEEPING_BYTES = 41  # for each slot: two links, action, reward, ending and two sums
BYTES_PER_WEIGHT = 48  # three networks, the optimiser, a gradient, and a checkpoint's copy
BYTES_PER_ACTIVATION = 16  # for each sample of a batch: forward, target and backward
CALIBRATION_STATES = 512


def ring_size(settings: Settings) -> int:
    """The replay's slots: its capacity, and room for each game's unfinished transitions."""
    replay, learning = settings.replay, settings.learning
    capacity = replay.capacity if replay.enabled else max(learning.batch_size, CALIBRATION_STATES)
    return capacity + 2 * settings.emulators * (learning.n_step + FRAME_STACK)


def slot_bytes(layout: StateLayout) -> int:
    return math.prod(layout.frame_shape) * layout.dtype.itemsize + BOOKKEEPING_BYTES


def check_memory(layout: StateLayout, settings: Settings) -> None:
    """Refuse a run that the container would kill once its replay has filled."""
    limit = memory_bytes()
    others = PROCESS_BYTES + _network_bytes(layout, settings)
    replay = ring_size(settings) * slot_bytes(layout)
    if others + replay <= limit:
        return
    fits = settings.replay.capacity - math.ceil((others + replay - limit) / slot_bytes(layout))
    if fits < 1000 or not settings.replay.enabled:
        raise BadInput(
            f"Training needs {others / 1e9:.1f} GB before any replay, and the limit here is "
            f"{limit / 1e9:.1f} GB. Raise it, or lower network.hidden, network.convolutions or "
            "learning.batch_size."
        )
    raise BadInput(
        f"replay.capacity={settings.replay.capacity} needs {(others + replay) / 1e9:.1f} GB with "
        f"the process, and the limit here is {limit / 1e9:.1f} GB. "
        f"--set replay.capacity={fits // 1000 * 1000} fits."
    )


def _network_bytes(layout: StateLayout, settings: Settings) -> int:
    """An upper estimate, which takes every convolution as padded."""
    design, shape = settings.network, layout.shape
    weights, activations = 0, math.prod(shape)
    for filters, kernel, stride in design.convolutions * (layout.is_image and not design.linear):
        weights += kernel * kernel * shape[2] * filters
        shape = (math.ceil(shape[0] / stride), math.ceil(shape[1] / stride), filters)
        activations += math.prod(shape)
    inputs = math.prod(shape)
    outputs = (len(layout.interface.actions) + 1) * design.atoms
    for width in (*design.hidden * (not design.linear), outputs):
        weights, activations, inputs = weights + inputs * width, activations + width, width
    rows = max(settings.learning.batch_size, settings.emulators)
    return weights * BYTES_PER_WEIGHT + activations * rows * BYTES_PER_ACTIVATION
