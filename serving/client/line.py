"""The connection to a server, and the two ways to wait on it: in a thread, or in an event loop."""

import asyncio
import json
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

from dqn_core.errors import BadInput
from serving import address
from serving.protos import MESSAGES

REQUESTS_IN_FLIGHT = 4
# A connection that is silent for this long during a call is pinged, and after as long again it is
# dropped. A dead node says nothing, and TCP alone would take a quarter of an hour to notice.
KEEPALIVE_SECONDS = 5.0

# Each method's path, and the message that it answers with.
METHODS = {
    "predict": ("/tensorflow.serving.PredictionService/Predict", "PredictResponse"),
    "status": ("/tensorflow.serving.ModelService/GetModelStatus", "GetModelStatusResponse"),
    "health": ("/grpc.health.v1.Health/List", "HealthListResponse"),
}

type Tls = bool | Path | str | grpc.ChannelCredentials
type Certificate = tuple[Path | str, Path | str]
type Work[Result] = Callable[[Any], Coroutine[Any, Any, Result]]


class Line(ABC):
    """Everything that waits, so that the logic above is written once for both clients."""

    def __init__(
        self, server: str, tls: Tls, certificate: Certificate | None, authority: str | None = None
    ) -> None:
        """`authority` is the name that the server must prove, if that is not `server`."""
        self.server = address.normalized(server)
        self._credentials = _credentials(tls, certificate)
        self._options = _options(self.server, authority)
        self._channel: Any = None

    @abstractmethod
    async def call(
        self, method: str, request: Any, timeout: float, wait_for_ready: bool
    ) -> Any: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def block[Result](self, function: Callable[[], Result]) -> Result:
        """The result of a function that blocks."""

    @abstractmethod
    async def map[Result](self, work: Work[Result], items: Sequence[Any]) -> list[Result]:
        """Each item's result, working on a few at a time. The first failure ends them all."""

    def _open(self, api: Any) -> None:
        """`api` is `grpc` or `grpc.aio`."""
        target = self.server if address.is_unix(self.server) else f"dns:///{self.server}"
        if self._credentials:
            self._channel = api.secure_channel(target, self._credentials, self._options)
        else:
            self._channel = api.insecure_channel(target, self._options)
        self._methods = {
            name: self._channel.unary_unary(path, _serialized, MESSAGES[answer].FromString)
            for name, (path, answer) in METHODS.items()
        }


class BlockingLine(Line):
    """Its coroutines block and never suspend, so `finish` runs them without an event loop."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._open(grpc)

    async def call(self, method: str, request: Any, timeout: float, wait_for_ready: bool) -> Any:
        return self._methods[method](request, timeout=timeout, wait_for_ready=wait_for_ready)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def block[Result](self, function: Callable[[], Result]) -> Result:
        return function()

    async def map[Result](self, work: Work[Result], items: Sequence[Any]) -> list[Result]:
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            return list(pool.map(lambda item: finish(work(item)), items))

    def close(self) -> None:
        self._channel.close()


class AsyncLine(Line):
    async def call(self, method: str, request: Any, timeout: float, wait_for_ready: bool) -> Any:
        if self._channel is None:  # a channel belongs to the loop that runs when it is opened
            self._open(grpc.aio)
        return await self._methods[method](request, timeout=timeout, wait_for_ready=wait_for_ready)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def block[Result](self, function: Callable[[], Result]) -> Result:
        return await asyncio.to_thread(function)

    async def map[Result](self, work: Work[Result], items: Sequence[Any]) -> list[Result]:
        turns = asyncio.Semaphore(REQUESTS_IN_FLIGHT)

        async def in_turn(item: Any) -> Result:
            async with turns:
                return await work(item)

        tasks = [asyncio.create_task(in_turn(item)) for item in items]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def close(self) -> None:
        if self._channel is not None:
            await self._channel.close()


def finish[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """The result of a coroutine that waits only on a `BlockingLine`."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("A coroutine on a blocking line was suspended.")


def _serialized(message: Any) -> bytes:
    return message.SerializeToString()


def _options(server: str, authority: str | None) -> list[tuple[str, int | str]]:
    local = server.startswith(("localhost:", "127.", "[::1]:"))
    keepalive_ms = round(1000 * KEEPALIVE_SECONDS)
    options: list[tuple[str, int | str]] = [
        # Every address of a headless Service takes its turn.
        ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
        # gRPC's own pauses grow to minutes, and are shared by all channels to an address.
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 500),
        ("grpc.dns_min_time_between_resolutions_ms", 1000),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", int(not local)),
        ("grpc.keepalive_time_ms", keepalive_ms),
        ("grpc.keepalive_timeout_ms", keepalive_ms),
        ("grpc.http2.ping_timeout_ms", keepalive_ms),
        ("grpc.max_receive_message_length", 2**27),
    ]
    if authority:
        options.append(("grpc.default_authority", authority))
    return options


def _credentials(tls: Tls, certificate: Certificate | None) -> grpc.ChannelCredentials | None:
    if isinstance(tls, grpc.ChannelCredentials):
        if certificate:
            raise BadInput("Put the client's certificate in the credentials that you pass as tls.")
        return tls
    if not tls and not certificate:
        return None
    authorities = address.read_pem(tls) if tls and tls is not True else None
    chain, key = _key_pair(certificate) if certificate else (None, None)
    return grpc.ssl_channel_credentials(authorities, key, chain)


def _key_pair(certificate: Certificate) -> tuple[bytes, bytes]:
    if isinstance(certificate, str | Path) or len(certificate) != 2:
        raise BadInput("certificate is two PEM files: (the certificate, its key).")
    chain, key = certificate
    pair = address.read_pem(chain), address.read_pem(key)
    try:  # gRPC would only say that the server is not available
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(chain, key, password="")
    except ssl.SSLError:
        raise BadInput(
            f"{chain} and {key} are not a certificate and its unencrypted key."
        ) from None
    return pair
