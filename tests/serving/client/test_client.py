import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc import StatusCode

from dqn_core.errors import BadInput, DqnError
from serving import address
from serving.client import Client, ServerError
from serving.registry import Registry
from serving.server import Server
from serving.server.catalog import Catalog
from tests.certificates import certificates
from tests.homes import add_version
from tests.servers import Gate, model, right_q_values, stacks, wait_until


@pytest.fixture(scope="module")
def server():
    with Server(model(), port=0) as server:
        yield server


@pytest.fixture
def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@pytest.mark.parametrize("rows", [0, 1, 4, 64, 65, 400])
def test_a_batch_of_any_size_in_either_axis_order(server, connect, rows):
    batch = stacks(rows)
    expected = right_q_values(batch) if rows else np.zeros((0, 6), np.float32)
    with connect("pong", server.address) as client:
        for given in (batch, batch.transpose(0, 3, 1, 2)):
            actions, q_values, version = client.predict(given)
            np.testing.assert_array_equal(q_values, expected, strict=True)
            np.testing.assert_array_equal(actions, expected.argmax(1), strict=True)
            assert version == 1
            assert q_values.flags.writeable


def test_one_stack_for_the_only_model(server):
    (stack,) = batch = stacks(1, seed=3)
    with Client(server=server.address) as client:
        assert client.name == "pong"
        assert client.act(stack) == right_q_values(batch).argmax()
        with pytest.raises(BadInput, match="one observation"):
            client.act(stacks(2))
    with Client("pong", server.address, version=2) as client, pytest.raises(ServerError) as raised:
        client.act(stack)
    assert raised.value.code == StatusCode.NOT_FOUND


def test_a_large_batch_comes_from_one_version_and_several_models_need_a_name(tmp_path):
    registry = Registry(tmp_path)
    add_version(registry, model(), "pong")
    add_version(registry, model("CartPole-v1"), "cartpole")
    batch = stacks(64 * 6)
    with (
        Server(registry.config_file, port=0, poll_seconds=0.02) as server,
        Client("pong", server.address) as client,
        ThreadPoolExecutor() as pool,
    ):
        gate = Gate(server)
        answer = pool.submit(client.predict, batch)
        wait_until(lambda: gate.sizes)
        add_version(registry, model("pong", 1), "pong")
        wait_until(lambda: server.versions["pong"] == 2)
        gate.open.set()
        assert answer.result().version == 2
        np.testing.assert_array_equal(answer.result().q_values, right_q_values(batch, seed=1))
        with Client(server=server.address) as unnamed, pytest.raises(BadInput, match="cartpole, p"):
            unnamed.act(batch[0])


def test_a_server_that_lists_no_models_needs_a_name():
    with ThreadPoolExecutor(1) as pool, tempfile.TemporaryDirectory() as folder:
        other, socket_file = grpc.server(pool), f"unix:{folder}/grpc"
        other.add_insecure_port(socket_file)
        other.start()
        with Client(server=socket_file) as client, pytest.raises(BadInput, match="name one with"):
            client.status()
        other.stop(None).wait()


def test_a_deadline_ends_the_wait():
    with Server(model(), port=0) as server, Client("pong", server.address, timeout=0.3) as client:
        gate = Gate(server)
        with pytest.raises(ServerError, match=r"did not answer within 0\.3 s"):
            client.predict(stacks(1))
        gate.open.set()


def test_retries_ride_out_a_restart(free_address):
    port = address.split(free_address)[1]
    with Client("pong", free_address, retry_seconds=60, timeout=60) as client:
        with Server(model(), port=port):
            client.predict(stacks(1))
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(client.predict, stacks(1))
            with pytest.raises(TimeoutError):
                answer.result(timeout=0.2)
            with Server(model("pong", 1), port=port):
                np.testing.assert_array_equal(
                    answer.result().q_values, right_q_values(stacks(1), 1)
                )


def test_a_client_that_came_too_early_waits_while_the_server_loads(free_address, monkeypatch):
    def load_slowly(*arguments, load=Catalog.load):
        time.sleep(2.5)  # past the client's retries
        return load(*arguments)

    monkeypatch.setattr(Catalog, "load", load_slowly)
    source = model()
    with Client("pong", free_address) as client, ThreadPoolExecutor() as pool:
        answer = pool.submit(client.predict, stacks(1))
        time.sleep(0.2)  # so that it is refused first
        with Server(source, port=address.split(free_address)[1]):
            np.testing.assert_array_equal(answer.result().q_values, right_q_values(stacks(1)))


def test_tls_proves_the_server(tmp_path):
    ours, other = certificates(tmp_path), certificates(tmp_path / "other")
    with Server(model(), port=0, tls=ours.server) as server:
        with Client("pong", server.address, tls=ours.ca) as client:
            assert client.act(stacks(1)) == right_q_values(stacks(1)).argmax()
        for tls in (False, True, other.ca):
            with (
                Client("pong", server.address, tls=tls, retry_seconds=0) as client,
                pytest.raises(ServerError, match="not available"),
            ):
                client.status()
    with pytest.raises(DqnError, match="certificate and key"):
        Server(model(), port=0, tls=(ours.server[0], other.server[1])).start()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("localhost", ("localhost", 8500)),
        (" 127.0.0.1:90 ", ("127.0.0.1", 90)),
        ("[::1]:90", ("::1", 90)),
        ("dns:///serving.dqn:90", ("serving.dqn", 90)),
    ],
)
def test_addresses_as_people_type_them(typed, meant):
    assert address.split(typed) == meant


@pytest.mark.parametrize(
    "typed", ["", "8500", ":8500", "a:b", "a:70000", "a:0", "http://a:1", "a:1/x"]
)
def test_what_is_no_address_is_refused(typed):
    with pytest.raises(BadInput, match="not HOST:PORT"):
        address.split(typed)


def test_the_client_loads_no_tensorflow_and_works_on_after_it_is_imported(server):
    script = """
import sys, numpy
from serving.client import Client
client, black = Client(server=sys.argv[1]), numpy.zeros((84, 84, 4), "uint8")
assert client.act(black) == 0
loaded = {name.partition(".")[0] for name in sys.modules}
assert not loaded & {"tensorflow", "tf_agents", "apache_beam", "pyarrow"}, loaded
from tensorflow_serving.apis import predict_pb2
assert "tensorflow" in sys.modules and client.act(black) == 0
"""
    subprocess.run([sys.executable, "-c", script, server.address], check=True)


def test_query_prints_what_the_model_gives(server, dqn, tmp_path):
    np.save(frames := tmp_path / "trames é.npy", np.asfortranarray(batch := stacks(3)))
    result = dqn("query", frames, "--server", server.address)
    assert result["q_values"] == right_q_values(batch).tolist()
    assert result["actions"] == right_q_values(batch).argmax(1).tolist()
    assert result["version"] == 1
    error = dqn("query", frames, "--server", server.address, "--model", "pnog", status=2)["error"]
    assert "Served: pong" in error
    np.save(frames, batch / 255)
    assert "takes uint8" in dqn("query", frames, "--server", server.address, status=2)["error"]


def test_a_server_that_is_down_gives_one_line(dqn, tmp_path, free_address):
    np.save(frames := tmp_path / "frames.npy", stacks(1))
    error = dqn("query", frames, "--server", free_address, status=1)["error"]
    assert error.startswith(f"The server at {free_address} is not available.")


@pytest.mark.parametrize("damage", ["absent", "empty", "torn", "text", "pickle", "boast", "zip"])
def test_a_damaged_frame_file_is_named(dqn, tmp_path, server, damage):
    frames = tmp_path / "frames.npy"
    with frames.open("wb") as file:
        if damage == "torn":
            np.save(file, stacks(2))
            file.truncate(30_000)
        elif damage == "text":
            file.write(b"1, 2, 3")
        elif damage == "pickle":
            np.save(file, np.array([{}]))
        elif damage == "boast":
            header = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 84, 84, 4)}
            np.lib.format.write_array_header_1_0(file, header)
        elif damage == "zip":
            np.savez(file, stacks(1))
    if damage == "absent":
        frames.unlink()
    assert str(frames) in dqn("query", frames, "--server", server.address, status=2)["error"]
