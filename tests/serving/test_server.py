"""What the embedded server does beyond the protocol: queueing, reloading, stopping, limits."""

import json
import shutil
import signal
import socket
import ssl
import subprocess
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
from google.protobuf.wrappers_pb2 import BytesValue
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from dqn_core.backend import tf
from dqn_core.errors import DqnError
from serving import model_config
from serving.client import Client
from serving.contract import CHECKSUMS_FILE, MANIFEST_FILE, Interface
from serving.policy import Policy
from serving.registry import Registry
from serving.server import Server, batcher, calls
from tests import models
from tests.homes import add_version
from tests.k8s.conftest import tool
from tests.servers import (
    Gate,
    certificate,
    copy_of,
    masked_model,
    metrics,
    model,
    q_values,
    request,
    rest,
    right_q_values,
    shop,
    stacks,
    stock_stub,
    wait_until,
)
from trainer.export import WARMUP_BATCHES

FAULTS = [
    ({"day": [3, 7]}, "day is outside its space"),
    ({"stock": [[0, 0], [np.inf, 0]]}, "stock is not finite"),
    ({"stock": [[0, 0], [3.4e38, 0]]}, "A Q-value is not finite"),
    ({"action_mask": [[1, 1, 1], [0, 0, 0]]}, "allows no action"),
]
OLD_FAULTS = [
    (-1, "is not in [0, 2)"),
    (np.inf, "observation is not finite"),
    (3.4e38, "A Q-value is not finite"),
]


@pytest.fixture(scope="module")
def server():
    with Server(model(), port=0, rest_port=0) as server:
        yield server


@pytest.fixture
def registry(tmp_path):
    registry = Registry(tmp_path / "home")
    add_version(registry, model(), "pong")
    return registry


def following(registry):
    return Server(registry.config_file, port=0, rest_port=0, poll_seconds=0.02)


def answers_as(server, seed, name="pong"):
    with stock_stub(server.address) as stub:
        answer = q_values(stub.Predict(request(stacks(1), name)))
    return np.array_equal(answer, right_q_values(stacks(1), seed))


def queued(server):
    return server._batcher._jobs


def test_callers_who_arrive_during_a_batch_share_the_next_and_a_full_queue_refuses():
    with Server(model(), port=0, workers=1, max_queued=6) as server:
        gate, batch = Gate(server), stacks(7)
        with stock_stub(server.address) as stub:
            calls = [stub.Predict.future(request(batch[:1]))]
            wait_until(lambda: gate.sizes)
            calls += [stub.Predict.future(request(batch[row : row + 1])) for row in range(1, 6)]
            wait_until(lambda: queued(server) == 6)
            assert stub.Predict.future(request(batch[6:])).code() == StatusCode.UNAVAILABLE
            gate.open.set()
            answers = np.concatenate([q_values(call.result()) for call in calls])
        np.testing.assert_array_equal(answers, right_q_values(batch[:6]))
        assert gate.sizes == [1, 5]
        assert answers_as(server, seed=0)


def test_a_large_request_takes_turns_and_an_expired_one_is_not_run(monkeypatch):
    monkeypatch.setattr(batcher, "BATCH_ROWS", 10)
    with Server(model(), port=0, workers=1) as server, stock_stub(server.address) as stub:
        gate, batch = Gate(server), stacks(35)
        large = stub.Predict.future(request(batch))
        wait_until(lambda: gate.sizes)
        expired = stub.Predict.future(request(stacks(3)), timeout=0.5)
        wait_until(lambda: queued(server) == 2)
        assert expired.code() == StatusCode.DEADLINE_EXCEEDED
        # The server's copy of a deadline is rounded up.
        lane = next(iter(server._batcher._lanes.values()))
        wait_until(lambda: lane[-1].call.deadline < time.time())
        gate.open.set()
        np.testing.assert_array_equal(q_values(large.result()), right_q_values(batch))
        assert gate.sizes == [10, 10, 7, 8]


def test_the_queue_is_bounded_in_bytes_too(monkeypatch):
    monkeypatch.setattr(batcher, "MAX_QUEUED_BYTES", stacks(5).nbytes)
    with Server(model(), port=0, workers=1) as server, stock_stub(server.address) as stub:
        gate = Gate(server)
        first = stub.Predict.future(request(stacks(3)))
        wait_until(lambda: gate.sizes)
        assert stub.Predict.future(request(stacks(3))).code() == StatusCode.UNAVAILABLE
        gate.open.set()
        assert first.code() == stub.Predict.future(request(stacks(5))).code() == StatusCode.OK


def test_a_failed_batch_fails_its_callers_and_not_the_server():
    with Server(model(), port=0, workers=1) as server, stock_stub(server.address) as stub:
        policy = server._catalog.loaded["pong"].policy
        policy.run = lambda batch: 1 / 0
        assert stub.Predict.future(request(stacks(50))).code() == StatusCode.INTERNAL
        del policy.run
        assert answers_as(server, seed=0)
        assert queued(server) == 0


def as_format_1(model_dir):
    (model_dir / CHECKSUMS_FILE).unlink()
    manifest = json.loads((model_dir / MANIFEST_FILE).read_text())
    del manifest["checksum"]
    (model_dir / MANIFEST_FILE).write_text(json.dumps(manifest | {"format_version": 1}))
    return model_dir


def unchecked_model(model_dir, monkeypatch):
    """As format 1 exported a table: the graph checks nothing, and the states are not recorded."""
    monkeypatch.setattr("trainer.export._asserting", lambda condition, message, tensor: tensor)
    table = tf.Variable([[0.0, 1.0], [2.0, 1.0]])
    plain = models.SHOP.model_dump(exclude={"parts", "masked", "categories"})
    interface = Interface(**plain | {"actions": ("0", "1")})

    def q_function(state):
        rows = tf.gather(table, tf.cast(tf.sign(state), tf.int32))
        return rows * tf.where(tf.math.is_finite(state), state, 1)[:, None]

    return as_format_1(models._export(model_dir, interface, q_function, [table], {}, {}))


@pytest.mark.parametrize("format_version", [1, 2])
def test_a_bad_row_fails_its_own_request_alone(format_version, tmp_path, monkeypatch):
    if format_version == 1:
        model_dir, good = unchecked_model(tmp_path / "model", monkeypatch), np.float32([0, 1])
        bad = [(np.float32([1, value]), cause) for value, cause in OLD_FAULTS]
        right = [[0, 0], [2, 1]]
    else:
        model_dir, good = masked_model(), shop(action_mask=np.ones((2, 3)))
        bad = [(shop(**changes), cause) for changes, cause in FAULTS]
        right = [[2, 10, 6], [4, 0, 12]]
    with (
        Server(model_dir, name="m", port=0, workers=1) as server,
        stock_stub(server.address) as stub,
    ):
        gate = Gate(server, "m")
        fine = [stub.Predict.future(request(good, "m"))]
        wait_until(lambda: gate.sizes)
        refused = []
        for batch, cause in bad:
            fine += [stub.Predict.future(request(good, "m")) for _ in range(2)]
            refused.append((stub.Predict.future(request(batch, "m")), cause))
        wait_until(lambda: queued(server) == len(fine) + len(refused))
        gate.open.set()
        assert all(q_values(call.result()).tolist() == right for call in fine)
        for call, cause in refused:
            assert call.code() == StatusCode.INVALID_ARGUMENT
            assert cause in call.details()
        assert gate.sizes[1] == 2 * 3 * len(bad)  # they did share a batch


def test_masks_and_states_may_come_in_any_integer_type():
    def changed(**arrays):
        return request(shop() | arrays, "shop-v0")

    with Server(masked_model(), port=0) as server, stock_stub(server.address) as stub:
        for dtype in (bool, np.int8, np.int32, np.uint32, np.int64):
            message = changed(action_mask=shop()["action_mask"].astype(dtype), day=np.int32([3, 6]))
            assert stub.Predict(message).outputs["action"].int64_val == [2, 0]
        for message, cause in [
            (changed(action_mask=np.int32([[256, 0, 1]] * 2)), "values from 0 to 256"),
            (changed(day=np.uint64([2**63, 0])), "values from 0 to"),
            (changed(day=np.float32([3, 6])), "got DT_FLOAT"),
            (changed(day=np.int64([3])), "equally many rows"),
        ]:
            assert cause in stub.Predict.future(message).details()


def test_stopping_answers_the_calls_in_progress_and_takes_no_more():
    threads = set(threading.enumerate())
    server = Server(model(), port=0, workers=1).start()
    gate = Gate(server)
    with stock_stub(server.address) as stub, ThreadPoolExecutor() as pool:
        calls = [stub.Predict.future(request(stacks(1, seed))) for seed in range(5)]
        wait_until(lambda: queued(server) == 5)
        stopped = pool.submit(server.stop)

        def refuses():
            with stock_stub(server.address) as late:
                return late.Predict.future(request(stacks(1), "x")).code() == StatusCode.UNAVAILABLE

        wait_until(refuses)
        assert not stopped.done()
        gate.open.set()
        for seed, call in enumerate(calls):
            np.testing.assert_array_equal(q_values(call.result()), right_q_values(stacks(1, seed)))
        stopped.result()
    assert not [t for t in set(threading.enumerate()) - threads if t.name.startswith("dqn")]


def test_the_command_serves_on_loopback_and_drains_on_sigterm(spawn):
    process = spawn("serve", model(), "--port", 0, "--rest-port", 0, "--json")
    ready = json.loads(process.stdout.readline())
    assert ready["models"] == {"pong": 1}
    listening = [c for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
    assert [c.laddr.ip.removeprefix("::ffff:") for c in listening] == ["127.0.0.1"] * 2
    assert rest(ready["rest_address"], "/v1/models/pong")[0] == 200
    with stock_stub(ready["address"]) as stub:
        message = request(tf.make_tensor_proto(1, tf.uint8, [4096, 84, 84, 4]))
        calls = [stub.Predict.future(message) for _ in range(3)]
        # One connection keeps its order, so the three have arrived when this one is answered.
        stub.Predict(request(stacks(1)))
        process.send_signal(signal.SIGTERM)
        assert [q_values(call.result()).shape for call in calls] == [(4096, 6)] * 3
    assert process.communicate(timeout=60) == ("", "Serving pong, version 1.\n")
    assert process.returncode == 0


def test_a_second_server_on_a_port_says_that_it_is_taken(server, dqn):
    port = server.address.rpartition(":")[2]
    for host in ("127.0.0.1", "localhost"):
        error = dqn("serve", model(), "--host", host, "--port", port, status=1)["error"]
        assert f"Port {port} on {host} is taken" in error
    error = dqn("serve", model(), "--port", 0, "--rest-port", port, status=1)["error"]
    assert "give another --rest-port" in error
    assert answers_as(server, seed=0)


def test_a_server_that_fails_to_start_frees_its_port(tmp_path, dqn):
    damaged = copy_of(model(), tmp_path)
    (damaged / "saved_model.pb").write_bytes(b"torn")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    assert "is damaged" in dqn("serve", damaged, "--port", port, status=2)["error"]
    with Server(model(), port=port, name="other") as server:
        assert answers_as(server, seed=0, name="other")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--port", 70000], "0..65535"),
        (["--name", "../x"], "not allowed"),
        (["--workers", 0], "workers"),
        (["--tls-key", "key.pem"], "go together"),
        (["--rest-port", -1], "--rest-port must be"),
        (["--tls-client-ca", "ca.pem"], "need TLS"),
    ],
)
def test_bad_options_are_refused(dqn, arguments, message):
    assert message in dqn("serve", model(), "--port", 0, *arguments, status=2)["error"]


def test_requests_past_the_limits_are_refused_before_any_array_is_made(server, monkeypatch):
    with stock_stub(server.address) as stub:
        for rows in (0, -1, calls.MAX_ROWS + 1, 2**50):
            message = request(tf.make_tensor_proto(1, tf.uint8, [1, 84, 84, 4]))
            message.inputs["observation"].tensor_shape.dim[0].size = rows
            call = stub.Predict.future(message)
            assert call.code() == StatusCode.INVALID_ARGUMENT
            assert "1 to 4,096 rows" in call.details()
        # gRPC's default would stop at 148 stacks.
        assert len(q_values(stub.Predict(request(stacks(200))))) == 200
    monkeypatch.setattr("serving.server.grpc_transport.MAX_REQUEST_BYTES", 2**20)
    with Server(model(), port=0) as small, stock_stub(small.address) as stub:
        assert stub.Predict.future(request(stacks(40))).code() == StatusCode.RESOURCE_EXHAUSTED
        assert answers_as(small, seed=0)


def test_a_message_that_would_grow_as_it_is_parsed_is_refused_unparsed(server):
    def sized(number, content):
        return BytesValue(value=content).SerializeToString().replace(b"\n", number, 1)

    def with_tensor(tensor):
        return sized(b"\x12", sized(b"\x12", tensor))

    grows = [
        b"\x12\x00" * 2**20,  # a million inputs
        with_tensor(sized(b"\x12", b"\x12\x00" * 2**20)),  # a million dimensions
        with_tensor(sized(b"\x52", bytes(33 * 2**20))),  # int64_val
    ]
    with grpc.insecure_channel(server.address) as channel:
        predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
        status = channel.unary_unary("/tensorflow.serving.ModelService/GetModelStatus")
        for call in [*map(predict.future, grows), status.future(with_tensor(bytes(2**20)))]:
            assert call.code() == StatusCode.RESOURCE_EXHAUSTED
        listed = tf.make_tensor_proto(0, tf.uint8, [10, 84, 84, 4])
        listed.int_val[:] = stacks(10).ravel().tolist()
        whole = request(listed).SerializeToString()
        assert predict.future(whole).code() == StatusCode.OK
        assert predict.future(whole[:-9]).code() == StatusCode.INTERNAL


def test_grpcurl_finds_its_way_by_reflection(server):
    def grpcurl(*arguments, body=None):
        flags = ["-d", json.dumps(body)] if body else []
        command = [tool("grpcurl"), "-plaintext", *flags, server.address, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return done.stdout + done.stderr

    service, spec = "tensorflow.serving.PredictionService", {"model_spec": {"name": "pong"}}
    assert {service, "tensorflow.serving.ModelService"} < set(grpcurl("list").split())
    assert "PredictRequest" in grpcurl("describe", f"{service}.Predict")
    assert "Symbol not found" in grpcurl("describe", "no.Such")
    shape = {"dim": [{"size": size} for size in (1, 84, 84, 4)]}
    sevens = {"observation": {"dtype": "DT_UINT8", "tensorShape": shape, "int_val": [7]}}
    answer = json.loads(grpcurl(f"{service}/Predict", body=spec | {"inputs": sevens}))
    right = right_q_values(np.full((1, 84, 84, 4), 7, np.uint8))
    np.testing.assert_allclose(answer["outputs"]["q_values"]["float_val"], right[0], 1e-6)
    asked = spec | {"metadata_field": ["signature_def"]}
    assert "DT_UINT8" in grpcurl(f"{service}/GetModelMetadata", body=asked)
    assert "SERVING" in grpcurl("grpc.health.v1.Health/Check")


def test_an_idle_reflection_stream_does_not_hold_up_a_stop():
    server, done = Server(model(), port=0, grace_seconds=600).start(), threading.Event()

    def requests():
        yield reflection_pb2.ServerReflectionRequest(list_services="")
        done.wait()

    with grpc.insecure_channel(server.address) as channel:
        replies = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(requests())
        try:
            assert next(replies).list_services_response.service
            server.stop()
            assert replies.code() in (StatusCode.CANCELLED, StatusCode.UNAVAILABLE)
        finally:
            done.set()


def test_only_callers_with_a_signed_certificate_are_let_in(tmp_path):
    tool("openssl")
    authority, stranger = certificate(tmp_path, "ca"), certificate(tmp_path, "stranger")
    ours, caller = (certificate(tmp_path, name, authority) for name in ("server", "caller"))

    def over_grpc(files):
        pems = [file.read_bytes() for file in (authority[0], *files[::-1])]
        with grpc.secure_channel(server.address, grpc.ssl_channel_credentials(*pems)) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            return check.future(health_pb2.HealthCheckRequest(), 60).code()

    def over_rest(files):
        context = ssl.create_default_context(cafile=authority[0])
        if files:
            context.load_cert_chain(*files)
        return rest(server.rest_address, "/v1/models/pong", tls=context)[0]

    with Server(model(), port=0, rest_port=0, tls=ours, client_ca=authority[0]) as server:
        for files in ((), stranger):
            assert over_grpc(files) == StatusCode.UNAVAILABLE
            with pytest.raises(OSError):
                over_rest(files)
        with pytest.raises(OSError):
            metrics(server)
        assert (over_grpc(caller), over_rest(caller)) == (StatusCode.OK, 200)
    with pytest.raises(DqnError, match="do not match"):
        Server(model(), tls=(ours[0], stranger[1]))
    with pytest.raises(DqnError, match="holds no certificate"):
        Server(model(), tls=ours, client_ca=authority[1])


def test_errors_say_what_is_wanted(server):
    out_of_range = tf.make_tensor_proto(1, tf.uint8, [1, 84, 84, 4])
    out_of_range.int_val[0] = 256
    partial = tf.make_tensor_proto([1, 2], tf.uint8, [1, 84, 84, 4])
    with stock_stub(server.address) as stub:
        for message, wanted in [
            (request(stacks(1) / 255), "takes uint8 [N, 84, 84, 4], and got DT_DOUBLE"),
            (request(stacks(1)[0, :, :, 0]), "four grey frames"),
            (request(out_of_range), "outside that range"),
            (request(partial), "cannot hold 2 values"),
            (request(stacks(1), "é" * 50_000), "There is no model"),
            (request(stacks(1), "pnog"), "Served: pong"),
        ]:
            assert wanted in stub.Predict.future(message).details()


def test_other_bytes_and_other_methods_get_a_status(server):
    with grpc.insecure_channel(server.address) as channel:
        predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
        assert predict.future(b"\xff\xff").code() == StatusCode.INTERNAL
        reload = channel.unary_unary("/tensorflow.serving.ModelService/HandleReloadConfigRequest")
        assert reload.future(b"").code() == StatusCode.UNIMPLEMENTED
    assert answers_as(server, seed=0)


def test_twenty_version_changes_under_grpc_and_rest_load_lose_no_request(registry):
    done, seeds = threading.Event(), {1: 0}

    def call(address, caller):
        batch, versions = stacks(1 + caller, caller), set()
        right, message = [right_q_values(batch, seed) for seed in range(3)], request(batch)
        with stock_stub(address) as stub:  # which retries nothing
            while not done.wait(0.002):
                response = stub.Predict(message, timeout=60)
                versions.add(version := response.model_spec.version.value)
                np.testing.assert_array_equal(q_values(response), right[seeds[version]])
        return versions

    def post(address):
        body, answered = json.dumps({"inputs": stacks(1).tolist()}), 0
        right = [right_q_values(stacks(1), seed).tolist() for seed in range(3)]
        while not done.wait(0.005):
            status, answer = rest(address, "/v1/models/pong:predict", body)
            assert status == 200
            assert answer["outputs"]["q_values"] in right
            answered += 1
        return answered

    def await_version(version):
        wait_until(lambda: server.versions == {"pong": version})
        assert answers_as(server, seeds[version])

    with following(registry) as server, ThreadPoolExecutor() as pool:
        callers = [pool.submit(call, server.address, caller) for caller in range(2)]
        posters = [pool.submit(post, server.rest_address) for _ in range(2)]
        try:
            for version in range(2, 12):
                seeds[version] = 1 + version % 2
                await_version(add_version(registry, model("pong", seeds[version]), "pong").version)
                await_version(registry.rollback("pong").version)
                registry.release("pong")
        finally:
            done.set()
        assert len(set().union(*(caller.result() for caller in callers))) > 5
        posted, scraped = sum(poster.result() for poster in posters), metrics(server)
        assert scraped("dqn_requests_total", entrypoint="REST", status="OK") == posted > 20


def test_a_version_is_warm_before_it_answers_and_freed_after(registry, monkeypatch):
    seen, run = [], Policy.run
    with following(registry) as server:
        old = weakref.ref(server._catalog.loaded["pong"].policy)
        assert answers_as(server, seed=0)

        def watched(policy, batch):
            seen.append((len(batch), server.versions["pong"]))
            return run(policy, batch)

        monkeypatch.setattr(Policy, "run", watched)
        add_version(registry, model("pong", 1), "pong")
        wait_until(lambda: server.versions == {"pong": 2})
        assert {(rows, 1) for rows in WARMUP_BATCHES} == set(seen)
        wait_until(lambda: old() is None)


def test_a_damaged_or_missing_version_holds_up_nothing_and_is_loaded_once_mended(
    registry, tmp_path
):
    def pin(**pins):
        model_config.write(registry.config_file, str(registry.dir), pins)

    with following(registry) as server, Client("pong", server.address) as client:
        weights = next(copy_of(model("pong", 1), tmp_path).glob("variables/*.data*"))
        whole = weights.read_bytes()
        weights.write_bytes(bytes([whole[0] ^ 1]) + whole[1:])
        (tmp_path / "copy").rename(registry.path("pong", 2))
        shutil.copytree(model("pong", 2), registry.path("second", 1))
        pin(absent=1, pong=2, second=1)
        wait_until(lambda: "second" in server.versions and "damaged" in client.status()[2])
        assert server.versions == {"pong": 1, "second": 1}
        assert client.status()[1] == "AVAILABLE"
        assert "checksum" in client.status()[2]
        assert metrics(server)("dqn_failed_version", model_name="pong") == 2
        assert answers_as(server, seed=0)
        assert answers_as(server, seed=2, name="second")

        with grpc.insecure_channel(server.address) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            for service, status in {
                "": "SERVING",
                "pong": "SERVING",
                "absent": "NOT_SERVING",
            }.items():
                answer = check(health_pb2.HealthCheckRequest(service=service))
                assert answer == health_pb2.HealthCheckResponse(status=status)
            unknown = check.future(health_pb2.HealthCheckRequest(service="other"))
            assert unknown.code() == StatusCode.NOT_FOUND

        (registry.path("pong", 2) / "variables" / weights.name).write_bytes(whole)
        pin(second=None)
        wait_until(lambda: server.versions == {"pong": 2} and client.status()[2] == "AVAILABLE")
        assert client.status() == {2: "AVAILABLE", 1: "END"}
        wait_until(lambda: not metrics(server)("dqn_failed_version", model_name="pong"))


def test_a_damaged_or_deleted_config_changes_nothing_and_a_new_home_is_noticed(
    registry, monkeypatch
):
    warnings = []
    monkeypatch.setattr("serving.server.log.warning", lambda *parts: warnings.append(str(parts)))
    with following(registry) as server:
        registry.config_file.write_text("model_config_list {")
        wait_until(lambda: any("is damaged" in warning for warning in warnings))
        shutil.rmtree(registry.dir)
        wait_until(lambda: any("There is no" in warning for warning in warnings))
        assert answers_as(server, seed=0)
        assert add_version(registry, model("pong", 1), "pong").version == 1
        wait_until(lambda: answers_as(server, seed=1))


def test_it_starts_on_an_empty_home_and_restarts_on_the_live_version_of_a_moved_one(tmp_path):
    registry = Registry(tmp_path / "home")
    with following(registry) as server:
        assert server.versions == {}
        add_version(registry, model("pong", 0), "pong")
        wait_until(lambda: server.versions)
    add_version(registry, model("pong", 1), "pong")
    moved = Registry((tmp_path / "home").rename(tmp_path / "là-bas é"))
    with following(moved) as server:
        assert answers_as(server, seed=1)
    moved.rollback("pong")
    with following(moved) as server:
        assert answers_as(server, seed=0)
    shutil.rmtree(moved.path("pong", 1))
    with pytest.raises(DqnError, match="could be loaded"):
        following(moved).start()
