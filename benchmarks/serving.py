"""`dqn serve` over gRPC, with metrics on, beside two servicers in `peers/`.

One is the plain threaded servicer, and the other a `grpc.aio` one that batches. All serve the same
export of the 2015 network, and must first give the same answers. The callers use the stock
messages: 32 coroutines with a connection each, or one blocking caller. A caller sends one stack
and waits for its answer. Latencies are pooled over the rounds.

It also times a batch of 1,000 through our client, and `dqn query` from start to end.
"""

import statistics
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc
import numpy as np

from benchmarks.common import Figure, dqn
from benchmarks.serving_load import (
    CALLERS,
    PEERS,
    Caller,
    dqn_serve,
    exported,
    median_seconds,
    race,
    running,
)
from dqn_core import backend  # noqa: F401
from serving import protos
from serving.client import Client

# isort: split
# The stock messages load TensorFlow, which `backend` has set up.
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

PLAIN, BATCHING = "plain servicer", "batching grpc.aio servicer"


def measure(quick: bool) -> list[Figure]:
    rounds, seconds = (2, 0.5) if quick else (7, 1.5)
    stacks = np.random.default_rng(0).integers(0, 256, (1000, 84, 84, 4), np.uint8)
    with (
        exported("nature_model") as model_dir,
        dqn_serve(model_dir) as ours,
        running(PEERS / "plain_server.py", model_dir) as plain,
        running(PEERS / "batching_server.py", model_dir) as batching,
    ):
        for peer in (plain, batching):
            np.testing.assert_allclose(
                q_values(ours.address, stacks[:8]), q_values(peer.address, stacks[:8]), atol=1e-4
            )
        we, the_plain, the_batching = race(
            [ours, plain, batching], partial(caller, stacks), rounds, seconds
        )
        our_waits, plain_waits = [], []
        for _ in range(rounds):
            our_waits += latencies_ms(ours.address, stacks[:1], seconds / 2)
            plain_waits += latencies_ms(plain.address, stacks[:1], seconds / 2)
        with Client("pong", ours.address) as client:
            large = median_seconds(lambda: client.predict(stacks), rounds)
        np.save(frames := model_dir.parent / "frames.npy", stacks[0])
        query = median_seconds(
            lambda: dqn("query", frames, "--server", ours.address), min(rounds, 3)
        )

    crowd, cpu = f"Serve {CALLERS} callers", "Server's CPU for a request"
    our_wait, plain_wait = statistics.median(our_waits), statistics.median(plain_waits)
    slowest = float(np.percentile(our_waits, 99))
    return [
        Figure(crowd, we.rate, "requests/s", the_plain.rate, PLAIN, limit=3),
        Figure(crowd, we.rate, "requests/s", the_batching.rate, BATCHING),
        Figure(cpu, we.cpu_ms, "ms", the_plain.cpu_ms, PLAIN, higher_is_better=False),
        Figure(cpu, we.cpu_ms, "ms", the_batching.cpu_ms, BATCHING, higher_is_better=False),
        Figure("Serve one caller, median", our_wait, "ms", plain_wait, PLAIN, 0.75, False),
        Figure(
            "Serve one caller, 99th percentile", slowest, "ms", limit=16, higher_is_better=False
        ),
        Figure("Client, a batch of 1,000", len(stacks) / large, "stacks/s"),
        Figure("dqn query, one stack", query, "s", higher_is_better=False),
    ]


def request_for(batch: np.ndarray) -> Any:
    request = predict_pb2.PredictRequest(model_spec={"name": "pong"})
    protos.fill(request.inputs["observation"], batch)
    return request


def stub_on(channel: Any) -> Any:
    return prediction_service_pb2_grpc.PredictionServiceStub(channel)


def q_values(server: str, batch: np.ndarray) -> np.ndarray:
    with grpc.insecure_channel(server) as channel:
        return protos.to_array(stub_on(channel).Predict(request_for(batch)).outputs["q_values"])


@asynccontextmanager
async def caller(stacks: np.ndarray, server: str, number: int) -> AsyncIterator[Caller]:
    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.insecure_channel(server, own_connection) as channel:
        yield partial(stub_on(channel).Predict, request_for(stacks[number : number + 1]))


def latencies_ms(server: str, batch: np.ndarray, seconds: float) -> list[float]:
    with grpc.insecure_channel(server) as channel:
        stub, request = stub_on(channel), request_for(batch)
        stub.Predict(request)
        times = [time.perf_counter()]
        while times[-1] - times[0] < seconds:
            stub.Predict(request)
            times.append(time.perf_counter())
    return (1000 * np.diff(times)).tolist()
