"""TF Serving's methods with its status codes, and gRPC's health and reflection services."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from grpc import StatusCode
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from dqn_core.backend import tf
from dqn_core.errors import BadInput
from serving import contract, protos
from serving.contract import ACTION, Q_VALUES, Input, Interface
from serving.observations import conformed, joined, mismatch, takes_any_integer
from serving.server import wire
from serving.server.batcher import Batcher, Job
from serving.server.calls import Call, Refusal, check_rows
from serving.server.catalog import Catalog, Loaded
from serving.server.grpc_transport import Handler, Replier

# isort: split
# TensorFlow's own modules come after `backend` has set it up.
from tensorflow.core.framework import types_pb2
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata_pb2
from tensorflow_serving.apis import get_model_status_pb2 as status_pb2
from tensorflow_serving.apis import (
    model_pb2,
    model_service_pb2,
    predict_pb2,
    prediction_service_pb2,
)

ModelSpec = model_pb2.ModelSpec

PREDICTION_SERVICE = "tensorflow.serving.PredictionService"
MODEL_SERVICE = "tensorflow.serving.ModelService"
HEALTH_SERVICE = "grpc.health.v1.Health"
# What TF Serving's health service knows, and then the names that gRPC's convention gives them.
HEALTHY = ("", "ModelService", "PredictionService", MODEL_SERVICE, PREDICTION_SERVICE)
INTEGERS = {
    tf.as_dtype(name).as_datatype_enum
    for name in ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
}


class Services:
    def __init__(self, catalog: Catalog, batcher: Batcher) -> None:
        self._catalog, self._batcher = catalog, batcher

    def handlers(self) -> dict[bytes, Handler]:
        methods = {
            f"/{PREDICTION_SERVICE}/Predict": self._predict,
            f"/{PREDICTION_SERVICE}/GetModelMetadata": self._metadata,
            f"/{MODEL_SERVICE}/GetModelStatus": self._status,
            f"/{HEALTH_SERVICE}/Check": self._check_health,
            f"/{HEALTH_SERVICE}/List": self._list_health,
        }
        return {path.encode(): method for path, method in methods.items()}

    def find(self, spec: Any) -> Loaded:
        if not spec.name:
            raise BadInput("The request's model_spec has no name.")
        if spec.version_label:
            raise BadInput(f"Unrecognized servable version label: {spec.version_label}")
        model = self._catalog.loaded.get(spec.name)
        if not model or (spec.HasField("version") and spec.version.value != model.version):
            raise self._not_found(spec)
        return model

    def find_for(self, call: Call, spec: Any) -> Loaded:
        """The model that a prediction asks for, which it is then counted under."""
        model = self.find(spec)
        call.predicting = model.name, str(model.version)
        return model

    def status(self, spec: Any) -> Any:
        if not spec.name:
            raise BadInput("The request's model_spec has no name.")
        response = status_pb2.GetModelStatusResponse()
        for version, status in sorted(self._catalog.statuses.get(spec.name, {}).items())[::-1]:
            if not spec.HasField("version") or spec.version.value == version:
                outcome = {"error_code": "UNKNOWN", "error_message": status.error}
                response.model_version_status.add(
                    version=version, state=status.state, status=outcome if status.error else {}
                )
        if not response.model_version_status:
            raise self._not_found(spec)
        return response

    def _predict(self, content: bytes, call: Call) -> None:
        call.predicting = "", ""
        request = _parse(predict_pb2.PredictRequest, content)
        spec = request.model_spec
        model = self.find_for(call, spec)
        signature = spec.signature_name or contract.SIGNATURE
        if signature == contract.SIGNATURE:
            outputs = _wanted_outputs(request, ACTION, Q_VALUES)
            rows = _batch(request, model.policy.manifest.interface)
            encode = partial(_encode, model.name, model.version, outputs)
            self._batcher.submit(model, Job(rows, call, encode))
        elif signature == contract.MANIFEST_SIGNATURE:
            call.answer(_describe(request, model.version, model.policy.manifest_json))
        else:
            raise Refusal(
                StatusCode.FAILED_PRECONDITION, f'Serving signature key "{signature}" not found.'
            )

    def _metadata(self, content: bytes, call: Call) -> None:
        request = _parse(metadata_pb2.GetModelMetadataRequest, content)
        if set(request.metadata_field) != {"signature_def"}:
            raise BadInput("Ask for the metadata field 'signature_def', which is the only one.")
        model = self.find(request.model_spec)
        response = metadata_pb2.GetModelMetadataResponse(
            model_spec={"name": model.name, "version": {"value": model.version}}
        )
        response.metadata["signature_def"].Pack(signature_map(model))
        call.answer(response.SerializeToString())

    def _status(self, content: bytes, call: Call) -> None:
        request = _parse(status_pb2.GetModelStatusRequest, content)
        call.answer(self.status(request.model_spec).SerializeToString())

    def _check_health(self, content: bytes, call: Call) -> None:
        """A service is the server (''), one of its gRPC services, or a model by its name."""
        service = _parse(health_pb2.HealthCheckRequest, content).service
        if service in HEALTHY or service in self._catalog.loaded:
            status = "SERVING"
        elif service in self._catalog.statuses:
            status = "NOT_SERVING"
        else:
            raise Refusal(StatusCode.NOT_FOUND, f"Unknown service {service!r}.")
        call.answer(health_pb2.HealthCheckResponse(status=status).SerializeToString())

    def _list_health(self, content: bytes, call: Call) -> None:
        statuses = {name: {"status": "SERVING"} for name in ("", *self._catalog.loaded)}
        call.answer(health_pb2.HealthListResponse(statuses=statuses).SerializeToString())

    def _not_found(self, spec: Any) -> Refusal:
        version = f", version {spec.version.value}" if spec.HasField("version") else ""
        served = [f"{name} (version {m.version})" for name, m in self._catalog.loaded.items()]
        return Refusal(
            StatusCode.NOT_FOUND,
            f"There is no model {spec.name!r}{version}. Served: {', '.join(served) or 'nothing'}.",
        )


def reflection_repliers() -> dict[bytes, Replier]:
    """gRPC's reflection service. Its two versions have the same messages."""
    modules = prediction_service_pb2, model_service_pb2, health_pb2, reflection_pb2
    services = [one for module in modules for one in module.DESCRIPTOR.services_by_name.values()]
    servicer = reflection.ReflectionServicer(service.full_name for service in services)
    # The library finds a service by its name, but not a method.
    owners = {method.full_name: one.full_name for one in services for method in one.methods}

    def reply(content: bytes) -> bytes:
        request = _parse(reflection_pb2.ServerReflectionRequest, content)
        if owner := owners.get(request.file_containing_symbol):
            request.file_containing_symbol = owner
        return next(servicer.ServerReflectionInfo([request], None)).SerializeToString()

    path = b"/grpc.reflection.%b.ServerReflection/ServerReflectionInfo"
    return {path % version: reply for version in (b"v1", b"v1alpha")}


def signature_map(model: Loaded) -> Any:
    return metadata_pb2.SignatureDefMap(signature_def=model.policy.signatures)


def _parse(message_type: Any, content: bytes) -> Any:
    try:
        wire.check_size(content, holds_tensors=message_type is predict_pb2.PredictRequest)
        return message_type.FromString(content)
    except DecodeError, IndexError:
        # INTERNAL is what gRPC's own servers say of a message that they cannot parse.
        reason = f"The request is not a {message_type.__name__}."
        raise Refusal(StatusCode.INTERNAL, reason) from None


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
    check_rows(shape[0], len(manifest_json))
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
    convertible = tensor.dtype in INTEGERS and takes_any_integer(wanted)
    if not (exact or convertible) or not shape or shape[1:] != wanted.shape:
        known = tensor.dtype in types_pb2.DataType.values()
        dtype = types_pb2.DataType.Name(tensor.dtype) if known else f"dtype {tensor.dtype}"
        raise mismatch(interface, f"{dtype} {list(shape)}", wanted)
    # Before any array is made, since one listed value can stand for a tensor of any size.
    check_rows(shape[0], interface.row.itemsize)
    array = protos.to_array(tensor, shape)
    return array if exact else conformed(array, wanted, interface)
