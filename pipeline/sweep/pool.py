"""Where a sweep's runs are done: on this machine's cores, or on a Dask cluster's threads."""

import asyncio
import fcntl
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn_core.errors import DqnError
from dqn_core.files import remove
from dqn_core.resources import cores, memory_bytes
from pipeline.sweep.processes import dismiss, perform
from pipeline.sweep.runs import Assignment, WorkerReply
from trainer.envs.cluster import workers_of

LEASE_PREFIX = ".lease-"
SECONDS_WITHOUT_WORKERS = 600


@dataclass(frozen=True)
class SweepPool:
    executor: Executor
    lease: str
    size: Callable[[], int]
    """How many runs may go on at once. A cluster grows and shrinks."""
    memory_bytes: float
    """What those runs may take together."""
    release: Callable[[], None]
    """Let the workers go, without waiting for them."""

    def submit(self, assignment: Assignment) -> Future[WorkerReply]:
        return self.executor.submit(perform, assignment, self.lease)


@contextmanager
def open_pool(folder: Path, workers: int | None, cluster: str | None) -> Iterator[SweepPool]:
    """However this ends, runs in progress are saved and no worker is left. Needs the lock."""
    for stale in [path for path in folder.iterdir() if path.name.startswith(LEASE_PREFIX)]:
        remove(stale)
    lease = folder / f"{LEASE_PREFIX}{uuid.uuid4().hex}"
    with ExitStack() as stack:
        stack.callback(remove, lease)
        held = stack.enter_context(lease.open("w"))
        fcntl.flock(held, fcntl.LOCK_EX)

        def release() -> None:
            fcntl.flock(held, fcntl.LOCK_UN)

        if cluster:
            client, _ = stack.enter_context(workers_of(cluster))
            stack.callback(_dismiss_everywhere, client, str(lease))
            executor, size = client.get_executor(pure=False), _ClusterSize(client, workers)
            pool = SweepPool(executor, str(lease), size, float("inf"), release)
        else:
            count = workers or cores()
            executor = stack.enter_context(ThreadPoolExecutor(count))
            stack.callback(dismiss, str(lease))
            pool = SweepPool(executor, str(lease), lambda: count, memory_bytes(), release)
        stack.callback(release)
        yield pool


class _ClusterSize:
    def __init__(self, client: Any, most: int | None) -> None:
        self._client, self._most = client, most
        self._last_seen = time.monotonic()

    def __call__(self) -> int:
        if self._client.status != "running":
            raise DqnError("The Dask scheduler is gone. The same command continues the work.")
        if threads := sum(self._client.nthreads().values()):
            self._last_seen = time.monotonic()
        elif time.monotonic() - self._last_seen > SECONDS_WITHOUT_WORKERS:
            raise DqnError(
                f"The Dask cluster has had no worker for {SECONDS_WITHOUT_WORKERS} seconds. "
                "The same command continues the work."
            )
        # One waiting task is what makes a cluster that scales by itself start a worker.
        return min(threads, self._most or threads) or 1


def _dismiss_everywhere(client: Any, lease: str) -> None:
    if client.status == "running":
        with suppress(OSError):
            client.run(_dismiss_aside, lease, on_error="ignore")


async def _dismiss_aside(lease: str) -> None:
    await asyncio.to_thread(dismiss, lease)  # Dask runs this on the worker's event loop
