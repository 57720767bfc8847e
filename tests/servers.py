"""What the tests of the server and its clients share. Requests are made on the stock stubs."""

import shutil
import threading
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np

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
