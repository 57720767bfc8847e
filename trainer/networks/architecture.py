"""Which layers a network has, and their shapes. Loads no TensorFlow."""

import importlib
import math
from collections.abc import Iterator, Sequence

from trainer.networks import TORSOS
from trainer.networks.layers import Dense, Layer, Shape
from trainer.settings.schema import NetworkSettings
from trainer.states import PartLayout, StateLayout

# A layer, and the shape that it is given.
Placed = tuple[Layer, Shape]


class Architecture:
    """Each part has a branch of its own. Their features, side by side, enter the dense trunk."""

    def __init__(self, layout: StateLayout, design: NetworkSettings) -> None:
        self._design = design
        self.branches = [self._branch(part) for part in layout.parts]
        ends = map(_end, self.branches, [part.encoded_shape for part in layout.parts], strict=True)
        joined = (sum(map(math.prod, ends)),)
        widths = () if design.linear else design.hidden
        self.trunk = list(_placed([Dense(width, design.layer_norm) for width in widths], joined))
        (self.features,) = _end(self.trunk, joined)

    @property
    def layers(self) -> list[Placed]:
        return [placed for layers in (*self.branches, self.trunk) for placed in layers]

    def _branch(self, part: PartLayout) -> list[Placed]:
        design = self._design
        if not part.is_image or design.linear or design.torso not in TORSOS:
            return []
        torso = importlib.import_module(f"trainer.networks.torsos.{design.torso}")
        return list(_placed(torso.layers(design, part.shape), part.shape))


def _placed(layers: Sequence[Layer], shape: Shape) -> Iterator[Placed]:
    for layer in layers:
        yield layer, shape
        shape = layer.output_shape(shape)


def _end(layers: Sequence[Placed], start: Shape) -> Shape:
    if not layers:
        return start
    last, shape = layers[-1]
    return last.output_shape(shape)
