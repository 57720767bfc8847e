"""The messages of TF Serving that carry a prediction or a status, and arrays in and out of them.

The stock classes cannot be imported without TensorFlow. These have the fields that we use, under
the same names and numbers, so they are the same on the wire. They live in a pool of their own,
where they cannot clash with the stock ones. The functions here take either kind.
"""

import importlib.util
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from dqn_core.errors import BadInput

PREDICTION_SERVICE = "tensorflow.serving.PredictionService"
MODEL_SERVICE = "tensorflow.serving.ModelService"

# Each field's number and type. A `map` is from strings.
_MESSAGES = {
    "Dim": {"size": (1, "int64")},
    "TensorShapeProto": {"dim": (2, "repeated Dim")},
    "TensorProto": {
        "dtype": (1, "DataType"),
        "tensor_shape": (2, "TensorShapeProto"),
        "tensor_content": (4, "bytes"),
        "float_val": (5, "repeated float"),
        "int_val": (7, "repeated int32"),
        "string_val": (8, "repeated bytes"),
        "int64_val": (10, "repeated int64"),
    },
    "Int64Value": {"value": (1, "int64")},
    "ModelSpec": {
        "name": (1, "string"),
        "version": (2, "Int64Value"),
        "signature_name": (3, "string"),
        "version_label": (4, "string"),
    },
    "PredictRequest": {
        "model_spec": (1, "ModelSpec"),
        "inputs": (2, "map TensorProto"),
        "output_filter": (3, "repeated string"),
    },
    "PredictResponse": {"outputs": (1, "map TensorProto"), "model_spec": (2, "ModelSpec")},
    "GetModelStatusRequest": {"model_spec": (1, "ModelSpec")},
    "StatusProto": {"error_code": (1, "Code"), "error_message": (2, "string")},
    "ModelVersionStatus": {
        "version": (1, "int64"),
        "state": (2, "State"),
        "status": (3, "StatusProto"),
    },
    "GetModelStatusResponse": {"model_version_status": (1, "repeated ModelVersionStatus")},
}
# A number that is not named here still passes.
_ENUMS = {
    "DataType": {
        "DT_INVALID": 0,
        "DT_FLOAT": 1,
        "DT_DOUBLE": 2,
        "DT_INT32": 3,
        "DT_UINT8": 4,
        "DT_INT16": 5,
        "DT_INT8": 6,
        "DT_STRING": 7,
        "DT_INT64": 9,
        "DT_BOOL": 10,
        "DT_HALF": 19,
    },
    "State": {
        "UNKNOWN": 0,
        "START": 10,
        "LOADING": 20,
        "AVAILABLE": 30,
        "UNLOADING": 40,
        "END": 50,
    },
    "Code": {"OK": 0, "UNKNOWN": 2},
}


def _described() -> descriptor_pool.DescriptorPool:
    file = FileDescriptorProto(name="serving.proto", syntax="proto3")
    for name, values in _ENUMS.items():
        # Inside a message of its own, because two enums in one scope may not share a value's name.
        enum = file.message_type.add(name=name).enum_type.add(name="Enum")
        for label, number in values.items():
            enum.value.add(name=label, number=number)
    for name, fields in _MESSAGES.items():
        _add_fields(file.message_type.add(name=name), fields)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _add_fields(message: Any, fields: dict[str, tuple[int, str]]) -> None:
    for name, (number, declared) in fields.items():
        many, _, kind = declared.rpartition(" ")
        field = message.field.add(name=name, number=number)
        field.label = field.LABEL_REPEATED if many else field.LABEL_OPTIONAL
        if many == "map":
            entry = message.nested_type.add(name=f"{name.title()}Entry")
            entry.options.map_entry = True
            _add_fields(entry, {"key": (1, "string"), "value": (2, kind)})
            field.type, field.type_name = field.TYPE_MESSAGE, entry.name
        elif kind in _MESSAGES:
            field.type, field.type_name = field.TYPE_MESSAGE, kind
        elif kind in _ENUMS:
            field.type, field.type_name = field.TYPE_ENUM, f"{kind}.Enum"
        else:
            field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")


_POOL = _described()


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


def _enum(name: str) -> Any:
    return EnumTypeWrapper(_POOL.FindEnumTypeByName(f"{name}.Enum"))


PredictRequest, PredictResponse = _message("PredictRequest"), _message("PredictResponse")
GetModelStatusRequest = _message("GetModelStatusRequest")
GetModelStatusResponse = _message("GetModelStatusResponse")
DataType, State = _enum("DataType"), _enum("State")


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
    np.dtype("uint8"): (DataType.DT_UINT8, "int_val"),
    np.dtype("int64"): (DataType.DT_INT64, "int64_val"),
    np.dtype("float32"): (DataType.DT_FLOAT, "float_val"),
}
_FIELDS = {number: (dtype, field) for dtype, (number, field) in _DTYPES.items()}


def dtype_number(dtype: str) -> int:
    return _DTYPES[np.dtype(dtype)][0]


def shape_of(tensor: Any) -> tuple[int, ...]:
    return tuple([dimension.size for dimension in tensor.tensor_shape.dim])


def declare(tensor: Any, dtype: int, shape: tuple[int, ...]) -> None:
    """Give an empty tensor its dtype and shape."""
    tensor.dtype = dtype
    for size in shape:
        tensor.tensor_shape.dim.add(size=size)


def fill(tensor: Any, array: np.ndarray) -> None:
    """Put an array in an empty tensor as bytes, which is far cheaper than listing its values."""
    declare(tensor, _DTYPES[array.dtype][0], array.shape)
    tensor.tensor_content = array.tobytes()


def to_array(tensor: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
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
