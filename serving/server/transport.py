"""Unary gRPC calls, straight from the library's completion queue.

`grpc.server` and `grpc.aio` are Python layers over this same queue. For each call they spend
about as long as the 2015 network does on a stack, and this takes a third of that: one thread
reads, and whichever thread has the answer sends it in a single operation. The queue is not a
public part of grpcio, so its version is pinned and no other file touches it.
"""

import errno
import logging
import socket
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import grpc
from grpc._cython import cygrpc

from dqn_core.errors import BadInput, DqnError
from serving import address

log = logging.getLogger("dqn")

MAX_REQUEST_BYTES = 128 * 2**20
# How many new calls gRPC may hand over before the reading thread has looked.
OPEN_INVITATIONS = 128
# With this many calls open the workers have plenty to do. The reader then naps between bursts of
# events, because waking it for each one costs as much as handling it.
CROWD, NAP_SECONDS = 12, 0.002
# Clients get this long to hear that the server is going away.
GOODBYE_SECONDS = 1.0


class Refusal(Exception):
    """Ends a call with this status."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class Call:
    """A request that awaits exactly one `answer` or `fail`, from any thread."""

    __slots__ = ("_call", "_finished", "deadline", "method")

    def __init__(self, event: Any, finished: Callable[[Any], None]) -> None:
        self._call, self._finished = event.call, finished
        self.method: bytes = event.call_details.method
        self.deadline: float = event.call_details.deadline  # by `time.time`

    def answer(self, message: bytes) -> None:
        self._end(grpc.StatusCode.OK, "", cygrpc.SendMessageOperation(message, 0))

    def fail(self, error: Exception) -> None:
        if isinstance(error, Refusal):
            code = error.code
        elif isinstance(error, BadInput):
            code = grpc.StatusCode.INVALID_ARGUMENT
        else:
            code = grpc.StatusCode.INTERNAL
            log.error("A request failed: %r", error)
        # A status travels as metadata, which clients refuse above 8 KiB.
        self._end(code, str(error)[:600])

    def _end(self, code: grpc.StatusCode, details: str, *message: Any) -> None:
        operations = (
            cygrpc.SendInitialMetadataOperation(None, 0),
            *message,
            cygrpc.SendStatusFromServerOperation(None, code.value[0], details.encode(), 0),
            cygrpc.ReceiveCloseOnServerOperation(0),
        )
        self._call.start_server_batch(operations, self._finished)


Handler = Callable[[bytes, Call], None]


class Transport:
    """Takes its port at once. Callers who connect before `start` wait for it."""

    def __init__(
        self,
        host: str,
        port: int,
        max_request_bytes: int,
        tls: tuple[Path | str, Path | str] | None = None,
    ) -> None:
        """`tls` is the PEM files of a certificate and its key."""
        host = _check_free(host, port)
        credentials = []
        if tls:
            certificate, key = map(address.read_pem, tls)
            credentials.append(grpc.ssl_server_credentials([(key, certificate)])._credentials)
        options = (
            ("grpc.so_reuseport", 0),  # or a second server would share the port in silence
            ("grpc.max_receive_message_length", max_request_bytes),
        )
        self._queue = cygrpc.CompletionQueue()
        self._server = cygrpc.Server(options, False)
        self._server.register_completion_queue(self._queue)
        self.host = host
        self.port = self._server.add_http2_port(address.join(host, port).encode(), *credentials)
        if not self.port:
            cause = "the certificate and key do not match" if tls else "the port is taken"
            raise DqnError(f"Could not listen on {address.join(host, port)}: {cause}.")
        self._handlers: Mapping[bytes, Handler] = {}
        self._reader = threading.Thread(target=self._read, name="dqn-grpc", daemon=True)
        self._inviting = threading.Lock()
        self._stopping = self._shut_down = False
        self._invitations = self._open_calls = 0

    def start(self, handlers: Mapping[bytes, Handler]) -> None:
        """A handler runs on the reading thread, so it must not wait."""
        self._handlers = handlers
        self._server.start()
        for _ in range(OPEN_INVITATIONS):
            self._invite()
        self._reader.start()

    def stop(self, grace_seconds: float) -> None:
        """Take no new calls, give those in progress this long to end, and free the port."""
        if self._reader.ident is None:
            self.start({})  # gRPC only lets go of a port that it has served on
        deadline = time.monotonic() + grace_seconds
        with self._inviting:
            self._stopping = True
            self._server.shutdown(self._queue, self._on_shutdown)
        self._reader.join(min(GOODBYE_SECONDS, grace_seconds))
        while self._open_calls and time.monotonic() < deadline:
            self._reader.join(0.05)
        self._server.cancel_all_calls()
        self._reader.join(GOODBYE_SECONDS)

    def _read(self) -> None:
        while not self._shut_down or self._invitations or self._open_calls:
            crowded = self._open_calls >= CROWD
            event = self._queue.poll(0 if crowded else None)
            if event.completion_type == cygrpc.CompletionType.queue_timeout:
                time.sleep(NAP_SECONDS)
            else:
                event.tag(event)
            del event  # it holds its call, and gRPC's shutdown waits for every call to be freed

    def _invite(self) -> None:
        with self._inviting:
            if not self._stopping:
                self._invitations += 1
                self._server.request_call(self._queue, self._queue, self._on_call)

    def _on_call(self, event: Any) -> None:
        self._invitations -= 1
        if not event.success:
            return
        self._invite()
        self._open_calls += 1
        call = Call(event, self._on_finished)
        if call.method in self._handlers:
            event.call.start_server_batch(
                (cygrpc.ReceiveMessageOperation(0),), lambda read: self._on_request(read, call)
            )
        else:
            call.fail(Refusal(grpc.StatusCode.UNIMPLEMENTED, "This server has no such method."))

    def _on_request(self, event: Any, call: Call) -> None:
        try:
            request = event.batch_operations[0].message()
            if request is None:  # the caller gave up, or gRPC has refused the size already
                raise Refusal(grpc.StatusCode.CANCELLED, "No request arrived.")
            self._handlers[call.method](request, call)
        except Exception as error:
            call.fail(error)

    def _on_finished(self, event: Any) -> None:
        self._open_calls -= 1

    def _on_shutdown(self, event: Any) -> None:
        self._shut_down = True


def _check_free(host: str, port: int) -> str:
    """The one address that `host` stands for. gRPC would not say why it cannot listen there,
    and of several addresses it would take whichever are free."""
    if not 0 <= port <= 65_535:
        raise BadInput(f"The port must be in 0..65535, not {port}.")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, location = min(found)  # IPv4 first
        socket.create_server(location[:2], family=family).close()
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise DqnError(
                f"Port {port} on {host} is taken: it is already in use by another program. "
                "Stop that one, or give another --port."
            ) from None
        raise BadInput(f"Could not listen on {host!r}, port {port}: {error}") from None
    return str(location[0])
