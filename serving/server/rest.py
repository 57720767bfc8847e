"""TF Serving's REST API: its paths, on the same models and batcher as gRPC."""

import re
from functools import lru_cache, partial
from typing import Any

import msgspec
from google.protobuf.json_format import MessageToDict

from dqn_core.errors import BadInput
from serving import contract
from serving.server import bodies
from serving.server.batcher import Batcher, Job
from serving.server.calls import Call
from serving.server.services import ModelSpec, Services, signature_map

_MODEL = r"/v1/models/(?P<name>[^/:]+)(/versions/(?P<version>\d{1,18})|/labels/(?P<label>[^/:]+))?"
_PREDICT = re.compile(_MODEL + ":predict", re.ASCII | re.IGNORECASE)
_DESCRIBE = re.compile(_MODEL + "(?P<metadata>/metadata)?", re.ASCII | re.IGNORECASE)


class RestApi:
    def __init__(self, services: Services, batcher: Batcher) -> None:
        self._services, self._batcher = services, batcher

    def handle(self, method: str, path: str, content: bytes | bytearray, call: Call) -> None:
        if method == "POST" and (match := _PREDICT.fullmatch(path)):
            self._predict(_spec(*match.group("name", "version", "label")), content, call)
        elif method == "GET" and (match := _DESCRIBE.fullmatch(path)):
            describe = self._metadata if match["metadata"] else self._status
            answer = describe(_spec(*match.group("name", "version", "label")))
            call.answer(msgspec.json.encode(answer))
        else:
            raise BadInput(
                f"Malformed request: {method} {path[:200]}. There are POST "
                "/v1/models/NAME:predict, GET /v1/models/NAME and GET /v1/models/NAME/metadata."
            )

    def _predict(self, spec: Any, content: bytes | bytearray, call: Call) -> None:
        model = self._services.find_for(call, spec)
        body = bodies.parse(content)
        if body.signature == contract.SIGNATURE:
            rows = bodies.read_batch(body, model.policy.manifest.interface)
            self._batcher.submit(model, Job(rows, call, partial(bodies.write_answer, body.by_row)))
        elif body.signature == contract.MANIFEST_SIGNATURE:
            call.answer(bodies.describe(body, model.policy.manifest_json))
        else:
            raise BadInput(f'Serving signature name: "{body.signature}" not found in signature def')

    def _status(self, spec: Any) -> dict[str, Any]:
        return _as_json(self._services.status(spec))

    def _metadata(self, spec: Any) -> dict[str, Any]:
        model = self._services.find(spec)
        return {
            "model_spec": _as_json(ModelSpec(name=model.name, version={"value": model.version})),
            "metadata": {"signature_def": _as_json(signature_map(model))},
        }


@lru_cache(maxsize=256)
def _spec(name: str, version: str | None, label: str | None) -> Any:

    if version:
        return ModelSpec(name=name, version={"value": int(version)})
    return ModelSpec(name=name, version_label=label)


def _as_json(message: Any) -> dict[str, Any]:
    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
