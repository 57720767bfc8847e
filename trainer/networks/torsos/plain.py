"""A row of convolutions, as in Mnih et al. 2013 and 2015."""

from trainer.networks.layers import Convolution, Layer, Shape
from trainer.settings.schema import NetworkSettings


def layers(design: NetworkSettings, shape: Shape) -> list[Layer]:
    # On a board every cell matters, so nothing is strided over.
    on_a_board = max(shape[:2]) <= design.board_side
    return [
        Convolution(filters, 3, 1, design.convolution_norm)
        if on_a_board
        else Convolution(filters, kernel, stride, design.convolution_norm)
        for filters, kernel, stride in design.convolutions[: 1 if on_a_board else None]
    ]
