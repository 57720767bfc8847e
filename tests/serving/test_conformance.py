"""One suite on the stock stubs, for the embedded server and for the real TF Serving.

The real one is started if `tensorflow_model_server` is on PATH. Or set DQN_TF_SERVING to the
address of one that serves the folder which `python -m tests.serving.test_conformance HOME` makes,
and DQN_TF_SERVING_REST to its REST address. What is expected of it comes from its source.
"""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from dqn_core.backend import tf
from serving.client import Client
from serving.contract import FORBIDDEN
from serving.registry import Registry
from serving.server import Server
from tests.homes import add_version
from tests.servers import masked_model, model, q_values, request, rest, right_q_values, shop, stacks

# isort: split
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata_pb2
from tensorflow_serving.apis import get_model_status_pb2 as status_pb2
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

LIVE = 2  # of pong, with versions 1 and 3 on disk beside it


def make_home(home):
    registry = Registry(home)
    for seed in (1, 0, 2):
        add_version(registry, model("pong", seed), "pong")
    registry.rollback("pong")
    add_version(registry, model("CartPole-v1"), "cartpole")
    add_version(registry, masked_model(), "shop")
    return registry.config_file


@contextmanager
def tf_serving(binary, config_file):
    # Its TCP port would be open on every interface, so it gets a socket file and no port.
    socket_file = config_file.parent.parent / "grpc"
    flags = ["--port=0", f"--grpc_socket_path={socket_file}", "--enable_batching=true"]
    flags.append("--enable_grpc_healthcheck_service=true")
    flags.append(f"--model_config_file={config_file}")
    with subprocess.Popen([binary, *flags]) as process:
        try:
            yield f"unix:{socket_file}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    with Server(make_home(tmp_path_factory.mktemp("home")), port=0, rest_port=0) as server:
        yield server


@pytest.fixture(params=["embedded", "tensorflow_model_server"])
def http(request):
    """Calls `/v1/models/` and then a path."""
    if request.param == "embedded":
        address = request.getfixturevalue("embedded").rest_address
    elif not (address := os.environ.get("DQN_TF_SERVING_REST")):
        pytest.skip("DQN_TF_SERVING_REST is not set")
    return lambda path, body=None: rest(address, f"/v1/models/{path}", body)


@pytest.fixture(scope="module", params=["embedded", "tensorflow_model_server"])
def address(request, tmp_path_factory):
    if request.param == "embedded":
        yield request.getfixturevalue("embedded").address
    elif given := os.environ.get("DQN_TF_SERVING"):
        yield given
    elif binary := shutil.which(request.param):
        with tf_serving(binary, make_home(tmp_path_factory.mktemp("home"))) as started:
            yield started
    else:
        pytest.skip("tensorflow_model_server is not on PATH, and DQN_TF_SERVING is not set")


@pytest.fixture(scope="module")
def channel(address):
    with grpc.insecure_channel(address) as channel:
        grpc.channel_ready_future(channel).result(timeout=120)
        yield channel


@pytest.fixture
def stub(channel):
    return PredictionServiceStub(channel)


def refusal(method, message):
    with pytest.raises(grpc.RpcError) as raised:
        method(message, timeout=60)
    return raised.value


@pytest.mark.parametrize("rows", [1, 2, 100])
def test_frames_and_nothing_else_get_actions_and_q_values(stub, rows):
    batch = stacks(rows)
    response = stub.Predict(request(batch))
    expected = right_q_values(batch)
    assert set(response.outputs) == {"action", "q_values"}
    np.testing.assert_array_equal(q_values(response), expected, strict=True)
    actions = response.outputs["action"]
    np.testing.assert_array_equal(tf.make_ndarray(actions), expected.argmax(1), strict=True)
    # Clients without TensorFlow read these fields.
    assert list(actions.int64_val) == expected.argmax(1).tolist()
    assert list(response.outputs["q_values"].float_val) == expected.ravel().tolist()
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("pong", LIVE, "serving_default")


def test_named_inputs_and_a_mask(stub):
    response = stub.Predict(request(shop(), "shop"))
    assert q_values(response).tolist() == [[2, FORBIDDEN, 6], [4, 0, FORBIDDEN]]
    assert response.outputs["action"].int64_val == [2, 0]


@pytest.mark.parametrize(
    "changes",
    [
        {"day": [3, 7]},
        {"day": [-1, 0]},
        {"stock": [[0, 0], [np.nan, 0]]},
        {"stock": [[0, 0], [3.4e38, 0]]},
        {"action_mask": [[1, 1, 1], [0, 0, 0]]},
        {"action_mask": [[1, 1], [1, 1]]},
    ],
    ids=str,
)
def test_a_row_that_has_no_right_answer_gets_none(stub, changes):
    error = refusal(stub.Predict, request(shop(**changes), "shop"))
    assert error.code() == StatusCode.INVALID_ARGUMENT


def test_values_may_be_listed_or_one_for_all(stub):
    batch = stacks(1)
    listed = tf.make_tensor_proto(batch)
    listed.ClearField("tensor_content")
    listed.int_val.extend(batch.ravel().tolist())
    np.testing.assert_array_equal(q_values(stub.Predict(request(listed))), right_q_values(batch))
    sevens = tf.make_tensor_proto(7, tf.uint8, [2, 84, 84, 4])
    expected = right_q_values(np.full((2, 84, 84, 4), 7, np.uint8))
    np.testing.assert_array_equal(q_values(stub.Predict(request(sevens))), expected)


def test_the_live_version_and_one_output_can_be_asked_for(stub):
    message = request(stacks(1), version={"value": LIVE}, signature_name="serving_default")
    message.output_filter.append("action")
    assert set(stub.Predict(message).outputs) == {"action"}
    for name in ("action", "logits"):
        message.output_filter[:] = ["action", name]
        assert refusal(stub.Predict, message).code() == StatusCode.INVALID_ARGUMENT


def test_each_caller_gets_its_own_rows_from_its_own_model(stub):
    def call(caller):
        if caller % 5 == 0:
            response = stub.Predict(request(np.ones((3, 4), np.float32), "cartpole"))
            return q_values(response).shape == (3, 2)
        batch = stacks(1 + caller % 7, seed=caller)
        return np.array_equal(q_values(stub.Predict(request(batch))), right_q_values(batch))

    with ThreadPoolExecutor(24) as callers:
        assert all(callers.map(call, range(200)))


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"name": "breakout"}, StatusCode.NOT_FOUND),
        ({"version": {"value": 1}}, StatusCode.NOT_FOUND),
        ({"version": {"value": 3}}, StatusCode.NOT_FOUND),
        ({"signature_name": "act"}, StatusCode.FAILED_PRECONDITION),
        ({"version_label": "canary"}, StatusCode.INVALID_ARGUMENT),
        ({"key": "frames"}, StatusCode.INVALID_ARGUMENT),
        ({"name": ""}, StatusCode.INVALID_ARGUMENT),
    ],
)
def test_status_codes(stub, changes, code):
    assert refusal(stub.Predict, request(stacks(1), **changes)).code() == code


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 84, 84, 4), np.float32),
        ((1, 84, 84, 4), np.int32),
        ((1, 85, 85, 4), np.uint8),
        ((1, 84, 84, 8), np.uint8),
        ((1, 84, 84, 1), np.uint8),
        ((1, 4, 84, 84), np.uint8),
        ((84, 84, 4), np.uint8),
        ((84, 84), np.uint8),
    ],
)
def test_other_frames_get_an_error_and_never_an_action(stub, shape, dtype):
    error = refusal(stub.Predict, request(np.ones(shape, dtype)))
    assert error.code() == StatusCode.INVALID_ARGUMENT


def test_a_missing_or_extra_input_and_a_short_tensor_are_refused(stub):
    missing, extra, short = (request(stacks(1)) for _ in range(3))
    missing.inputs.clear()
    extra.inputs["reward"].CopyFrom(tf.make_tensor_proto([0.0]))
    short.inputs["observation"].tensor_content = bytes(84 * 84)
    for message in (missing, extra, short):
        assert refusal(stub.Predict, message).code() == StatusCode.INVALID_ARGUMENT


def test_the_manifest_signature_answers_each_row(stub):
    asked = request(np.array([b"", b""], object), key="request", signature_name="manifest")
    first, second = tf.make_ndarray(stub.Predict(asked).outputs["manifest"])
    assert first == second
    assert json.loads(first)["interface"]["env"] == "pong"


def test_metadata_describes_the_signatures(stub):
    message = metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": "pong"}, metadata_field=["signature_def"]
    )
    response, signatures = stub.GetModelMetadata(message), metadata_pb2.SignatureDefMap()
    assert response.metadata["signature_def"].Unpack(signatures)
    assert (response.model_spec.name, response.model_spec.version.value) == ("pong", LIVE)
    signature = signatures.signature_def["serving_default"]
    described = {
        name: (tf.as_dtype(tensor.dtype).name, [dim.size for dim in tensor.tensor_shape.dim])
        for name, tensor in [*signature.inputs.items(), *signature.outputs.items()]
    }
    assert described == {
        "observation": ("uint8", [-1, 84, 84, 4]),
        "action": ("int64", [-1]),
        "q_values": ("float32", [-1, 6]),
    }
    message.model_spec.name = "breakout"
    assert refusal(stub.GetModelMetadata, message).code() == StatusCode.NOT_FOUND
    message.model_spec.name = "pong"
    for fields in ([], ["weights"]):
        message.metadata_field[:] = fields
        assert refusal(stub.GetModelMetadata, message).code() == StatusCode.INVALID_ARGUMENT


def test_status_shows_the_pinned_version_alone(channel):
    get_status = ModelServiceStub(channel).GetModelStatus
    (only,) = get_status(
        status_pb2.GetModelStatusRequest(model_spec={"name": "pong"})
    ).model_version_status
    assert (only.version, only.state, only.status.error_code) == (LIVE, only.AVAILABLE, 0)
    for spec in ({"name": "breakout"}, {"name": "pong", "version": {"value": 9}}):
        message = status_pb2.GetModelStatusRequest(model_spec=spec)
        assert refusal(get_status, message).code() == StatusCode.NOT_FOUND


@pytest.mark.parametrize("service", ["", "ModelService", "PredictionService"])
def test_health(channel, service):
    check = health_pb2_grpc.HealthStub(channel).Check
    answer = check(health_pb2.HealthCheckRequest(service=service))
    assert answer.status == answer.SERVING


def test_our_client_cannot_tell_the_servers_apart(address, channel):
    batch = stacks(150)
    with Client("pong", address) as client:
        assert client.interface.actions[:2] == ("NOOP", "FIRE")
        assert client.status() == {LIVE: "AVAILABLE"}
        np.testing.assert_array_equal(client.predict(batch).q_values, right_q_values(batch))


@pytest.mark.parametrize(
    "path",
    ["pong:predict", f"pong/versions/{LIVE}:predict", "%70ong:predict"],
)
def test_rest_answers_rows_with_rows_and_columns_with_columns(http, path):
    batch = stacks(2)
    expected = right_q_values(batch)
    for instances in (batch, [{"observation": stack} for stack in batch]):
        status, answer = http(path, {"instances": instances, "signature_name": "serving_default"})
        assert (status, list(answer)) == (200, ["predictions"])
        rows = answer["predictions"]
        assert [row["action"] for row in rows] == expected.argmax(1).tolist()
        np.testing.assert_array_equal(np.float32([row["q_values"] for row in rows]), expected)
    for inputs in (batch, {"observation": batch}):
        status, answer = http(path, {"inputs": inputs, "other keys": "are ignored"})
        assert (status, list(answer)) == (200, ["outputs"])
        assert answer["outputs"]["action"] == expected.argmax(1).tolist()
        np.testing.assert_array_equal(np.float32(answer["outputs"]["q_values"]), expected)


def test_rest_takes_named_inputs_and_whole_numbers_for_floats(http):
    instances = [{"stock": [1, 5.0], "day": 3, "action_mask": [1, 0, 1]}]
    [row] = http("shop:predict", {"instances": instances})[1]["predictions"]
    assert (row["action"], np.float32(row["q_values"]).tolist()) == (2, [2, FORBIDDEN, 6])
    assert http("shop:predict", {"inputs": shop()})[1]["outputs"]["action"] == [2, 0]


def test_rest_gives_a_lone_output_no_name(http):
    for key, answer_key in (("instances", "predictions"), ("inputs", "outputs")):
        _, answer = http("pong:predict", {"signature_name": "manifest", key: ["", ""]})
        assert [json.loads(one)["interface"]["env"] for one in answer[answer_key]] == ["pong"] * 2


POLE = {"instances": [[0, 0, 0, 0]]}


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("breakout:predict", POLE, 404),
        ("cartpole/versions/2:predict", POLE, 404),
        ("cartpole/labels/canary:predict", POLE, 400),
        ("cartpole/versions/one:predict", POLE, 400),
        ("cartpole/versions/99999999999999999999:predict", POLE, 400),
        ("cartpole:act", POLE, 400),
        ("cartpole", POLE, 400),
        ("cartpole:predict", None, 400),
        ("breakout", None, 404),
        ("pong/versions/9", None, 404),
        ("breakout/metadata", None, 404),
        ("cartpole:predict", POLE | {"signature_name": "act"}, 400),
        ("cartpole:predict", POLE | {"signature_name": 1}, 400),
        ("cartpole:predict", POLE | {"inputs": [[0, 0, 0, 0]]}, 400),
        *(
            ("cartpole:predict", body, 400)
            for body in (
                "",
                "{",
                [[0, 0, 0, 0]],
                {},
                {"instances": []},
                {"instances": {"observation": [[0, 0, 0, 0]]}},
                {"instances": [0, 0, 0, 0]},
                {"instances": [[0, 0, 0]]},
                {"instances": [[0, 0, 0], [0, 0, 0, 0, 0]]},
                {"instances": [[0, 0, 0, "0"]]},
                {"instances": [[0, 0, 0, None]]},
                {"instances": [[0, 0, 0, True]]},
                {"instances": [[0, 0, 0, np.nan]]},
                {"instances": [{"frames": [0, 0, 0, 0]}]},
                {"instances": [{"observation": [0, 0, 0, 0]}, [0, 0, 0, 0]]},
                {"inputs": {"frames": [[0, 0, 0, 0]]}},
            )
        ),
        ("shop:predict", POLE, 400),
        ("shop:predict", {"inputs": shop() | {"day": [3.5, 1]}}, 400),
        ("shop:predict", {"inputs": shop(stock=[[0, 0], [3.4e38, 0]])}, 400),
        ("shop:predict", {"instances": [{"day": 1, "stock": [0, 0]}]}, 400),
    ],
    ids=lambda value: str(value)[:50],
)
def test_rest_errors(http, path, body, status):
    got, answer = http(path, body)
    assert (got, list(answer)) == (status, ["error"])


def test_rest_status_and_metadata(http):
    fine = {"error_code": "OK", "error_message": ""}
    state = {"version": str(LIVE), "state": "AVAILABLE", "status": fine}
    for path in ("pong", f"pong/versions/{LIVE}"):
        assert http(path) == (200, {"model_version_status": [state]})
        _, answer = http(f"{path}/metadata")
        assert answer["model_spec"] == {"name": "pong", "signature_name": "", "version": str(LIVE)}
        signatures = answer["metadata"]["signature_def"]["signature_def"]
        observation = signatures["serving_default"]["inputs"]["observation"]
        assert observation["dtype"] == "DT_UINT8"
        assert observation["tensor_shape"] == {
            "dim": [{"size": size, "name": ""} for size in ("-1", "84", "84", "4")],
            "unknown_rank": False,
        }


if __name__ == "__main__":
    print(make_home(Path(sys.argv[1])))
