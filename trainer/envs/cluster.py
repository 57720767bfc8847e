"""Actors on the workers of a Dask cluster.

Dask only starts them. A task for each step would cost milliseconds, so the steps go over a
connection of their own to each actor, which a one-time key admits.
"""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dqn_core.errors import BadInput, DqnError
from trainer.envs.hosts import SECONDS_TO_CONNECT, Host, tuned
from trainer.envs.links import ProcessLink

SECONDS_TO_FIND = 5


@contextmanager
def workers_of(cluster: str) -> Iterator[tuple[Any, list[str]]]:
    """A client of the scheduler at this address, and the addresses of its workers."""
    try:
        from distributed import Client
    except ImportError:
        raise BadInput("A cluster needs Dask: pip install 'dqn[dask]'.") from None
    if "://" in cluster and not cluster.startswith("tcp://"):
        raise BadInput(f"Actors need a cluster at tcp://HOST:PORT, and got {cluster!r}.")
    try:
        client = Client(cluster, timeout=SECONDS_TO_FIND, set_as_default=False)
    except Exception as error:
        raise BadInput(f"No Dask scheduler answers at {cluster!r}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, SECONDS_TO_FIND)
        except TimeoutError:
            raise BadInput(f"The Dask cluster at {cluster} has no worker.") from None
        yield client, sorted(client.nthreads())


def cluster_links(env: str, cluster: str, actors: int, stack: ExitStack) -> list[ProcessLink]:
    """`actors` actors, dealt out over the workers. They end when `stack` is closed."""
    links, key = [], secrets.token_bytes(32)
    with workers_of(cluster) as (client, workers):
        shares = {worker: len(range(at, actors, len(workers))) for at, worker in enumerate(workers)}
        try:
            ports = client.run(_start_host, shares, key, workers=workers[:actors])
        except Exception as error:
            raise DqnError(
                f"The workers of {cluster} could not start actors: {error}. "
                "Each needs this release of dqn."
            ) from error
    channels = []
    try:
        for worker, address in ports.items():
            _lifeline, *own = (_connect(address, key, stack) for _ in range(1 + shares[worker]))
            channels += [(worker, channel) for channel in own]
        for worker, channel in channels:
            channel.settimeout(SECONDS_TO_CONNECT)
            where = f"process {int.from_bytes(channel.recv(4))} on the Dask worker {worker}"
            links.append(ProcessLink(env, channel, where, release=lambda: None))
            stack.callback(links[-1].close)
    except OSError as error:
        raise DqnError(
            f"Could not reach the actors on the Dask worker {worker}: {error}. "
            "The trainer must be able to connect to any port of each worker."
        ) from None
    return links


def _connect(address: tuple[str, int], key: bytes, stack: ExitStack) -> socket.socket:
    channel = stack.enter_context(socket.create_connection(address, 2 * SECONDS_TO_FIND))
    channel.sendall(key)
    return tuned(channel)


def _start_host(shares: dict[str, int], key: bytes, dask_worker: Any) -> tuple[str, int]:
    """On a worker: start a host, which listens where the worker does. Returns its address."""
    ip, actors = dask_worker.ip, shares[dask_worker.address]
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    with socket.create_server((ip, 0), family=family, backlog=actors + 16) as listener:
        descriptor = listener.fileno()
        host = Host(f"host_on_worker({descriptor}, {actors}, {len(key)})", [descriptor])
        host.lifeline.sendall(key)
        threading.Thread(target=_outlive, args=[host], daemon=True).start()
        return ip, listener.getsockname()[1]


def _outlive(host: Host) -> None:
    host.process.wait()
    host.close()
