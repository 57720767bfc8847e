"""The embedded server: TF Serving's protocols and `models.config`, without its binary.

grpc_transport -> services --+
                             +-> batcher (workers) -> a policy from the catalog
http_transport -> rest ------+
"""

import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import check_name
from dqn_core.progress import log
from dqn_core.resources import cores
from serving import model_config
from serving.address import HOST, PORT
from serving.contract import Manifest
from serving.server.batcher import MAX_QUEUED_REQUESTS, Batcher
from serving.server.catalog import Catalog
from serving.server.grpc_transport import GrpcTransport
from serving.server.listening import Certificates
from serving.server.monitor import Monitor


class Server:
    """Serves a model's folder, or all that a `models.config` pins, inside a `with` block."""

    address: str
    """gRPC's HOST:PORT, once started."""
    rest_address: str | None = None
    """The same for REST and `/metrics`, with a `rest_port`."""

    def __init__(
        self,
        source: Path | str,
        *,
        name: str | None = None,
        host: str = HOST,
        port: int = PORT,
        rest_port: int | None = None,
        tls: tuple[Path | str, Path | str] | None = None,
        client_ca: Path | str | None = None,
        workers: int | None = None,
        max_queued: int = MAX_QUEUED_REQUESTS,
        poll_seconds: float = 1,
        grace_seconds: float = 20,
    ) -> None:
        """`name` is for a model's folder, and defaults to its environment's. Port 0 picks one.

        `tls` is the PEM files of a certificate and its key. With `client_ca`, only callers whose
        certificate that authority has signed are let in. `workers` batches run at once, one a
        core by default. The config is read every `poll_seconds`, and need not exist yet. At the
        end, requests in progress get `grace_seconds` to finish.
        """
        self._source = Path(source).absolute()
        self._name = None
        if not self._source.is_file() and self._source.name != model_config.FILE_NAME:
            interface = Manifest.read(Path(source)).interface
            self._name = check_name(name or interface.default_name, "model name")
        elif name:
            raise BadInput(f"A name is for one model's folder. {source} names its own models.")
        self._workers = cores() if workers is None else workers
        if not 1 <= self._workers <= 1024 or max_queued < 1 or poll_seconds <= 0:
            raise BadInput("workers must be in 1..1024, and max_queued and poll_seconds above 0.")
        if client_ca is not None and not tls:
            raise BadInput("Client certificates need TLS: give the server's certificate and key.")
        self._certificates = Certificates(*tls, client_ca) if tls else None
        self._host, self._port, self._rest_port = host, port, rest_port
        self._max_queued = max_queued
        self._poll_seconds, self._grace_seconds = poll_seconds, grace_seconds
        self._catalog = Catalog()
        self._running = ExitStack()

    @property
    def versions(self) -> dict[str, int]:
        """What answers now."""
        return {name: loaded.version for name, loaded in self._catalog.loaded.items()}

    def start(self) -> Self:
        """Return when the models are loaded and warm."""
        with ExitStack() as running:
            monitor = Monitor(self._catalog)
            self._batcher = Batcher(self._workers, self._max_queued, monitor)
            running.callback(self._batcher.close)
            # The two protocols drain at the same time.
            draining = running.enter_context(ExitStack())
            grpc = GrpcTransport(self._host, self._port, self._certificates, monitor)
            running.callback(grpc.stop, self._grace_seconds)
            self.address, http = grpc.address, None
            if self._rest_port is not None:
                from serving.server.http_transport import HttpTransport

                http = HttpTransport(self._host, self._rest_port, self._certificates, monitor)
                draining.callback(http.close)
                running.callback(http.drain, self._grace_seconds)
                self.rest_address = http.address

            # This loads TensorFlow, which is slow, so it waits until the ports are ours.
            from serving.server.services import Services, reflection_repliers

            self._load(running)
            services = Services(self._catalog, self._batcher)
            grpc.start(services.handlers(), reflection_repliers())
            if http:
                from serving.server.rest import RestApi

                http.start(RestApi(services, self._batcher).handle)
            self._running = running.pop_all()
        return self

    def stop(self) -> None:
        """Take no new requests, answer those in progress, and free the port and the models."""
        self._running.close()
        self._catalog.clear()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _load(self, running: ExitStack) -> None:
        if self._name:
            self._catalog.load(self._name, _version_of(self._source), self._source)
            return
        if self._source.exists():
            self._catalog.follow(self._source)
        if self._catalog.statuses and not self._catalog.loaded:
            raise DqnError(f"No model that {self._source} pins could be loaded.")
        stopping = threading.Event()
        watcher = threading.Thread(
            target=self._watch, args=[stopping], name="dqn-config", daemon=True
        )
        watcher.start()
        running.callback(watcher.join)
        running.callback(stopping.set)

    def _watch(self, stopping: threading.Event) -> None:
        complaint = ""
        while not stopping.wait(self._poll_seconds):
            try:
                if self._catalog.loaded or self._source.exists():
                    self._catalog.follow(self._source)
                complaint = ""
            except Exception as error:  # whatever it is, the next reading may be better
                if complaint != str(error):
                    log.warning("%s What is loaded goes on serving.", error)
                complaint = str(error)


def _version_of(model_dir: Path) -> int:
    """A version's folder keeps its number; any other model is version 1."""
    return int(model_dir.name) if model_dir.name.isdecimal() and len(model_dir.name) < 19 else 1
