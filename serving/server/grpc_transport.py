"""gRPC calls, straight from the library's completion queue.

`grpc.server` and `grpc.aio` are Python layers over this same queue. For each call they spend
about as long as the 2015 network does on a stack, and this takes a third of that: one thread
reads, and whichever thread has the answer sends it in a single operation. The queue is not a
public part of grpcio, so its version is pinned and no other file touches it.
"""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from grpc import StatusCode
from grpc._cython import cygrpc

import serving.protos  # noqa: F401  (it quiets gRPC's own log)
from dqn_core.errors import DqnError
from serving import address
from serving.server.calls import MAX_REQUEST_BYTES, Call, Refusal
from serving.server.listening import Certificates, listen
from serving.server.monitor import Monitor

# How many new calls gRPC may hand over before the reading thread has looked.
OPEN_INVITATIONS = 128
# With this many calls open the workers have plenty to do. The reader then naps between bursts of
# events, because waking it for each one costs as much as handling it.
CROWD, NAP_SECONDS = 12, 0.002
# Clients get this long to hear that the server is going away.
GOODBYE_SECONDS = 1.0


Handler = Callable[[bytes, Call], None]
# For a method that streams both ways, and has one reply to each message.
Replier = Callable[[bytes], bytes]


class GrpcCall(Call):
    entrypoint = "GRPC"

    def __init__(self, monitor: Monitor, event: Any, finished: Callable[[Any], None]) -> None:
        super().__init__(monitor, event.call_details.deadline)
        self._call, self._finished = event.call, finished
        self._unsent = [cygrpc.SendInitialMetadataOperation(None, 0)]

    def receive(self, then: Callable[[bytes | None], None]) -> None:
        """`then` gets the caller's next message, or None if there is none. It may raise."""

        def received(event: Any) -> None:
            try:
                then(event.batch_operations[0].message())
            except Exception as error:
                self.fail(error)

        self._call.start_server_batch((cygrpc.ReceiveMessageOperation(0),), received)

    def converse(self, replier: Replier) -> None:
        """Reply to each message, until the caller has no more."""

        def reply(message: bytes | None) -> None:
            if message is None:
                self._end(StatusCode.OK, "")
            else:
                operation = cygrpc.SendMessageOperation(replier(message), 0)
                self._start(lambda sent: self.converse(replier), operation)

        self.receive(reply)

    def _send(self, message: bytes) -> None:
        self._end(StatusCode.OK, "", cygrpc.SendMessageOperation(message, 0))

    def _send_error(self, code: StatusCode, reason: str) -> None:
        self._end(code, reason)

    def _end(self, code: StatusCode, details: str, *message: Any) -> None:
        status = cygrpc.SendStatusFromServerOperation(None, code.value[0], details.encode(), 0)
        self._start(self._finished, *message, status, cygrpc.ReceiveCloseOnServerOperation(0))

    def _start(self, then: Callable[[Any], None], *operations: Any) -> None:
        metadata, self._unsent = self._unsent, []
        self._call.start_server_batch((*metadata, *operations), then)


class GrpcTransport:
    """Takes its port at once. Callers who connect before `start` wait for it."""

    def __init__(
        self, host: str, port: int, certificates: Certificates | None, monitor: Monitor
    ) -> None:
        # gRPC would not say why it cannot listen, and of several addresses it takes any free one.
        with listen(host, port, "--port") as trial:
            host = trial.getsockname()[0]
        options = (
            ("grpc.so_reuseport", 0),  # or a second server would share the port in silence
            ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
            # By default a caller who pings to keep its connection alive is thrown out.
            ("grpc.http2.max_ping_strikes", 0),
        )
        self._queue = cygrpc.CompletionQueue()
        self._server = cygrpc.Server(options, False)
        self._server.register_completion_queue(self._queue)
        credentials = [certificates.for_grpc._credentials] if certificates else []
        bound = self._server.add_http2_port(address.join(host, port).encode(), *credentials)
        if not bound:
            cause = "gRPC refuses the certificates" if certificates else "the port is taken"
            raise DqnError(f"Could not listen on {address.join(host, port)}: {cause}.")
        self.address = address.join(host, bound)
        self._monitor = monitor
        self._reader = threading.Thread(target=self._read, name="dqn-grpc", daemon=True)
        self._inviting = threading.Lock()
        self._stopping = self._shut_down = False
        self._invitations = self._open_calls = self._open_streams = 0

    def start(self, handlers: Mapping[bytes, Handler], repliers: Mapping[bytes, Replier]) -> None:
        """Both are by the method's path. They run on the reading thread, so they must not wait."""
        self._handlers, self._repliers = handlers, repliers
        self._server.start()
        for _ in range(OPEN_INVITATIONS):
            self._invite()
        self._reader.start()

    def stop(self, grace_seconds: float) -> None:
        """Take no new calls, give those in progress this long to end, and free the port."""
        if self._reader.ident is None:
            self.start({}, {})  # gRPC only lets go of a port that it has served on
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
        while not self._shut_down or self._invitations or self._open_calls or self._open_streams:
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
        method = event.call_details.method
        if replier := self._repliers.get(method):
            # An idle stream is no work in progress, so it is counted apart.
            self._open_streams += 1
            GrpcCall(self._monitor, event, self._on_stream_finished).converse(replier)
            return
        self._open_calls += 1
        call = GrpcCall(self._monitor, event, self._on_finished)
        if handler := self._handlers.get(method):
            call.receive(lambda request: handler(_arrived(request), call))
        else:
            call.fail(Refusal(StatusCode.UNIMPLEMENTED, "This server has no such method."))

    def _on_stream_finished(self, event: Any) -> None:
        self._open_streams -= 1

    def _on_finished(self, event: Any) -> None:
        self._open_calls -= 1

    def _on_shutdown(self, event: Any) -> None:
        self._shut_down = True


def _arrived(request: bytes | None) -> bytes:
    if request is None:
        reason = (
            f"No request arrived: the caller gave up, or sent over {MAX_REQUEST_BYTES >> 20} MiB."
        )
        raise Refusal(StatusCode.CANCELLED, reason)
    return request
