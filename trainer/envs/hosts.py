"""Actors' processes. Each is forked from a host, which ends them all when its caller goes.

A host is a fresh interpreter: it has no TensorFlow and no threads, so it is safe to fork, and it
never runs the user's script. It has a session of its own, so Ctrl-C reaches only its caller.
"""

import hmac
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput
from trainer.envs.faults import ActorLost
from trainer.envs.links import SECONDS_TO_CLOSE, ProcessLink, serve

Channels = Generator[socket.socket]

SECONDS_TO_CONNECT = 60
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# `actors` brings all that an actor needs, so that it is imported only once.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from trainer.envs import actors, hosts; hosts.{}"
)


class Host:
    """A host process that runs `call`, a function of this module. It ends with our `lifeline`."""

    def __init__(self, call: str, descriptors: Sequence[int] = ()) -> None:
        self.lifeline, theirs = socket.socketpair()
        # Our packages come first, so that no `trainer.py` of the user's stands in for them.
        path = [Path(__file__).parents[2], *(Path(entry).absolute() for entry in sys.path)]
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START.format(call), *path],
                stdin=theirs.fileno(),
                stdout=2,  # what a simulator prints is no part of a command's result
                pass_fds=descriptors,
                env=_ONE_THREAD | dict(os.environ),
                start_new_session=True,
            )

    def close(self) -> None:
        self.lifeline.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(SECONDS_TO_CLOSE + 1)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)  # in case the host itself was killed
        self.process.wait()


class _LocalActors:
    """This machine's actors share one host, for as long as any is open."""

    def __init__(self) -> None:
        self._lock, self._open = threading.Lock(), 0
        self.within_actor = False

    def link(self, env: str) -> ProcessLink:
        if self.within_actor:  # it would start another, and so on for ever
            raise BadInput(
                f"The file of {env} starts work on it when it is imported. "
                'Put that under `if __name__ == "__main__":`.'
            )
        with self._lock:
            if not self._open:
                self._host = Host("host_locally()")
            self._open += 1
            try:
                channel, process_id = self._start(env)
            except BaseException:
                self._leave()
                raise
        return ProcessLink(env, channel, f"process {process_id}", self._release)

    def _start(self, env: str) -> tuple[socket.socket, int]:
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):
            socket.send_fds(self._host.lifeline, [b"+"], [theirs.fileno()])
        if not (process_id := ours.recv(4)):
            ours.close()
            raise ActorLost(f"Could not start a process for the environment {env}.")
        return ours, int.from_bytes(process_id)

    def _release(self) -> None:
        with self._lock:
            self._leave()

    def _leave(self) -> None:
        self._open -= 1
        if not self._open:
            self._host.close()


_local = _LocalActors()
os.register_at_fork(after_in_child=lambda: _LocalActors.__init__(_local))
local_link = _local.link


def host_locally() -> None:
    """Fork an actor for each socket that arrives on the lifeline. No port is opened."""

    def channels() -> Channels:
        lifeline = socket.socket(fileno=os.dup(0))
        while descriptors := socket.recv_fds(lifeline, 1, 1)[1]:
            yield socket.socket(fileno=descriptors[0])

    _host(channels())


def host_on_worker(listening: int, actors: int, key_size: int) -> None:
    """Admit a trainer's own lifeline and its actors' connections, then close the port."""

    def admitted(listener: socket.socket) -> socket.socket:
        while True:
            channel = listener.accept()[0]
            channel.settimeout(5)
            with suppress(OSError):
                if hmac.compare_digest(channel.recv(key_size, socket.MSG_WAITALL), key):
                    return tuned(channel)
            channel.close()

    def channels() -> Channels:
        with socket.socket(fileno=listening) as listener:
            listener.settimeout(SECONDS_TO_CONNECT)
            with admitted(listener) as trainer:
                for _ in range(actors):
                    yield admitted(listener)
                listener.close()
                select.select([0, trainer.fileno()], [], [])

    key = os.read(0, key_size)
    _host(channels())


def tuned(channel: socket.socket) -> socket.socket:
    """A connection that sends at once, and notices within a minute that the far machine is gone."""
    channel.setblocking(True)
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"NODELAY": 1, "KEEPIDLE": 15, "KEEPINTVL": 5, "KEEPCNT": 6, "USER_TIMEOUT": 45_000}
    for name, value in options.items():
        if option := getattr(socket, f"TCP_{name}", None):
            channel.setsockopt(socket.IPPROTO_TCP, option, value)
    return channel


def _host(channels: Channels) -> None:
    def end_all(*_: Any) -> None:
        os.killpg(0, signal.SIGKILL)  # also whatever a simulator has started

    # A service manager signals every process. The trainer needs its actors until it has saved.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with suppress(OSError):
        for channel in channels:
            with channel:
                if not os.fork():
                    channels.close()  # and with it, this process's copy of the port
                    _act(channel)
    signal.signal(signal.SIGALRM, end_all)
    signal.alarm(SECONDS_TO_CLOSE)
    with suppress(ChildProcessError):
        os.wait()  # for all of them, since SIGCHLD is ignored
    end_all()


def _act(channel: socket.socket) -> None:
    try:
        _local.within_actor = True
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        channel.set_inheritable(False)  # a simulator's own children must not hide our end
        channel.sendall(os.getpid().to_bytes(4))
        connection = Connection(channel.detach())
        serve(connection.recv, connection.send)
        sys.stdout.flush()
    finally:
        os._exit(0)
