"""TF Serving's own messages, and arrays in and out of them. Loads no TensorFlow."""

import importlib.util
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from dqn_core.errors import BadInput

__all__ = [
    "TensorProto",
    "get_model_metadata_pb2",
    "get_model_status_pb2",
    "model_service_pb2_grpc",
    "predict_pb2",
    "prediction_log_pb2",
    "prediction_service_pb2_grpc",
    "types_pb2",
]


@contextmanager
def _tensorflow_as_empty_package() -> Iterator[None]:
    """The messages live in `tensorflow.core`, and need nothing of what its parent takes seconds
    to load. A later `import tensorflow` starts afresh, and gets the same message classes."""
    spec = None if "tensorflow" in sys.modules else importlib.util.find_spec("tensorflow")
    if spec is None:
        yield
        return
    sys.modules["tensorflow"] = importlib.util.module_from_spec(spec)
    try:
        yield
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "tensorflow"]:
            del sys.modules[name]


os.environ.setdefault("GRPC_VERBOSITY", "NONE")

with _tensorflow_as_empty_package():
    from tensorflow.core.framework import types_pb2
    from tensorflow.core.framework.tensor_pb2 import TensorProto
    from tensorflow_serving.apis import (
        get_model_metadata_pb2,
        get_model_status_pb2,
        model_service_pb2_grpc,
        predict_pb2,
        prediction_log_pb2,
        prediction_service_pb2_grpc,
    )

# For each dtype of the contract: its number, and the field that lists its values.
_DTYPES: dict[np.dtype, tuple[int, str]] = {
    np.dtype("uint8"): (types_pb2.DT_UINT8, "int_val"),
    np.dtype("int64"): (types_pb2.DT_INT64, "int64_val"),
    np.dtype("float32"): (types_pb2.DT_FLOAT, "float_val"),
}
_FIELDS = {number: (dtype, field) for dtype, (number, field) in _DTYPES.items()}


def dtype_number(dtype: str) -> int:
    return _DTYPES[np.dtype(dtype)][0]


def shape_of(tensor: TensorProto) -> tuple[int, ...]:
    return tuple([dimension.size for dimension in tensor.tensor_shape.dim])


def declare(tensor: TensorProto, dtype: int, shape: tuple[int, ...]) -> None:
    """Give an empty tensor its dtype and shape."""
    tensor.dtype = dtype
    for size in shape:
        tensor.tensor_shape.dim.add(size=size)


def fill(tensor: TensorProto, array: np.ndarray) -> None:
    """Put an array in an empty tensor as bytes, which is far cheaper than listing its values."""
    declare(tensor, _DTYPES[array.dtype][0], array.shape)
    tensor.tensor_content = array.tobytes()


def to_array(tensor: TensorProto, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A tensor's values, of which one may stand for all. `shape` saves reading it again."""
    (dtype, field), shape = _FIELDS[tensor.dtype], shape or shape_of(tensor)
    size = math.prod(shape)
    if content := tensor.tensor_content:
        if len(content) != size * dtype.itemsize:
            raise BadInput(f"A tensor of shape {list(shape)} cannot hold {len(content):,} bytes.")
        return np.frombuffer(content, dtype).reshape(shape)
    values = getattr(tensor, field)
    if len(values) not in (1, size):
        raise BadInput(f"A tensor of shape {list(shape)} cannot hold {len(values):,} values.")
    try:
        array = np.fromiter(values, dtype, len(values))
    except OverflowError:
        raise BadInput(f"A tensor of {dtype} has values outside that range.") from None
    return array.reshape(shape) if len(array) == size else np.broadcast_to(array[0], shape)
