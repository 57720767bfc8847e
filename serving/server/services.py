"""TF Serving's methods with its status codes, and gRPC's health service."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from grpc import StatusCode
from grpc_health.v1 import health_pb2

from dqn_core.backend import tf
from dqn_core.errors import BadInput
from serving import contract, protos
from serving.contract import ACTION, Q_VALUES, Input, Interface
from serving.observations import conformed, is_image, joined, mismatch
from serving.server.batcher import Batcher, Job
from serving.server.catalog import Catalog, Loaded
from serving.server.transport import MAX_REQUEST_BYTES, Call, Handler, Refusal

# isort: split
# TensorFlow's own modules come after `backend` has set it up.
from tensorflow.core.framework import types_pb2
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2, predict_pb2

MAX_ROWS = 4096
INTEGERS = {
    tf.as_dtype(name).as_datatype_enum
    for name in ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
}

PREDICTION = "tensorflow.serving.PredictionService"
MODELS = "tensorflow.serving.ModelService"
HEALTH = "grpc.health.v1.Health"


class Services:
    def __init__(self, catalog: Catalog, batcher: Batcher) -> None:
        self._catalog, self._batcher = catalog, batcher

    def handlers(self) -> dict[bytes, Handler]:
        methods = {
            f"/{PREDICTION}/Predict": (predict_pb2.PredictRequest, self._predict),
            f"/{PREDICTION}/GetModelMetadata": (
                get_model_metadata_pb2.GetModelMetadataRequest,
                self._metadata,
            ),
            f"/{MODELS}/GetModelStatus": (get_model_status_pb2.GetModelStatusRequest, self._status),
            f"/{HEALTH}/Check": (health_pb2.HealthCheckRequest, self._check_health),
            f"/{HEALTH}/List": (health_pb2.HealthListRequest, self._list_health),
        }
        return {path.encode(): _parsing(*method) for path, method in methods.items()}

    def _predict(self, request: Any, call: Call) -> None:
        spec = request.model_spec
        version, policy = self._find(spec)
        signature = spec.signature_name or contract.SIGNATURE
        if signature == contract.SIGNATURE:
            outputs = _wanted_outputs(request, ACTION, Q_VALUES)
            rows = _batch(request, policy.manifest.interface)
            encode = partial(_encode, spec.name, version, outputs)
            self._batcher.submit(policy, Job(rows, call, encode))
        elif signature == contract.MANIFEST_SIGNATURE:
            call.answer(_describe(request, version, policy.manifest_json))
        else:
            raise Refusal(
                StatusCode.FAILED_PRECONDITION, f'Serving signature key "{signature}" not found.'
            )

    def _metadata(self, request: Any, call: Call) -> None:
        if set(request.metadata_field) != {"signature_def"}:
            raise BadInput("Ask for the metadata field 'signature_def', which is the only one.")
        version, policy = self._find(request.model_spec)
        response = get_model_metadata_pb2.GetModelMetadataResponse(
            model_spec={"name": request.model_spec.name, "version": {"value": version}}
        )
        response.metadata["signature_def"].Pack(
            get_model_metadata_pb2.SignatureDefMap(signature_def=policy.signatures)
        )
        call.answer(response.SerializeToString())

    def _status(self, request: Any, call: Call) -> None:
        spec = request.model_spec
        if not spec.name:
            raise BadInput("The request's model_spec has no name.")
        response = get_model_status_pb2.GetModelStatusResponse()
        for version, status in sorted(self._catalog.statuses.get(spec.name, {}).items())[::-1]:
            if not spec.HasField("version") or spec.version.value == version:
                outcome = {"error_code": "UNKNOWN", "error_message": status.error}
                response.model_version_status.add(
                    version=version, state=status.state, status=outcome if status.error else {}
                )
        if not response.model_version_status:
            raise self._not_found(spec)
        call.answer(response.SerializeToString())

    def _check_health(self, request: Any, call: Call) -> None:
        """A service is the server (''), one of its gRPC services, or a model by its name."""
        if request.service in ("", PREDICTION, MODELS, *self._catalog.loaded):
            status = "SERVING"
        elif request.service in self._catalog.statuses:
            status = "NOT_SERVING"
        else:
            raise Refusal(StatusCode.NOT_FOUND, f"Unknown service {request.service!r}.")
        call.answer(health_pb2.HealthCheckResponse(status=status).SerializeToString())

    def _list_health(self, request: Any, call: Call) -> None:
        statuses = {name: {"status": "SERVING"} for name in ("", *self._catalog.loaded)}
        call.answer(health_pb2.HealthListResponse(statuses=statuses).SerializeToString())

    def _find(self, spec: Any) -> Loaded:
        if not spec.name:
            raise BadInput("The request's model_spec has no name.")
        if spec.version_label:
            raise BadInput(f"Unrecognized servable version label: {spec.version_label}")
        loaded = self._catalog.loaded.get(spec.name)
        if not loaded or (spec.HasField("version") and spec.version.value != loaded.version):
            raise self._not_found(spec)
        return loaded

    def _not_found(self, spec: Any) -> Refusal:
        version = f", version {spec.version.value}" if spec.HasField("version") else ""
        served = [f"{name} (version {m.version})" for name, m in self._catalog.loaded.items()]
        return Refusal(
            StatusCode.NOT_FOUND,
            f"There is no model {spec.name!r}{version}. Served: {', '.join(served) or 'nothing'}.",
        )


def _parsing(message_type: Any, method: Callable[[Any, Call], None]) -> Handler:
    def handle(content: bytes, call: Call) -> None:
        try:
            request = message_type.FromString(content)
        except DecodeError:
            raise Refusal(
                StatusCode.INTERNAL, f"The request is not a {message_type.__name__}."
            ) from None
        method(request, call)

    return handle


def _encode(
    name: str, version: int, outputs: tuple[str, ...], actions: np.ndarray, q_values: np.ndarray
) -> bytes:
    """An answer, with its values listed as TF Serving's are."""
    response = predict_pb2.PredictResponse()
    response.CopyFrom(_blank_answer(name, version, outputs, q_values.shape))
    if ACTION in outputs:
        response.outputs[ACTION].int64_val.extend(actions.tolist())
    if Q_VALUES in outputs:
        response.outputs[Q_VALUES].float_val.extend(q_values.ravel().tolist())
    return response.SerializeToString()


@lru_cache(maxsize=256)  # building a message costs several times as much as copying one
def _blank_answer(name: str, version: int, outputs: tuple[str, ...], shape: tuple[int, int]) -> Any:
    response = _response(name, version, contract.SIGNATURE)
    layouts = {ACTION: (types_pb2.DT_INT64, shape[:1]), Q_VALUES: (types_pb2.DT_FLOAT, shape)}
    for output in outputs:
        protos.declare(response.outputs[output], *layouts[output])
    return response


def _describe(request: Any, version: int, manifest_json: bytes) -> bytes:
    """What the graph's manifest signature answers."""
    _wanted_outputs(request, contract.MANIFEST_OUTPUT)
    _check_inputs(request, [contract.MANIFEST_INPUT])
    asked = request.inputs[contract.MANIFEST_INPUT]
    shape = protos.shape_of(asked)
    if asked.dtype != types_pb2.DT_STRING or len(shape) != 1:
        raise BadInput(f"The signature {contract.MANIFEST_SIGNATURE!r} takes strings [N].")
    _check_size(shape[0], len(manifest_json))
    response = _response(request.model_spec.name, version, contract.MANIFEST_SIGNATURE)
    output = response.outputs[contract.MANIFEST_OUTPUT]
    protos.declare(output, types_pb2.DT_STRING, shape)
    output.string_val.extend([manifest_json] * shape[0])
    return response.SerializeToString()


def _response(name: str, version: int, signature: str) -> Any:
    return predict_pb2.PredictResponse(
        model_spec={"name": name, "version": {"value": version}, "signature_name": signature}
    )


def _check_inputs(request: Any, names: list[str]) -> None:
    inputs = request.inputs
    if len(inputs) != len(names) or not all(name in inputs for name in names):
        raise BadInput(f"The signature takes the inputs {names}, and got {sorted(inputs)}.")


def _wanted_outputs(request: Any, *offered: str) -> tuple[str, ...]:
    wanted = tuple(request.output_filter)
    if wanted and len(set(wanted) & set(offered)) != len(wanted):
        raise BadInput(f"output_filter may name each of {list(offered)} once, not {list(wanted)}.")
    return wanted or offered


def _batch(request: Any, interface: Interface) -> np.ndarray:
    _check_inputs(request, [one.name for one in interface.inputs])
    arrays = {
        one.name: _array(request.inputs[one.name], one, interface) for one in interface.inputs
    }
    return joined(arrays, interface)


def _array(tensor: Any, wanted: Input, interface: Interface) -> np.ndarray:
    """Like TF Serving it moves no axis, and leaves the values for the graph to check."""
    shape = protos.shape_of(tensor)
    exact = tensor.dtype == protos.dtype_number(wanted.dtype)
    convertible = tensor.dtype in INTEGERS and wanted.dtype != "float32" and not is_image(wanted)
    if not (exact or convertible) or not shape or shape[1:] != wanted.shape:
        known = tensor.dtype in types_pb2.DataType.values()
        dtype = types_pb2.DataType.Name(tensor.dtype) if known else f"dtype {tensor.dtype}"
        raise mismatch(interface, f"{dtype} {list(shape)}", wanted)
    # Before any array is made, since one listed value can stand for a tensor of any size.
    _check_size(shape[0], interface.row.itemsize)
    array = protos.to_array(tensor, shape)
    return array if exact else conformed(array, wanted, interface)


def _check_size(rows: int, row_bytes: int) -> None:
    limit = min(MAX_ROWS, MAX_REQUEST_BYTES // row_bytes)
    if not 1 <= rows <= limit:
        raise BadInput(f"A request holds 1 to {limit:,} rows, and this one has {rows:,}.")
