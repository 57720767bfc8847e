"""HTTP calls, on an event loop in a thread of its own."""

import asyncio
import logging
import threading
import time
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError
from grpc import StatusCode

from dqn_core.errors import BadInput
from serving import address
from serving.server.bodies import write_error
from serving.server.calls import Call, Refusal
from serving.server.listening import BACKLOG, Certificates, listen
from serving.server.monitor import CONTENT_TYPE, Monitor

MAX_BODY_BYTES = 64 * 2**20
# Of all the bodies that are arriving, or waiting to be parsed.
MAX_HELD_BYTES = 256 * 2**20
# Larger bodies are parsed one at a time on another thread, so that they hold up no small one.
SMALL_BODY_BYTES = 2**20
# For a body to arrive, and then for its turn in the queue. It is TF Serving's default.
TIMEOUT_SECONDS = 30
# Answers that are ready get this long to leave a server that stops.
GOODBYE_SECONDS = 1.0

# TF Serving's table, but for a body that is too large: its 429 would invite a retry.
HTTP_STATUSES = {
    StatusCode.CANCELLED: 499,
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.NOT_FOUND: 404,
    StatusCode.RESOURCE_EXHAUSTED: 413,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}

Handler = Callable[[str, str, bytes | bytearray, Call], None]  # the method, the path and the body


class HttpCall(Call):
    entrypoint = "REST"

    def __init__(self, monitor: Monitor) -> None:
        super().__init__(monitor, time.time() + TIMEOUT_SECONDS)
        self._loop = asyncio.get_running_loop()
        self.outcome: asyncio.Future[tuple[int, bytes]] = self._loop.create_future()

    def _send(self, message: bytes, status: int = 200) -> None:
        with suppress(RuntimeError):  # the server has stopped, and the loop is closed
            self._loop.call_soon_threadsafe(self._settle, status, message)

    def _send_error(self, code: StatusCode, reason: str) -> None:
        self._send(write_error(reason), HTTP_STATUSES.get(code, 500))

    def _settle(self, status: int, message: bytes) -> None:
        if not self.outcome.cancelled():
            self.outcome.set_result((status, message))


class HttpTransport:
    """Takes its port at once. Callers who connect before `start` wait for it."""

    def __init__(
        self, host: str, port: int, certificates: Certificates | None, monitor: Monitor
    ) -> None:
        self._socket = listen(host, port, "--rest-port")
        self.address = address.join(*self._socket.getsockname()[:2])
        self._tls = certificates.for_rest if certificates else None
        self._monitor = monitor
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve()), name="dqn-rest", daemon=True
        )
        self._stop_by: Future[float] = Future()
        self._large_bodies = ThreadPoolExecutor(1, "dqn-json")
        self._open_calls = self._held_bytes = 0

    def start(self, handler: Handler) -> None:
        """The handler runs on the event loop, so it must not wait."""
        self._handler = handler
        self._thread.start()

    def drain(self, grace_seconds: float) -> None:
        """Take no new calls, and give those in progress this long to end."""
        self._stop_by.set_result(time.monotonic() + grace_seconds)

    def close(self) -> None:
        """Wait for `drain`, and free the port."""
        if self._thread.is_alive():
            self._thread.join()
        self._large_bodies.shutdown(cancel_futures=True)
        self._socket.close()

    async def _serve(self) -> None:
        # aiohttp would log a traceback for each request that is not HTTP.
        silent = logging.Logger("dqn.rest", logging.CRITICAL)
        server = web.Server(self._respond, logger=silent, access_log=None, auto_decompress=False)
        runner = web.ServerRunner(server, shutdown_timeout=GOODBYE_SECONDS)
        await runner.setup()
        site = web.SockSite(runner, self._socket, ssl_context=self._tls, backlog=BACKLOG)
        await site.start()
        deadline = await asyncio.wrap_future(self._stop_by)
        await site.stop()
        # The runner's own shutdown would stop reading the bodies that are still arriving.
        while self._open_calls and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await runner.cleanup()

    async def _respond(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            return web.Response(body=self._monitor.page(), headers={"Content-Type": CONTENT_TYPE})
        call = HttpCall(self._monitor)
        if request.method == "POST":
            call.predicting = "", ""
        self._open_calls += 1
        try:
            try:
                await self._hand_over(request, call)
            except Exception as error:
                call.fail(error)
            status, message = await call.outcome
        finally:
            self._open_calls -= 1
        response = web.Response(status=status, body=message, content_type="application/json")
        if self._stop_by.done():
            response.force_close()
        return response

    async def _hand_over(self, request: web.BaseRequest, call: Call) -> None:
        if self._stop_by.done():
            raise Refusal(StatusCode.UNAVAILABLE, "The server is stopping.")
        if not request.path.lower().startswith("/v1/"):
            raise Refusal(StatusCode.NOT_FOUND, "There are only /v1/models/NAME and /metrics.")
        _check_length(request.content_length or 0)
        content = bytearray()
        try:
            await self._receive(request, content)
            encoding = request.headers.get("Content-Encoding", "identity").lower()

            def handle() -> None:
                self._handler(request.method, request.path, _decoded(content, encoding), call)

            if len(content) <= SMALL_BODY_BYTES and encoding == "identity":
                handle()
            else:
                await asyncio.wrap_future(self._large_bodies.submit(handle))
        finally:
            self._held_bytes -= len(content)

    async def _receive(self, request: web.BaseRequest, content: bytearray) -> None:
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                while chunk := await request.content.readany():
                    content += chunk
                    self._held_bytes += len(chunk)
                    _check_length(len(content))
                    if self._held_bytes > MAX_HELD_BYTES and len(content) > SMALL_BODY_BYTES:
                        raise Refusal(StatusCode.UNAVAILABLE, "Too many large bodies at once.")
        except TimeoutError:
            raise Refusal(StatusCode.DEADLINE_EXCEEDED, "The body took too long.") from None
        except OSError, web.RequestPayloadError, HttpProcessingError:
            raise Refusal(StatusCode.CANCELLED, "The body did not arrive whole.") from None


def _check_length(length: int) -> None:
    if length > MAX_BODY_BYTES:
        raise Refusal(
            StatusCode.RESOURCE_EXHAUSTED,
            f"A body may have {MAX_BODY_BYTES >> 20} MiB. Send fewer rows at a time.",
        )


def _decoded(content: bytearray, encoding: str) -> bytes | bytearray:
    if encoding == "identity":
        return content
    if encoding != "gzip":
        raise BadInput(f"The Content-Encoding may be gzip, and not {encoding!r}.")
    try:
        plain = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(content, MAX_BODY_BYTES + 1)
    except zlib.error as error:
        raise BadInput(f"The body is not gzip: {error}.") from None
    _check_length(len(plain))
    return plain
