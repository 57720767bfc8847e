"""REST beyond the protocol: its parser, limits and draining. And what an operator sees."""

import gzip
import json
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPResponse

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dqn_core.errors import BadInput
from serving.address import split
from serving.contract import Input, Interface
from serving.server import Server, bodies, http_transport, monitor
from tests.models import SHOP
from tests.servers import (
    Gate,
    masked_model,
    metrics,
    request,
    rest,
    shop,
    stock_stub,
    wait_until,
)

PREDICT = "/v1/models/shop:predict"
BODY = json.dumps({"inputs": shop()}, default=np.ndarray.tolist).encode()


def serving(**options):
    return Server(masked_model(), name="shop", port=0, rest_port=0, **options)


@pytest.fixture(scope="module")
def server():
    with serving() as server:
        yield server


def actions(server, body=BODY, headers=None):
    status, answer = rest(server.rest_address, PREDICT, body, headers)
    assert status == 200, answer
    return answer["outputs"]["action"]


def begin_post(server, length, *headers):
    """A socket that has sent the headers of a prediction, and nothing of its body."""
    connection = socket.create_connection(split(server.rest_address), 60)
    lines = [f"POST {PREDICT} HTTP/1.1", "Host: x", f"Content-Length: {length}", *headers, "", ""]
    connection.sendall("\r\n".join(lines).encode())
    return connection


def status_on(connection):
    with closing(HTTPResponse(connection)) as response:
        response.begin()
        return response.status


def single(shape, dtype):
    part = Input(name="x", path=("x",), shape=shape, dtype=dtype)
    return Interface(**SHOP.model_dump() | {"parts": (part,), "masked": False, "categories": {}})


def read(content, interface):
    return bodies.read_batch(bodies.parse(content), interface)


def plainly(values, shape, dtype):
    """What the parser must make of parsed JSON, worked out the slow way. Raises ValueError."""
    if shape:
        if not isinstance(values, list) or len(values) != shape[0]:
            raise ValueError
        return [plainly(value, shape[1:], dtype) for value in values]
    if dtype == "float32" and type(values) in (int, float) and abs(values) < 2**128 - 2**103:
        return float(np.float32(values))
    if dtype != "float32" and type(values) in (int, bool):
        limits = np.iinfo(dtype)
        if limits.min <= values <= limits.max:
            return int(values)
    raise ValueError


@st.composite
def damaged_bodies(draw):
    """A model's shape and dtype, and a right body for it in which some bytes may have changed."""
    shape = tuple(draw(st.lists(st.integers(1, 3), max_size=2)))
    dtype = draw(st.sampled_from(["uint8", "int64", "float32"]))
    values = np.random.default_rng(draw(st.integers(0, 9))).uniform(0, 256, (2, *shape))
    text = json.dumps(values.astype(dtype).tolist(), indent=draw(st.sampled_from([None, 1])))
    pieces = [*'[],-.e09" \\é\0', "", "[]", "],[", "true", "null", "NaN", "1e39", "9" * 20]
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.integers(0, 4))
        text = text[:start] + draw(st.sampled_from(pieces)) + text[end:]
    return shape, dtype, f'{{"instances": {text}}}'


@settings(max_examples=400)
@given(damaged_bodies(), st.sampled_from([1, 7, bodies.CHUNK_BYTES]))
def test_a_body_is_read_as_the_standard_parser_reads_it_or_refused(case, chunk_bytes):
    shape, dtype, text = case
    expected = got = None
    with suppress(ValueError):
        rows = json.loads(text)["instances"]
        if rows and isinstance(rows, list):
            expected = plainly(rows, (len(rows), *shape), dtype)
    with pytest.MonkeyPatch.context() as patch, suppress(BadInput):
        patch.setattr(bodies, "CHUNK_BYTES", chunk_bytes)
        got = read(text.encode(), single(shape, dtype))["x"].tolist()
    assert got == expected


SIZE = 2**21
HOSTILE = {
    "deep": b"[" * (SIZE // 2) + b"]" * (SIZE // 2),
    "deep objects": b'{"a":' * (SIZE // 5),
    "lists": b"[" + b"[]," * (SIZE // 3) + b"[]]",
    "objects": b"[" + b"{}," * (SIZE // 3) + b"{}]",
    "keys": b"[{" + b",".join(b'"%d":0' % key for key in range(SIZE // 10)) + b"}]",
    "rows": b"[" + b"[0,0]," * (SIZE // 6) + b"[0,0]]",
    "a long row": b"[[" + b"0," * (SIZE // 2) + b"0]]",
    "a long number": b"[[0," + b"1" * SIZE + b"]]",
    "strings": b"[" + b'"ab",' * (SIZE // 5) + b'""]',
}


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.parametrize("interface", [SHOP, single((2,), "float32")], ids=["named", "single"])
def test_a_hostile_body_is_refused_within_a_few_times_its_size(name, interface):
    content = b'{"instances":%b}' % HOSTILE[name]
    tracemalloc.start()
    try:
        with pytest.raises(BadInput):
            read(content, interface)
        with pytest.raises(BadInput):
            bodies.describe(bodies.parse(content), b"{}")
        assert tracemalloc.get_traced_memory()[1] < 6 * SIZE
    finally:
        tracemalloc.stop()


def test_bodies_as_people_send_them(server):
    flags = {"inputs": shop() | {"action_mask": shop()["action_mask"] > 0}}
    assert actions(server, flags) == [2, 0]
    assert actions(server, b"\xef\xbb\xbf" + BODY + b"\r\n") == [2, 0]
    assert actions(server, gzip.compress(BODY), {"Content-Encoding": "gzip"}) == [2, 0]
    assert actions(server, iter([BODY[:20], b"", BODY[20:]])) == [2, 0]  # chunked
    assert actions(server, BODY + b" " * 2 * http_transport.SMALL_BODY_BYTES) == [2, 0]
    with begin_post(server, len(BODY), "Expect: 100-continue") as connection:  # as curl does
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(BODY)
        assert status_on(connection) == 200


@pytest.mark.parametrize(
    ("body", "encoding", "cause"),
    [
        (BODY.decode().encode("utf-16"), "identity", "JSON in UTF-8"),
        (b'{"signature_name": "\xff"}', "identity", "JSON in UTF-8"),
        (BODY.replace(b"5.0", b"NaN"), "identity", "without NaN"),
        (BODY.replace(b"5.0", b"5, 6"), "identity", "[N, 2] as 'stock', and got [[1.0, 5, 6]"),
        (BODY.replace(b"[3", b"[7"), "identity", "day is outside"),
        (BODY.replace(b'"day"', b'"x": 1, "day"'), "identity", "'stock', 'x']"),
        (BODY, "gzip", "not gzip"),
        (BODY, "br", "may be gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_their_cause(server, body, encoding, cause):
    status, answer = rest(server.rest_address, PREDICT, body, {"Content-Encoding": encoding})
    assert status == 400
    assert cause in answer["error"]


def test_large_bodies_are_bounded_alone_and_together(server, monkeypatch):
    with begin_post(server, 2**40) as connection:
        assert status_on(connection) == 413
    monkeypatch.setattr(http_transport, "MAX_BODY_BYTES", 5000)
    monkeypatch.setattr(http_transport, "MAX_HELD_BYTES", 6000)
    monkeypatch.setattr(http_transport, "SMALL_BODY_BYTES", 1000)
    large, too_large = BODY.ljust(4000), BODY.ljust(10**6)
    assert rest(server.rest_address, PREDICT, iter([too_large]))[0] == 413
    zipped = gzip.compress(too_large), {"Content-Encoding": "gzip"}
    assert rest(server.rest_address, PREDICT, *zipped)[0] == 413
    with begin_post(server, 5000) as unfinished:
        unfinished.sendall(large)
        wait_until(lambda: rest(server.rest_address, PREDICT, large)[0] == 503)
        assert actions(server) == [2, 0]
    wait_until(lambda: rest(server.rest_address, PREDICT, large)[0] == 200)


def test_a_stalled_body_and_other_bytes_get_a_status_and_no_traceback(server, monkeypatch, caplog):
    monkeypatch.setattr(http_transport, "TIMEOUT_SECONDS", 0.05)
    with begin_post(server, 10) as stalled, begin_post(server, "ten") as malformed:
        assert (status_on(stalled), status_on(malformed)) == (504, 400)
    assert rest(server.rest_address, "/")[0] == 404
    assert rest(server.rest_address, "/v1/models/%ff%00")[0] == 404
    assert not [record for record in caplog.records if record.exc_info]


def test_both_protocols_share_a_batch_and_the_queue():
    with (
        serving(workers=1, max_queued=3) as server,
        stock_stub(server.address) as stub,
        ThreadPoolExecutor() as pool,
    ):
        gate = Gate(server, "shop")
        first = pool.submit(actions, server)
        wait_until(lambda: gate.sizes)
        second, third = stub.Predict.future(request(shop(), "shop")), pool.submit(actions, server)
        wait_until(lambda: metrics(server)("dqn_queued_requests") == 3)
        assert rest(server.rest_address, PREDICT, BODY)[0] == 503
        gate.open.set()
        assert first.result() == second.result().outputs["action"].int64_val == third.result()
        assert gate.sizes == [2, 4]


def test_stopping_answers_what_waits_and_what_is_still_arriving():
    server = serving().start()
    gate = Gate(server, "shop")

    def refuses():
        with suppress(ConnectionError), socket.create_connection(split(server.rest_address)):
            return False
        return True

    with (
        ThreadPoolExecutor() as pool,
        begin_post(server, len(BODY)) as arriving,
        closing(HTTPConnection(server.rest_address)) as idle,
    ):
        idle.connect()
        waiting = pool.submit(actions, server)
        wait_until(lambda: gate.sizes)
        stopped = pool.submit(server.stop)
        wait_until(refuses)
        idle.request("POST", PREDICT, BODY)
        assert idle.getresponse().status == 503
        arriving.sendall(BODY)
        gate.open.set()
        assert (waiting.result(), status_on(arriving)) == ([2, 0], 200)
        stopped.result()


def test_metrics_count_what_was_served():
    with serving() as server, stock_stub(server.address) as stub:
        for _ in range(3):
            stub.Predict(request(shop(), "shop"))
        actions(server, {"inputs": shop(day=[0, 0])})
        stub.Predict.future(request(shop(day=[0, 9]), "shop")).code()
        for name in ("a", "b"):
            rest(server.rest_address, f"/v1/models/{name}:predict", BODY)
        rest(server.rest_address, "/v1/models/shop")
        value = metrics(server)
    count, latency = ":tensorflow:serving:request_count", ":tensorflow:serving:request_latency"
    assert value(count) == 7
    assert value(count, model_name="shop", status="OK") == 4
    assert value(count, model_name="shop", status="INVALID_ARGUMENT") == 1
    assert value(count, model_name="", status="NOT_FOUND") == 2  # callers cannot add series
    assert value("dqn_requests_total", version="1", entrypoint="GRPC", status="OK") == 3
    assert value(f"{latency}_count", model_name="shop", API="Predict", entrypoint="GRPC") == 3
    assert value(f"{latency}_count", model_name="shop", API="predict", entrypoint="REST") == 1
    assert value(f"{latency}_bucket", le="10.0") == 0 < value(f"{latency}_sum")
    assert value(":tensorflow:serving:runtime_latency_count", model_name="shop") == 4
    assert value(":tensorflow:serving:batching_session:processed_batch_size_sum") == 8
    assert [value("dqn_actions_total", action=action) for action in "012"] == [5, 0, 3]
    assert value("dqn_model_version", model_name="shop") == 1


def test_a_flood_of_failures_gets_one_line_and_hides_no_other(monkeypatch):
    lines = []
    monkeypatch.setattr(monitor.log, "warning", lambda text, *parts: lines.append(text % parts))
    with serving() as server:
        failure_log = server._batcher._monitor._failure_log
        for _ in range(30):
            rest(server.rest_address, PREDICT, {"signature_name": "\nforged", "inputs": []})
        rest(server.rest_address, "/v1/models/other")
        assert len(lines) == 2
        failure_log._quiet_until.clear()
        rest(server.rest_address, PREDICT, b"{")
    assert "REST call to shop, version 1, got INVALID_ARGUMENT" in lines[0]
    assert "\n" not in lines[0]
    assert "NOT_FOUND" in lines[1]
    assert "29 more" in lines[2]
