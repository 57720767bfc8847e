"""`dqn serve` beside the plain threaded servicer in `peers/plain_server.py`.

Both serve the same export of the 2015 network, each in its own process with its own defaults.
This process plays the callers, on the same cores, with the stock stubs: 32 coroutines with a
connection each, or one blocking caller. A caller sends one stack and waits for its answer. The
two servers take turns in short rounds, so that a noisy moment hits both. A rate is the median of
its rounds, and latencies are pooled. Before that, the two must give the same answers.

It also times a batch of 1,000 through our client, and `dqn query` from start to end.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from benchmarks.common import ROOT, Figure, dqn
from serving import protos
from serving.client import Client

CALLERS = 32
PEER = "plain servicer"


def measure(quick: bool) -> list[Figure]:
    rounds, seconds = (2, 0.5) if quick else (7, 1.5)
    stacks = np.random.default_rng(0).integers(0, 256, (1000, 84, 84, 4), np.uint8)
    with (
        nature_model() as model_dir,
        running("-m", "pipeline", "serve", model_dir, "--port", "0", "--json") as ours,
        running(ROOT / "benchmarks/peers/plain_server.py", model_dir) as peer,
    ):
        servers = ours, peer
        np.testing.assert_allclose(
            q_values(ours, stacks[:8]), q_values(peer, stacks[:8]), atol=1e-4
        )
        rates: dict[str, list[float]] = {server: [] for server in servers}
        waits: dict[str, list[float]] = {server: [] for server in servers}
        for server in servers:
            asyncio.run(requests_a_second(server, stacks, 0.3))
        for _ in range(rounds):
            for server in servers:
                rates[server].append(asyncio.run(requests_a_second(server, stacks, seconds)))
                waits[server] += latencies_ms(server, stacks[:1], seconds / 2)
        with Client("pong", ours) as client:
            large = median_seconds(lambda: client.predict(stacks), rounds)
        np.save(frames := model_dir.parent / "frames.npy", stacks[0])
        query = median_seconds(lambda: dqn("query", frames, "--server", ours), min(rounds, 3))

    our_rate, peer_rate = (statistics.median(rates[server]) for server in servers)
    our_wait, peer_wait = (statistics.median(waits[server]) for server in servers)
    slowest = float(np.percentile(waits[ours], 99))
    return [
        Figure(f"Serve {CALLERS} callers", our_rate, "requests/s", peer_rate, PEER, limit=3),
        Figure("Serve one caller, median", our_wait, "ms", peer_wait, PEER, 0.75, False),
        Figure(
            "Serve one caller, 99th percentile", slowest, "ms", limit=16, higher_is_better=False
        ),
        Figure("Client, a batch of 1,000", len(stacks) / large, "stacks/s"),
        Figure("dqn query, one stack", query, "s", higher_is_better=False),
    ]


@contextmanager
def nature_model() -> Iterator[Path]:
    """An export of the 2015 network. Another process makes it, to keep this one light."""
    script = "import sys, pathlib, tests.models as m; m.nature_model(pathlib.Path(sys.argv[1]))"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", script, f"{folder}/model"], cwd=ROOT, check=True)
        yield Path(folder, "model")


@contextmanager
def running(*arguments: object) -> Iterator[str]:
    """A server's address. It inherits none of the settings that our own imports may have made."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment, cwd=ROOT
    ) as process:
        try:
            assert process.stdout
            yield json.loads(process.stdout.readline())["address"]
        finally:
            process.kill()


def request_for(batch: np.ndarray) -> Any:
    request = protos.predict_pb2.PredictRequest(model_spec={"name": "pong"})
    protos.fill(request.inputs["observation"], batch)
    return request


def stub_on(channel: Any) -> Any:
    return protos.prediction_service_pb2_grpc.PredictionServiceStub(channel)


def q_values(server: str, batch: np.ndarray) -> np.ndarray:
    with grpc.insecure_channel(server) as channel:
        return protos.to_array(stub_on(channel).Predict(request_for(batch)).outputs["q_values"])


async def requests_a_second(server: str, stacks: np.ndarray, seconds: float) -> float:
    async def caller(channel: grpc.aio.Channel, stack: np.ndarray) -> int:
        stub, request, answered = stub_on(channel), request_for(stack[None]), 0
        while time.perf_counter() - started < seconds:
            await stub.Predict(request)
            answered += 1
        return answered

    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    channels = [grpc.aio.insecure_channel(server, own_connection) for _ in range(CALLERS)]
    await asyncio.gather(*(channel.channel_ready() for channel in channels))
    started = time.perf_counter()
    answers = sum(await asyncio.gather(*map(caller, channels, stacks)))
    rate = answers / (time.perf_counter() - started)
    await asyncio.gather(*(channel.close() for channel in channels))
    return rate


def latencies_ms(server: str, batch: np.ndarray, seconds: float) -> list[float]:
    with grpc.insecure_channel(server) as channel:
        stub, request = stub_on(channel), request_for(batch)
        stub.Predict(request)
        times = [time.perf_counter()]
        while times[-1] - times[0] < seconds:
            stub.Predict(request)
            times.append(time.perf_counter())
    return (1000 * np.diff(times)).tolist()


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    return statistics.median(timeit.repeat(work, number=1, repeat=repeats))
