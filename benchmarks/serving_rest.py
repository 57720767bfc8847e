"""`dqn serve` over REST beside the plain FastAPI app in `peers/fastapi_server.py`.

Both serve the same export, first a small network for CartPole and then the 2015 network, and must
give the same answers. Each of 32 callers keeps a connection, sends one observation in the row form
and waits for its answer.
"""

import json
import subprocess
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
import numpy as np

from benchmarks.common import Figure, peer_python
from benchmarks.serving_load import CALLERS, PEERS, Caller, dqn_serve, exported, race, running

PEER = "plain FastAPI app"
HEADERS = {"Content-Type": "application/json"}


def measure(quick: bool) -> list[Figure]:
    rng = np.random.default_rng(0)
    vectors, stacks = rng.normal(size=(CALLERS, 4)), rng.integers(0, 256, (CALLERS, 84, 84, 4))
    return [
        *compare("vectors", "vector_model", "cartpole-v1", vectors, quick),
        *compare("frames", "nature_model", "pong", stacks, quick),
    ]


def compare(kind: str, maker: str, name: str, rows: np.ndarray, quick: bool) -> list[Figure]:
    rounds, seconds = (2, 0.5) if quick else (7, 1.5)
    path = f"/v1/models/{name}:predict"
    bodies = [json.dumps({"instances": [row.tolist()]}).encode() for row in rows]
    # The peer's environment has FastAPI alone, and runs on our TensorFlow.
    script = "import sysconfig; print(sysconfig.get_path('purelib'), end='')"
    packages = subprocess.check_output([peer_python("fastapi"), "-c", script], text=True)
    with (
        exported(maker) as model_dir,
        dqn_serve(model_dir, "rest_address") as ours,
        running(PEERS / "fastapi_server.py", model_dir, PYTHONPATH=packages) as peer,
    ):
        got, expected = (q_values(f"http://{one.address}{path}", bodies[0]) for one in (ours, peer))
        np.testing.assert_allclose(got, expected, atol=1e-4)
        we, they = race([ours, peer], partial(caller, path, bodies), rounds, seconds)
    return [
        Figure(f"REST, {kind}, {CALLERS} callers", we.rate, "requests/s", they.rate, PEER, limit=2),
        Figure(f"REST, {kind}, CPU for a request", we.cpu_ms, "ms", they.cpu_ms, PEER, None, False),
    ]


def q_values(url: str, body: bytes) -> list[float]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, body, HEADERS)) as response:
        return json.load(response)["predictions"][0]["q_values"]


@asynccontextmanager
async def caller(path: str, bodies: list[bytes], server: str, number: int) -> AsyncIterator[Caller]:
    async def call() -> bytes:
        async with session.post(path, data=bodies[number]) as response:
            return await response.read()

    url = f"http://{server}"
    async with aiohttp.ClientSession(url, headers=HEADERS, raise_for_status=True) as session:
        yield call
