"""How much memory a run needs, known before any work."""

import math
from typing import TYPE_CHECKING

from dqn_core.errors import BadInput
from dqn_core.resources import memory_bytes
from trainer.experience.sizes import ring_size, slot_bytes
from trainer.networks.architecture import Architecture
from trainer.settings.schema import Settings
from trainer.states import StateLayout

if TYPE_CHECKING:
    from trainer.runs.plan import Plan

PROCESS_BYTES = 1_200_000_000  # TensorFlow, the emulators and a checkpoint being written
BYTES_PER_WEIGHT = 56  # the networks, the optimiser, a gradient, and a checkpoint's copy
BYTES_PER_ACTIVATION = 16  # for each sample of a batch: forward, target and backward


def needed_bytes(run: Plan) -> int:
    """Once its replay has filled."""
    slots = ring_size(run.settings) + run.logged_slots
    return PROCESS_BYTES + _network_bytes(run.layout, run.settings) + slots * slot_bytes(run.layout)


def check_memory(run: Plan) -> None:
    """Refuse a run that the container would kill."""
    needed, limit, replay = needed_bytes(run), memory_bytes(), run.settings.replay
    if needed <= limit:
        return
    slot = slot_bytes(run.layout)
    fits = replay.capacity - math.ceil((needed - limit) / slot)
    if fits < 1000 or not replay.enabled:
        others = needed - ring_size(run.settings) * slot
        raise BadInput(
            f"Training needs {others / 1e9:.1f} GB before any replay, and the limit here is "
            f"{limit / 1e9:.1f} GB. Raise it, or lower network.hidden, network.convolutions or "
            f"learning.batch_size{', or use a smaller log' if run.logged_slots else ''}."
        )
    raise BadInput(
        f"replay.capacity={replay.capacity} needs {needed / 1e9:.1f} GB with the process, and the "
        f"limit here is {limit / 1e9:.1f} GB. --set replay.capacity={fits // 1000 * 1000} fits."
    )


def _network_bytes(layout: StateLayout, settings: Settings) -> int:
    """An estimate, which gives the head as many outputs as any would have."""
    design = settings.network
    architecture = Architecture(layout, design)
    outputs = (layout.actions + 1) * max(design.atoms, design.bins, design.quantiles)
    weights = architecture.features * outputs
    activations = outputs + sum(math.prod(part.encoded_shape) for part in layout.parts)
    for layer, shape in architecture.layers:
        weights += layer.weight_count(shape)
        activations += math.prod(layer.output_shape(shape))
    rows = max(settings.learning.batch_size, settings.emulators)
    return weights * BYTES_PER_WEIGHT + activations * rows * BYTES_PER_ACTIVATION
