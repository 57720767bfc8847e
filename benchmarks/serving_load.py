"""What the benchmarks of the server share: models, server processes, and a crowd of callers.

Each server has its own process and its own defaults. This process plays the callers, on the same
cores. Servers take turns in short rounds, so that a noisy moment hits them all, and a figure is
the median of its rounds.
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
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    contextmanager,
)
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.common import ROOT

CALLERS = 32
PEERS = ROOT / "benchmarks/peers"

Caller = Callable[[], Awaitable[object]]  # sends one request, and raises unless it is answered
Connect = Callable[[str, int], AbstractAsyncContextManager[Caller]]  # by address and number


class Running(NamedTuple):
    address: str
    process: psutil.Process

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])


class Pace(NamedTuple):
    rate: float
    """Requests a second."""
    cpu_ms: float
    """Of the server's process, for a request."""


@contextmanager
def exported(maker: str) -> Iterator[Path]:
    """A model made by a function of `tests.models`, in another process."""
    script = f"import sys, pathlib, tests.models as m; m.{maker}(pathlib.Path(sys.argv[1]))"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", script, f"{folder}/model"], cwd=ROOT, check=True)
        yield Path(folder, "model")


@contextmanager
def running(*arguments: object, key: str = "address", **variables: str) -> Iterator[Running]:
    """A server that prints its address under `key`. It inherits none of TensorFlow's settings."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=inherited | variables,
        cwd=ROOT,
    ) as process:
        try:
            assert process.stdout
            yield Running(json.loads(process.stdout.readline())[key], psutil.Process(process.pid))
        finally:
            process.kill()


def dqn_serve(model_dir: Path, key: str = "address") -> AbstractContextManager[Running]:
    options = "--port", 0, "--rest-port", 0, "--json"
    return running("-m", "pipeline", "serve", model_dir, *options, key=key)


def race(servers: Sequence[Running], connect: Connect, rounds: int, seconds: float) -> list[Pace]:
    for server in servers:
        asyncio.run(_pace(server, connect, 0.3))
    by_round = [
        [asyncio.run(_pace(server, connect, seconds)) for server in servers] for _ in range(rounds)
    ]
    return [
        Pace(*map(statistics.median, zip(*paces, strict=True)))
        for paces in zip(*by_round, strict=True)
    ]


async def _pace(server: Running, connect: Connect, seconds: float) -> Pace:
    async def keep_calling(call: Caller) -> int:
        answered = 0
        while time.perf_counter() - started < seconds:
            await call()
            answered += 1
        return answered

    async with AsyncExitStack() as connections:
        callers = [
            await connections.enter_async_context(connect(server.address, number))
            for number in range(CALLERS)
        ]
        await asyncio.gather(*(call() for call in callers))  # which connects them
        started, cpu = time.perf_counter(), server.cpu_seconds()
        answers = sum(await asyncio.gather(*map(keep_calling, callers)))
        rate = answers / (time.perf_counter() - started)
        return Pace(rate, 1000 * (server.cpu_seconds() - cpu) / answers)


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    return statistics.median(timeit.repeat(work, number=1, repeat=repeats))
