"""What a client asks, how it reads the answers, and when it asks again."""

import random
import socket
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

import grpc
import numpy as np
from grpc import StatusCode
from numpy.typing import ArrayLike

from dqn_core.errors import BadInput
from dqn_core.files import check_name
from serving import address, contract, protos
from serving.client.line import Line
from serving.client.prediction import BYTES_PER_REQUEST, ROWS_PER_REQUEST, Prediction
from serving.contract import Interface, Manifest
from serving.errors import ServerError
from serving.observations import as_batch
from serving.protos import MESSAGES

# A server that is shutting down cancels the calls that it has not begun, and TF Serving is
# exhausted whenever all its threads are waiting for a batch.
PASSING = (StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.RESOURCE_EXHAUSTED)
# TF Serving merges requests before it checks them, and fails them all for the fault of one:
# for its shape, its dtype or its values, in this order.
MAYBE_ANOTHERS = (StatusCode.FAILED_PRECONDITION, StatusCode.INTERNAL, StatusCode.INVALID_ARGUMENT)
ATTEMPTS_APART = 4

# What a server's health names, besides models.
SERVICES = ("ModelService", "PredictionService")

# Not the shared generator: a call must not change the course of a seeded program.
_chance = random.SystemRandom()


class Conversation:
    """With one model on one server. Its methods are those of the clients."""

    def __init__(
        self,
        line: Line,
        name: str | None,
        version: int | None,
        timeout: float,
        retry_seconds: float,
    ) -> None:
        if not 0 < timeout <= 86_400:
            raise BadInput(f"The timeout must be above 0 and at most a day, not {timeout} s.")
        self._line, self._version = line, version
        self._name = None if name is None else check_name(name, "model name")
        self._timeout, self._retry_seconds = timeout, retry_seconds
        self._interface: Interface | None = None
        self._server = f"The server at {line.server}"

    async def name(self) -> str:
        if self._name is None:
            names = await self.models()
            if not names:
                raise BadInput(
                    f"{self._server} lists no model. If it has one, name it with --model."
                )
            if len(names) > 1:
                raise BadInput(f"{self._server} serves {', '.join(names)}: name one with --model.")
            self._name = names[0]
        return self._name

    async def interface(self) -> Interface:
        if self._interface is None:
            self._interface = (await self.manifest()).interface
        return self._interface

    async def manifest(self) -> Manifest:
        return (await self._describe())[0]

    async def predict(self, observations: Any, action_mask: ArrayLike | None) -> Prediction:
        interface = await self.interface()
        batch = as_batch(observations, interface, action_mask)
        if len(batch) == 0:
            q_values = np.zeros((0, len(interface.actions)), np.float32)
            return Prediction(np.zeros(0, np.int64), q_values, (await self._describe())[1])
        rows = min(ROWS_PER_REQUEST, max(1, BYTES_PER_REQUEST // interface.row.itemsize))
        if len(batch) <= rows:
            return await self._predict_part(batch)
        return await self._predict_parts([batch[i : i + rows] for i in range(0, len(batch), rows)])

    async def predict_one(
        self, observation: Any, action_mask: ArrayLike | None
    ) -> tuple[np.ndarray, Prediction]:
        """The observation as a batch of one, and the answer for it."""
        batch = as_batch(observation, await self.interface(), action_mask)
        if len(batch) != 1:
            raise BadInput(f"act takes one observation, and got {len(batch)}. Use predict.")
        return batch, await self._predict_part(batch)

    async def status(self) -> dict[int, str]:
        request = MESSAGES["GetModelStatusRequest"](model_spec={"name": await self.name()})
        states = {}
        for entry in (await self._call("status", request)).model_version_status:
            state, why = protos.STATES.get(entry.state, "UNKNOWN"), entry.status.error_message
            states[entry.version] = f"{state}: {why}" if why else state
        return states

    async def models(self) -> list[str]:
        try:
            listed = (await self._call("health", MESSAGES["HealthListRequest"]())).statuses
        except ServerError as error:
            if error.code != StatusCode.UNIMPLEMENTED:
                raise
            raise BadInput(
                f"{self._server} does not list its models: name one with --model."
            ) from None
        return sorted(
            name
            for name in listed
            if name and name.removeprefix("tensorflow.serving.") not in SERVICES
        )

    async def _describe(self) -> tuple[Manifest, int]:
        request = await self._request(contract.MANIFEST_SIGNATURE)
        tensor = request.inputs[contract.MANIFEST_INPUT]
        protos.declare(tensor, protos.DT_STRING, (1,))
        tensor.string_val.append(b"")
        response = await self._call_predict(request, contract.MANIFEST_OUTPUT)
        text = b"".join(response.outputs[contract.MANIFEST_OUTPUT].string_val)
        manifest = Manifest.parse(text, f"The manifest of {self._name} at {self._line.server}")
        return manifest, response.model_spec.version.value

    async def _predict_parts(self, parts: list[np.ndarray]) -> Prediction:
        """During a rollout several versions answer, and no request can choose its pod. So the parts
        are asked for again until some version has answered them all."""
        answered: dict[int, dict[int, Prediction]] = defaultdict(dict)
        wanted, deadline = list(range(len(parts))), None
        while deadline is None or time.monotonic() < deadline:
            answers = await self._line.map(self._predict_part, [parts[i] for i in wanted])
            for index, answer in zip(wanted, answers, strict=True):
                answered[answer.version][index] = answer
            for version, held in answered.items():
                if len(held) == len(parts):
                    actions, q_values, _ = zip(*(held[i] for i in range(len(parts))), strict=True)
                    return Prediction(np.concatenate(actions), np.concatenate(q_values), version)
            wanted = [
                i for i in range(len(parts)) if any(i not in held for held in answered.values())
            ]
            _chance.shuffle(wanted)  # or round robin could bring each to the same pod every time
            deadline = deadline or time.monotonic() + self._timeout
        raise ServerError(
            f"Several versions of {self._name} keep answering. Try again when the rollout is over.",
            StatusCode.ABORTED,
        )

    async def _predict_part(self, batch: np.ndarray) -> Prediction:
        request = await self._request(contract.SIGNATURE)
        for name, array in (await self.interface()).split(batch).items():
            protos.fill(request.inputs[name], array)
        response = await self._call_predict(request, contract.Q_VALUES)
        version = response.model_spec.version.value
        q_values = protos.to_array(response.outputs[contract.Q_VALUES]).copy()
        if not np.isfinite(q_values).all():  # the graph of a format-1 model does not check
            raise ServerError(
                f"{self._name}, version {version}, gives a Q-value that is not finite. "
                "Is the observation far outside what it was trained on?",
                StatusCode.INVALID_ARGUMENT,
            )
        if contract.ACTION not in response.outputs:
            return Prediction(q_values.argmax(axis=1), q_values, version)
        return Prediction(protos.to_array(response.outputs[contract.ACTION]), q_values, version)

    async def _request(self, signature: str) -> Any:
        request = MESSAGES["PredictRequest"]()
        request.model_spec.name, request.model_spec.signature_name = await self.name(), signature
        if self._version is not None:
            request.model_spec.version.value = self._version
        return request

    async def _call_predict(self, request: Any, essential_output: str) -> Any:
        """After a failure that may be another caller's, it asks only for the essential output.
        TF Serving has a queue for each set of outputs, so that parts it from most other callers."""
        deadline = time.monotonic() + self._timeout
        for attempt in range(ATTEMPTS_APART):
            try:
                return await self._call("predict", request, deadline)
            except ServerError as error:
                if error.code not in MAYBE_ANOTHERS:
                    raise
            request.output_filter[:] = [essential_output]
            await self._line.sleep(_chance.uniform(0, 0.01 * attempt))
        return await self._call("predict", request, deadline)

    async def _call(self, method: str, request: Any, deadline: float | None = None) -> Any:
        deadline = deadline or time.monotonic() + self._timeout
        retry_until, pause = None, 0.01
        wait = False  # for the connection, up to the deadline, instead of failing at once
        while True:
            try:
                return await self._line.call(method, request, deadline - time.monotonic(), wait)
            except grpc.RpcError as error:
                # From the first failure, which a dead connection takes seconds to become.
                retry_until = retry_until or min(time.monotonic() + self._retry_seconds, deadline)
                pause = min(2 * pause, 0.25)
                if error.code() in PASSING and time.monotonic() + pause <= retry_until:
                    await self._line.sleep(_chance.uniform(pause / 2, pause))
                elif not wait and _is_refusal(error) and await self._line.block(self._listens):
                    # gRPC repeats a refusal until a handshake succeeds, so while a server loads.
                    wait = True
                else:
                    raise ServerError(self._explain(error), error.code()) from None

    def _listens(self) -> bool:
        with suppress(OSError, BadInput):
            socket.create_connection(address.split(self._line.server), 1).close()
            return True
        return False

    def _explain(self, error: grpc.RpcError) -> str:
        match error.code():
            case StatusCode.UNAVAILABLE:
                cause = error.details().rpartition("last error: ")[2]
                if _is_refusal(error):
                    advice = "Is `dqn serve` running?"
                else:
                    advice = "Is it running, and does it want TLS or a client certificate?"
                return f"{self._server} is not available. {advice} ({cause})"
            case StatusCode.DEADLINE_EXCEEDED:
                return f"{self._server} did not answer within {self._timeout:g} s."
        return f"{self._server} answered {error.code().name}: {error.details()}"


def _is_refusal(error: grpc.RpcError) -> bool:
    return error.code() in PASSING and "Connection refused" in (error.details() or "")
