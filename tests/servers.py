"""What the tests of the server and its clients share. Requests are made on the stock stubs."""

import http.client
import json
import shutil
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from dqn_core.backend import tf
from tests import models

# isort: split
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

_folder = TemporaryDirectory(prefix="dqn-models-")


@cache
def model(env="pong", seed=0):
    """A linear model with exact arithmetic, exported once for all tests. Copy it to change it."""
    return models.linear_model(Path(_folder.name, f"{env}-{seed}"), env, seed)


@cache
def masked_model():
    return models.masked_model(Path(_folder.name, "shop"))


def copy_of(model_dir, folder):
    return shutil.copytree(model_dir, folder / "copy")


@cache
def _kernel(seed):
    return np.random.default_rng(seed).integers(-1, 2, (84 * 84 * 4, 6)).astype(np.float32)


def right_q_values(batch, seed=0):
    """What `model("pong", seed)` must answer, worked out without TensorFlow."""
    return batch.reshape(len(batch), -1) @ _kernel(seed) / 4096


def stacks(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 84, 84, 4), np.uint8)


def request(batch, name="pong", key="observation", **spec):
    """`batch` is an array or a tensor, or a dict of them by input."""
    inputs = {
        key: one if hasattr(one, "tensor_shape") else tf.make_tensor_proto(one)
        for key, one in (batch if isinstance(batch, dict) else {key: batch}).items()
    }
    return predict_pb2.PredictRequest(model_spec={"name": name, **spec}, inputs=inputs)


@contextmanager
def stock_stub(address):
    options = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(address, options) as channel:
        yield prediction_service_pb2_grpc.PredictionServiceStub(channel)


def shop(day=(3, 6), stock=((1, 5), (2, 0)), action_mask=((1, 0, 1), (1, 1, 0))):
    """A batch for `masked_model`. With the defaults, its actions are 2 and 0."""
    return {"day": np.int64(day), "stock": np.float32(stock), "action_mask": np.uint8(action_mask)}


def rest(address, path, body=None, headers=None, tls=None):
    """The status and JSON of a GET, or of a POST if there is a body. Arrays go as lists."""
    if isinstance(body, dict | list):
        body = json.dumps(body, default=lambda array: array.tolist())
    if tls:
        connection = http.client.HTTPSConnection(address, timeout=60, context=tls)
    else:
        connection = http.client.HTTPConnection(address, timeout=60)
    with closing(connection):
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        assert response.getheader("Content-Type") == "application/json"
        return response.status, json.load(response)


def metrics(server):
    """A scrape, as a function that sums the samples of a name that have the given labels."""
    with closing(http.client.HTTPConnection(server.rest_address, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        page = connection.getresponse().read().decode()
    samples = [one for family in text_string_to_metric_families(page) for one in family.samples]
    return lambda name, **labels: sum(
        one.value for one in samples if one.name == name and labels.items() <= one.labels.items()
    )


def certificate(folder, name, signed_by=None):
    """The PEM files of a new certificate for 127.0.0.1, and of its key. It can sign others."""
    files = folder / f"{name}.pem", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    arguments = [*command.split(), "-subj", f"/CN={name}", "-out", files[0], "-keyout", files[1]]
    arguments += ["-addext", "subjectAltName=IP:127.0.0.1"]
    arguments += ["-addext", "keyUsage=digitalSignature,keyCertSign"]
    if signed_by:
        arguments += ["-CA", signed_by[0], "-CAkey", signed_by[1]]
    subprocess.run(arguments, check=True, capture_output=True)
    return files


def q_values(response):
    return tf.make_ndarray(response.outputs["q_values"])


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.005)


class Gate:
    """Holds every batch that a loaded model runs until `open` is set, and notes their sizes."""

    def __init__(self, server, name="pong"):
        self.open, self.sizes = threading.Event(), []
        policy = server._catalog.loaded[name].policy
        run = policy.run

        def held(batch):
            self.sizes.append(len(batch))
            assert self.open.wait(60)
            return run(batch)

        policy.run = held
