"""TensorFlow functions on NumPy arrays, at little cost for each call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dqn_core.backend import tf


class Compiled:
    """`function` of tensors, traced at its first call with each size of batch."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # With a default argument in sight, each call would build and discard an error message.
        self._function = tf.function(lambda *tensors: function(*tensors), autograph=False)
        self._traced: dict[tuple[int, ...], Any] = {}

    def __call__(self, *arrays: np.ndarray | np.generic) -> Any:
        tensors = [tf.constant(array) for array in arrays]
        size = arrays[0].shape if arrays else ()
        if size not in self._traced:
            self._traced[size] = self._function.get_concrete_function(*tensors)
        traced = self._traced[size]
        # The public call matches its arguments to the signature, which costs more than a small net.
        return traced._call_flat(tensors, traced.captured_inputs)
