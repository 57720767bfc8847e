"""The messages that a client sends and receives, and arrays in and out of tensors.

TF Serving's own classes cannot be imported without TensorFlow. These have the fields that a client
uses, under the same numbers, so they are the same on the wire. They live in a pool of their own,
where they cannot clash with the stock ones. The functions here take either kind.
"""

import math
import os
from typing import Any

import numpy as np
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from dqn_core.errors import BadInput

os.environ.setdefault("GRPC_VERBOSITY", "NONE")

# Each field's number and type. A `map` is from strings, and an enum is an int32 on the wire.
_MESSAGES = {
    "Dim": {"size": (1, "int64")},
    "TensorShapeProto": {"dim": (2, "repeated Dim")},
    "TensorProto": {
        "dtype": (1, "int32"),
        "tensor_shape": (2, "TensorShapeProto"),
        "tensor_content": (4, "bytes"),
        "float_val": (5, "repeated float"),
        "string_val": (8, "repeated bytes"),
        "int64_val": (10, "repeated int64"),
    },
    "Int64Value": {"value": (1, "int64")},
    "ModelSpec": {
        "name": (1, "string"),
        "version": (2, "Int64Value"),
        "signature_name": (3, "string"),
    },
    "PredictRequest": {
        "model_spec": (1, "ModelSpec"),
        "inputs": (2, "map TensorProto"),
        "output_filter": (3, "repeated string"),
    },
    "PredictResponse": {"outputs": (1, "map TensorProto"), "model_spec": (2, "ModelSpec")},
    "GetModelStatusRequest": {"model_spec": (1, "ModelSpec")},
    "StatusProto": {"error_message": (2, "string")},
    "ModelVersionStatus": {
        "version": (1, "int64"),
        "state": (2, "int32"),
        "status": (3, "StatusProto"),
    },
    "GetModelStatusResponse": {"model_version_status": (1, "repeated ModelVersionStatus")},
    "HealthListRequest": {},
    "HealthCheckResponse": {},
    "HealthListResponse": {"statuses": (1, "map HealthCheckResponse")},
}
STATES = {0: "UNKNOWN", 10: "START", 20: "LOADING", 30: "AVAILABLE", 40: "UNLOADING", 50: "END"}
DT_STRING = 7
# For each of TensorFlow's numbers: the dtype, and the field that lists its values.
_DTYPES: dict[int, tuple[np.dtype, str]] = {
    1: (np.dtype("float32"), "float_val"),
    3: (np.dtype("int32"), "int_val"),
    4: (np.dtype("uint8"), "int_val"),
    5: (np.dtype("int16"), "int_val"),
    6: (np.dtype("int8"), "int_val"),
    9: (np.dtype("int64"), "int64_val"),
    10: (np.dtype("bool"), "bool_val"),
    17: (np.dtype("uint16"), "int_val"),
    22: (np.dtype("uint32"), "uint32_val"),
    23: (np.dtype("uint64"), "uint64_val"),
}
_NUMBERS = {dtype: number for number, (dtype, _) in _DTYPES.items()}


def _classes() -> dict[str, Any]:
    file = FileDescriptorProto(name="serving.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        _add_fields(file.message_type.add(name=name), fields)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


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
        else:
            field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")


MESSAGES = _classes()


def dtype_number(dtype: str) -> int:
    return _NUMBERS[np.dtype(dtype)]


def shape_of(tensor: Any) -> tuple[int, ...]:
    return tuple([dimension.size for dimension in tensor.tensor_shape.dim])


def declare(tensor: Any, dtype: int, shape: tuple[int, ...]) -> None:
    """Give an empty tensor its dtype and shape."""
    tensor.dtype = dtype
    for size in shape:
        tensor.tensor_shape.dim.add(size=size)


def fill(tensor: Any, array: np.ndarray) -> None:
    """Put an array in an empty tensor as bytes, which is far cheaper than listing its values."""
    declare(tensor, _NUMBERS[array.dtype], array.shape)
    tensor.tensor_content = array.tobytes()


def to_array(tensor: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A tensor's values, of which one may stand for all. `shape` saves reading it again."""
    if tensor.dtype not in _DTYPES:
        raise BadInput("A tensor must hold float32, integers or bool.")
    (dtype, field), shape = _DTYPES[tensor.dtype], shape or shape_of(tensor)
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
