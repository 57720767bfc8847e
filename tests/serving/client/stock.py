"""A stand-in for TF Serving, on its own stubs, that misbehaves as a test tells it to."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

from dqn_core.backend import tf
from serving import address
from serving.contract import TODAY, Interface, Manifest, Training

# isort: split
from tensorflow_serving.apis import (
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

PAIRS = Interface(
    env="Pairs-v0",
    atari=False,
    frame_skip=1,
    full_action_space=False,
    actions=("0", "1"),
    observation_shape=(2,),
    observation_dtype="float32",
)


class Stock(
    prediction_service_pb2_grpc.PredictionServiceServicer,
    model_service_pb2_grpc.ModelServiceServicer,
    health_pb2_grpc.HealthServicer,
):
    """Serves "pairs", whose Q-values are the observation times the version."""

    def __init__(self, interface=PAIRS):
        self.interface, self.requests = interface, []
        self.version = lambda: 1
        self.fault = lambda request: None  # or a status and its message

    def Predict(self, request, context):
        self.requests.append(request)
        if fault := self.fault(request):
            context.abort(*fault)
        version = self.version()
        if request.model_spec.signature_name == "manifest":
            outputs = {"manifest": [self._manifest().dump().encode()]}
        else:
            with np.errstate(over="ignore"):
                q_values = tf.make_ndarray(request.inputs["observation"]) * np.float32(version)
            outputs = {"action": q_values.argmax(1), "q_values": q_values}
        return predict_pb2.PredictResponse(
            model_spec={"name": "pairs", "version": {"value": version}},
            outputs={
                name: tf.make_tensor_proto(outputs[name])
                for name in request.output_filter or outputs
            },
        )

    def GetModelStatus(self, request, context):
        if request.model_spec.name != "pairs":
            context.abort(grpc.StatusCode.NOT_FOUND, "Could not find any versions of model")
        failed = {"error_code": "DATA_LOSS", "error_message": "torn"}
        return get_model_status_pb2.GetModelStatusResponse(
            model_version_status=[
                {"version": self.version(), "state": "AVAILABLE"},
                {"version": 9, "state": "END", "status": failed},
            ]
        )

    def List(self, request, context):
        names = "", "ModelService", "PredictionService"
        return health_pb2.HealthListResponse(statuses={n: {"status": "SERVING"} for n in names})

    def _manifest(self):
        return Manifest(
            id="0" * 16,
            interface=self.interface,
            conditions=TODAY,
            training=Training(steps=0, discount=1),
            settings={},
            libraries={},
        )


@contextmanager
def running(stock, host="127.0.0.1", port=0, credentials=None):
    """Yields it, with its `address` set."""
    with ThreadPoolExecutor(4) as pool:
        server = grpc.server(pool)
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(stock, server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(stock, server)
        health_pb2_grpc.add_HealthServicer_to_server(stock, server)
        if credentials:
            stock.port = server.add_secure_port(f"{host}:{port}", credentials)
        else:
            stock.port = server.add_insecure_port(f"{host}:{port}")
        stock.address = f"{host}:{stock.port}"
        server.start()
        try:
            yield stock
        finally:
            server.stop(None).wait()


class Relay:
    """Passes connections on to a server. After `die`, those that are open hear nothing more."""

    def __init__(self, server):
        self._server, self._sockets, self._dead = address.split(server), [], set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = address.join(*self._listener.getsockname())
        threading.Thread(target=self._accept, daemon=True).start()

    def die(self):
        self._dead.update(self._sockets)

    def close(self):
        for one in (self._listener, *self._sockets):
            with one, suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = self._listener.accept()[0], socket.create_connection(self._server)
                self._sockets += pair
                for ends in pair, pair[::-1]:
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target):
        with suppress(OSError):
            while (chunk := source.recv(2**16)) and source not in self._dead:
                target.sendall(chunk)
