"""What an operator sees: metrics for Prometheus, and a log of failures at a bounded rate.

Names that start with `:tensorflow:serving:` are TF Serving's, with its labels, units and buckets.
No label takes a caller's text, so callers cannot add series.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial

import numpy as np
import prometheus_client as prometheus
from grpc import StatusCode
from prometheus_client.core import GaugeMetricFamily

from dqn_core.progress import log
from serving.server.calls import Call
from serving.server.catalog import Catalog, Loaded

CONTENT_TYPE = prometheus.CONTENT_TYPE_LATEST
# Each status gets one line in so many seconds, so that a flood of one hides no other.
LOG_SECONDS = 10

_TF = ":tensorflow:serving:"
_MICROSECONDS = [10 * 1.8**power for power in range(33)]
_ROWS = [2**power for power in range(14)]
_PREDICT = {"GRPC": "Predict", "REST": "predict"}


class Monitor:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._failure_log = FailureLog()
        self._registry = registry = prometheus.CollectorRegistry()
        # A Counter would add `_total` to the name.
        self._request_count = prometheus.Gauge(
            f"{_TF}request_count", "Predictions.", ["model_name", "status"], registry=registry
        )
        histogram = partial(prometheus.Histogram, buckets=_MICROSECONDS, registry=registry)
        self._request_latency = histogram(
            f"{_TF}request_latency",
            "Microseconds that an answered prediction took.",
            ["model_name", "API", "entrypoint"],
        )
        self._runtime_latency = histogram(
            f"{_TF}runtime_latency", "Microseconds for a batch.", ["model_name", "API", "runtime"]
        )
        self._batch_size = histogram(
            f"{_TF}batching_session:processed_batch_size", "Rows in a batch.", buckets=_ROWS
        )
        self._requests = prometheus.Counter(
            "dqn_requests",
            "Predictions.",
            ["model_name", "version", "entrypoint", "status"],
            registry=registry,
        )
        self._actions = prometheus.Counter(
            "dqn_actions", "Actions served.", ["model_name", "action"], registry=registry
        )
        self._queued = prometheus.Gauge(
            "dqn_queued_requests", "Requests that wait or run.", registry=registry
        )
        registry.register(self)
        prometheus.ProcessCollector(registry=registry)
        # Finding a series by its labels costs several times as much as adding to it.
        self._series = lru_cache(4096)(lambda metric, *labels: metric.labels(*labels))

    def watch_queue(self, length: Callable[[], int]) -> None:
        self._queued.set_function(length)

    def answered(self, call: Call) -> None:
        if call.predicting:
            self._count(call, *call.predicting, "OK")
            labels = call.predicting[0], _PREDICT[call.entrypoint], call.entrypoint
            microseconds = (time.perf_counter() - call.started) * 1e6
            self._series(self._request_latency, *labels).observe(microseconds)

    def failed(self, call: Call, code: StatusCode, reason: str) -> None:
        if call.predicting:
            self._count(call, *call.predicting, code.name)
        self._failure_log.add(call, code, reason)

    def ran(self, model: Loaded, actions: np.ndarray, seconds: float) -> None:
        """A batch has been answered."""
        self._batch_size.observe(len(actions))
        self._series(self._runtime_latency, model.name, "Predict", "TF1").observe(seconds * 1e6)
        names = model.policy.manifest.interface.actions
        for action, count in enumerate(np.bincount(actions).tolist()):
            if count:
                self._series(self._actions, model.name, names[action]).inc(count)

    def page(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Called by the registry, for what is read from the catalog at each scrape."""
        versions = {name: model.version for name, model in self._catalog.loaded.items()}
        yield _by_model("dqn_model_version", "The version that answers.", versions)
        yield _by_model(
            "dqn_failed_version", "A pinned version that does not load.", self._catalog.failed
        )

    def _count(self, call: Call, name: str, version: str, status: str) -> None:
        self._series(self._request_count, name, status).inc()
        self._series(self._requests, name, version, call.entrypoint, status).inc()


def _by_model(name: str, meaning: str, values: Mapping[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, meaning, labels=["model_name"])
    for model_name, value in values.items():
        family.add_metric([model_name], value)
    return family


class FailureLog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._quiet_until: dict[StatusCode, float] = {}
        self._left_out: dict[StatusCode, int] = {}

    def add(self, call: Call, code: StatusCode, reason: str) -> None:
        now = time.monotonic()
        with self._lock:
            if now < self._quiet_until.get(code, now):
                self._left_out[code] = self._left_out.get(code, 0) + 1
                return
            self._quiet_until[code] = now + LOG_SECONDS
            left_out = self._left_out.pop(code, 0)
        name, version = call.predicting or ("", "")
        model = f" to {name}, version {version}," if name else ""
        more = f" So did {left_out:,} more since the last such line." if left_out else ""
        # The reason can hold a caller's text, which must not start a line of its own.
        log.warning("A %s call%s got %s: %r%s", call.entrypoint, model, code.name, reason, more)
