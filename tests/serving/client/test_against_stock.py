"""What TF Serving's source and a cluster's network do to a client."""

import asyncio
import itertools
import socket
import time
from contextlib import closing

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2

from dqn_core.errors import BadInput
from serving import protos
from serving.client import AsyncClient, Client, ServerError, line, states_by_address
from tests.certificates import certificates
from tests.serving.client.stock import (
    Relay,
    Stock,
    get_model_status_pb2,
    predict_pb2,
    running,
    tf,
)

ROWS = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)


def test_our_messages_are_the_stock_ones_on_the_wire():
    def compare(ours, stock):
        for field in ours.fields:
            theirs = stock.fields_by_name[field.name]
            kind = theirs.TYPE_INT32 if theirs.enum_type else theirs.type
            assert (field.number, field.type) == (theirs.number, kind)
            assert field.is_repeated == theirs.is_repeated
            if field.message_type:
                compare(field.message_type, theirs.message_type)

    for module, names in [
        (predict_pb2, ["PredictRequest", "PredictResponse"]),
        (get_model_status_pb2, ["GetModelStatusRequest", "GetModelStatusResponse"]),
        (health_pb2, ["HealthListRequest", "HealthListResponse"]),
    ]:
        for name in names:
            compare(protos.MESSAGES[name].DESCRIPTOR, getattr(module, name).DESCRIPTOR)
    states = get_model_status_pb2.ModelVersionStatus.State.items()
    assert {number: name for name, number in states} == protos.STATES
    assert tf.string.as_datatype_enum == protos.DT_STRING
    for dtype in ["float32", "bool", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]:
        for array in np.ones(1, dtype), np.arange(2).astype(dtype):  # listed, and as bytes
            read = protos.to_array(tf.make_tensor_proto(array))
            np.testing.assert_array_equal(read, array, strict=True)
    with pytest.raises(BadInput, match="must hold"):
        protos.to_array(tf.make_tensor_proto(1j))


@pytest.mark.parametrize("pods", [[1, 2], [1, 1, 1, 2], [3, 2, 1]])
def test_a_large_batch_is_answered_while_pods_hold_different_versions(stock, connect, pods):
    stock.version = itertools.cycle(pods).__next__
    with connect("pairs", stock.address) as client:
        for _ in range(5):
            actions, q_values, version = client.predict(ROWS)
            np.testing.assert_array_equal(q_values, ROWS * version)
            np.testing.assert_array_equal(actions, ROWS.argmax(1))


def test_versions_that_never_settle_end_in_an_error(stock):
    stock.version = itertools.count(1).__next__
    with (
        Client("pairs", stock.address, timeout=0.5) as client,
        pytest.raises(ServerError, match="Several versions"),
    ):
        client.predict(ROWS)


def test_a_server_whose_threads_are_all_taken_is_asked_again(stock, connect):
    busy = StatusCode.RESOURCE_EXHAUSTED, "Server Threadpool Exhausted"
    stock.fault = lambda request: len(stock.requests) % 3 and busy
    with connect("pairs", stock.address) as client:
        assert client.act([1, 2]) == 1
    stock.fault = lambda request: busy
    with (
        connect("pairs", stock.address, retry_seconds=0.1) as client,
        pytest.raises(ServerError, match="Threadpool"),
    ):
        client.act([1, 2])


@pytest.mark.parametrize(
    "fault",
    [
        (StatusCode.FAILED_PRECONDITION, "Tensors from different tasks have different shapes"),
        (StatusCode.INTERNAL, "Tensor concat operation failed"),
        (StatusCode.INVALID_ARGUMENT, "assertion failed: [observation is not finite.]"),
    ],
)
def test_another_callers_bad_requests_do_not_fail_a_good_one(stock, connect, fault):
    # Every batch in the queue of those who ask for all outputs holds a bad request.
    stock.fault = lambda request: not request.output_filter and fault
    with connect("pairs", stock.address) as client:
        actions, q_values, _ = client.predict(ROWS)
        np.testing.assert_array_equal(actions, ROWS.argmax(1), strict=True)
        np.testing.assert_array_equal(q_values, ROWS)
        stock.fault = lambda request: fault
        with pytest.raises(ServerError) as raised:
            client.predict(ROWS)
        assert raised.value.code == fault[0]


def test_a_q_value_that_is_not_finite_is_no_answer(stock, connect):
    stock.version = lambda: 2
    with connect("pairs", stock.address) as client, pytest.raises(ServerError) as raised:
        client.act([0, 3.4e38])
    assert "not finite" in str(raised.value)
    assert raised.value.code == StatusCode.INVALID_ARGUMENT


def test_the_stock_health_names_are_no_models(stock, connect):
    with connect(None, stock.address) as client:
        assert client.models() == []
        with pytest.raises(BadInput, match="name it with --model"):
            client.act([1, 2])


def test_a_connection_to_a_dead_node_is_dropped_and_the_call_made_again(stock, monkeypatch):
    monkeypatch.setattr(line, "KEEPALIVE_SECONDS", 0.5)
    with (
        closing(Relay(stock.address)) as relay,
        Client("pairs", relay.address, retry_seconds=0.9) as client,
    ):
        assert client.act([1, 2]) == 1
        relay.die()
        assert client.act([2, 1]) == 0


def test_the_asyncio_client_does_not_hold_up_its_loop(stock):
    stock.fault = lambda request: time.sleep(0.2)

    async def main():
        async with AsyncClient("pairs", stock.address) as client:
            calls = asyncio.gather(*map(client.act, ROWS[:4]))
            await asyncio.sleep(0.05)
            assert not calls.done()
            assert await calls == ROWS[:4].argmax(1).tolist()
            assert await client.status() == {1: "AVAILABLE", 9: "END: torn"}

    asyncio.run(main())


@pytest.fixture
def resolve(monkeypatch):
    def to(*hosts):
        found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (host, 0)) for host in hosts]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
        monkeypatch.setattr("serving.client.replicas.RETRY_SECONDS", 0)
        monkeypatch.setattr("serving.client.conversation.Conversation._listens", lambda _: False)

    return to


def test_every_address_of_a_name_is_asked(stock, resolve):
    with running(Stock(), "127.0.0.2", stock.port) as second:
        second.version = lambda: 2
        resolve("127.0.0.1", "127.0.0.2", "127.0.0.3")
        answers = states_by_address(f"localhost:{stock.port}", ["pairs", "other"])
    assert answers.pop(f"127.0.0.3:{stock.port}").code == StatusCode.UNAVAILABLE
    assert answers == {
        stock.address: {"pairs": {1: "AVAILABLE", 9: "END: torn"}, "other": {}},
        second.address: {"pairs": {2: "AVAILABLE", 9: "END: torn"}, "other": {}},
    }
    resolve("127.0.0.2", "127.0.0.3")
    with pytest.raises(ServerError, match="not available"):
        states_by_address(f"localhost:{stock.port}", [])


def test_a_server_that_wants_a_certificate(tmp_path, dqn, connect, resolve):
    files = certificates(tmp_path)
    ca, own = files.ca, files.client
    credentials = grpc.ssl_server_credentials(
        [[path.read_bytes() for path in files.server[::-1]]], ca.read_bytes(), True
    )
    with running(Stock(), credentials=credentials) as stock:
        with connect("pairs", stock.address, tls=ca, certificate=own) as client:
            assert client.act([1, 2]) == 1
        with (
            connect("pairs", stock.address, tls=ca, retry_seconds=0) as client,
            pytest.raises(ServerError, match="client certificate"),
        ):
            client.act([1, 2])
        with pytest.raises(BadInput, match="not a certificate and its"):
            connect("pairs", stock.address, tls=ca, certificate=(own[0], files.server[1]))

        np.save(rows := tmp_path / "rows.npy", ROWS[:3])
        query = "query", rows, "--model=pairs", "--server", stock.address, "--ca-file", ca
        result = dqn(*query, "--tls-cert", own[0], "--tls-key", own[1])
        assert result["q_values"] == ROWS[:3].tolist()
        assert "go together" in dqn(*query, "--tls-cert", own[0], status=2)["error"]

        # The certificate does not name this address. It is the name that the server must prove.
        with running(Stock(), "127.0.0.2", stock.port, credentials) as second:
            resolve("127.0.0.1", "127.0.0.2")
            answers = states_by_address(stock.address, [], tls=ca, certificate=own)
        assert answers == {stock.address: {}, second.address: {}}
