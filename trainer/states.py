"""What the network and the replay keep of an observation. Loads no TensorFlow."""

from dataclasses import dataclass

import numpy as np

from dqn_core.errors import BadInput
from serving.contract import Interface


@dataclass(frozen=True)
class StateLayout:
    """A state is an observation with an image's channels last and its pixels downsampled."""

    interface: Interface
    downsample: int = 1

    def __post_init__(self) -> None:
        if not self.interface.observation_shape:
            raise BadInput(
                f"{self.interface.env} has one number for an observation, and DQN takes an image "
                "or a vector. Register the game with gymnasium.wrappers.FlattenObservation."
            )
        if 0 in self.shape:
            raise BadInput(f"network.downsample is larger than the images of {self.interface.env}.")

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.interface.observation_dtype)

    @property
    def is_image(self) -> bool:
        rank = len(self.interface.observation_shape)
        return rank == 3 or (rank == 2 and self.dtype == np.uint8)

    @property
    def channels_first(self) -> bool:
        shape = self.interface.observation_shape
        return len(shape) == 3 and shape[0] < min(shape[1:])

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.interface.observation_shape
        if not self.is_image:
            return shape
        height, width, channels = (*shape[1:], shape[0]) if self.channels_first else (*shape, 1)[:3]
        return height // self.downsample, width // self.downsample, channels

    @property
    def stacked(self) -> bool:
        """Whether a state is a game's last four frames, so that only one of them is new."""
        return self.interface.atari

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape of what is new in each state."""
        return self.shape[:-1] if self.stacked else self.shape
