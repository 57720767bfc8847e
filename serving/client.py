"""A client for TF Serving and the embedded server alike. Loads no TensorFlow."""

import json
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc
from numpy.typing import ArrayLike

from dqn_core.errors import BadInput
from dqn_core.files import check_name
from serving import address, contract, protos
from serving.contract import Interface, Manifest
from serving.errors import ServerError
from serving.observations import as_batch

# A request stays within TF Serving's batch size and gRPC's default message size.
ROWS_PER_REQUEST, BYTES_PER_REQUEST = 64, 2**21
REQUESTS_IN_FLIGHT = 4
ATTEMPTS_AT_ONE_VERSION = 5
# A server that is shutting down cancels the calls that it has not begun.
RETRIED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)

Tls: TypeAlias = bool | Path | str | grpc.ChannelCredentials


class Prediction(NamedTuple):
    actions: np.ndarray  # int64 [N]
    q_values: np.ndarray  # float32 [N, actions]
    version: int


class Client:
    """One model on one server. Several threads may share it."""

    def __init__(
        self,
        name: str | None = None,
        server: str = address.DEFAULT_SERVER,
        *,
        version: int | None = None,
        timeout: float = 30,
        retry_seconds: float = 2,
        tls: Tls = False,
    ) -> None:
        """`name` defaults to an embedded server's only model, and `version` to the live one.

        A request may take `timeout` seconds, and is tried again during the first `retry_seconds`
        of them while the server is unavailable. `tls` is True to trust the public authorities,
        the path of a PEM file to trust that one, or credentials of your own.
        """
        if not 0 < timeout <= 86_400:
            raise BadInput(f"The timeout must be above 0 and at most a day, not {timeout} s.")
        if name is not None:
            self.name = check_name(name, "model name")
        self.server = server if server.startswith("unix:") else address.join(*address.split(server))
        self._version, self._timeout, self._retry_seconds = version, timeout, retry_seconds
        self._channel = _open_channel(self.server, tls)
        self._predictions = protos.prediction_service_pb2_grpc.PredictionServiceStub(self._channel)

    @cached_property
    def name(self) -> str:
        names = self.models()
        if len(names) != 1:
            served = ", ".join(names) + ": name one with --model" if names else "no model yet"
            raise BadInput(f"The server at {self.server} serves {served}.")
        return names[0]

    @cached_property
    def interface(self) -> Interface:
        """The game, the actions and the observations, which all of a model's versions share."""
        return self.manifest().interface

    def manifest(self) -> Manifest:
        """The manifest of the version that answers now."""
        return self._describe()[0]

    def predict(self, observations: Any, action_mask: ArrayLike | None = None) -> Prediction:
        """Answers for one observation (N = 1) or a batch of any size, all from one version."""
        batch = as_batch(observations, self.interface, action_mask)
        if len(batch) == 0:
            q_values = np.zeros((0, len(self.interface.actions)), np.float32)
            return Prediction(np.zeros(0, np.int64), q_values, self._describe()[1])
        rows = min(ROWS_PER_REQUEST, max(1, BYTES_PER_REQUEST // batch[0].nbytes))
        if len(batch) <= rows:
            return self._predict(batch)
        parts = [batch[start : start + rows] for start in range(0, len(batch), rows)]
        for _ in range(ATTEMPTS_AT_ONE_VERSION):
            with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
                actions, q_parts, versions = zip(*pool.map(self._predict, parts), strict=True)
            if len(set(versions)) == 1:
                return Prediction(np.concatenate(actions), np.concatenate(q_parts), versions[0])
            time.sleep(self._retry_seconds / ATTEMPTS_AT_ONE_VERSION)
        raise ServerError(
            f"Several versions of {self.name} keep answering. Try again when the rollout is over.",
            grpc.StatusCode.ABORTED,
        )

    def act(self, observation: Any, action_mask: ArrayLike | None = None) -> int:
        """The greedy action for one observation."""
        actions = self.predict(observation, action_mask).actions
        if len(actions) != 1:
            raise BadInput(f"act takes one observation, and got {len(actions)}. Use predict.")
        return int(actions[0])

    def status(self) -> dict[int, str]:
        """Each version's state, such as `AVAILABLE`, `LOADING`, `END` or `END: why it failed`."""
        request = protos.get_model_status_pb2.GetModelStatusRequest(model_spec={"name": self.name})
        stub = protos.model_service_pb2_grpc.ModelServiceStub(self._channel)
        return {
            entry.version: ": ".join(
                filter(None, [entry.State.Name(entry.state), entry.status.error_message])
            )
            for entry in self._call(stub.GetModelStatus, request).model_version_status
        }

    def models(self) -> list[str]:
        """The names that an embedded server answers for. TF Serving does not list its own."""
        try:
            listed = self._call(
                health_pb2_grpc.HealthStub(self._channel).List, health_pb2.HealthListRequest()
            )
        except ServerError as error:
            if error.code != grpc.StatusCode.UNIMPLEMENTED:
                raise
            raise BadInput(
                f"The server at {self.server} does not list its models: name one with --model."
            ) from None
        return sorted(name for name in listed.statuses if name)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _describe(self) -> tuple[Manifest, int]:
        request = self._request(contract.MANIFEST_SIGNATURE)
        tensor = request.inputs[contract.MANIFEST_INPUT]
        protos.declare(tensor, protos.types_pb2.DT_STRING, (1,))
        tensor.string_val.append(b"")
        response = self._call(self._predictions.Predict, request)
        text = b"".join(response.outputs[contract.MANIFEST_OUTPUT].string_val)
        manifest = Manifest.parse(text, f"The manifest of {self.name} at {self.server}")
        return manifest, response.model_spec.version.value

    def _predict(self, batch: np.ndarray) -> Prediction:
        request = self._request(contract.SIGNATURE)
        for name, array in self.interface.split(batch).items():
            protos.fill(request.inputs[name], array)
        response = self._call(self._predictions.Predict, request)
        return Prediction(
            protos.to_array(response.outputs[contract.ACTION]),
            protos.to_array(response.outputs[contract.Q_VALUES]),
            response.model_spec.version.value,
        )

    def _request(self, signature: str) -> Any:
        request = protos.predict_pb2.PredictRequest()
        request.model_spec.name, request.model_spec.signature_name = self.name, signature
        if self._version is not None:
            request.model_spec.version.value = self._version
        return request

    def _call(self, method: Callable[..., Any], request: Any) -> Any:
        started, pause = time.monotonic(), 0.01
        wait = False  # for the connection, up to the deadline, instead of failing at once
        while True:
            try:
                left = started + self._timeout - time.monotonic()
                return method(request, timeout=left, wait_for_ready=wait)
            except grpc.RpcError as error:
                pause = min(2 * pause, 0.25)
                spent = time.monotonic() - started + pause
                if error.code() in RETRIED and spent <= min(self._retry_seconds, self._timeout):
                    time.sleep(pause)
                elif not wait and self._refusal_is_stale(error):
                    wait = True
                else:
                    raise ServerError(self._explain(error), error.code()) from None

    def _refusal_is_stale(self, error: grpc.RpcError) -> bool:
        """gRPC repeats a refusal until a handshake succeeds, so also while a new server loads."""
        if "Connection refused" not in error.details() or error.code() not in RETRIED:
            return False
        with suppress(OSError, BadInput), socket.create_connection(address.split(self.server), 1):
            return True
        return False

    def _explain(self, error: grpc.RpcError) -> str:
        server = f"The server at {self.server}"
        match error.code():
            case grpc.StatusCode.UNAVAILABLE:
                cause = error.details().rpartition("last error: ")[2]
                return f"{server} is not available. Is `dqn serve` running? ({cause})"
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                return f"{server} did not answer within {self._timeout:g} s."
        return f"{server} answered {error.code().name}: {error.details()}"


def _open_channel(server: str, tls: Tls) -> grpc.Channel:
    local = server.startswith(("localhost:", "127.0.0.1:", "[::1]:"))
    options: list[tuple[str, int | str]] = [
        # Every address of a headless Service takes its turn.
        ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
        # gRPC's own pauses grow to minutes, and are shared by all channels to an address.
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 500),
        ("grpc.dns_min_time_between_resolutions_ms", 1000),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", int(not local)),
    ]
    target = server if server.startswith("unix:") else f"dns:///{server}"
    if not tls:
        return grpc.insecure_channel(target, options)
    if tls is True:
        tls = grpc.ssl_channel_credentials()
    elif isinstance(tls, Path | str):
        tls = grpc.ssl_channel_credentials(address.read_pem(tls))
    return grpc.secure_channel(target, tls, options)
