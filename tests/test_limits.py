"""Past a limit comes a refusal, before the memory or the time is spent."""

import json
import resource
from pathlib import Path

import grpc
import numpy as np
import pytest

from serving.server import calls
from tests.servers import q_values, request, stacks, stock_stub

EXAMPLE = Path(__file__).parent.parent / "examples/pong"


def capped(gigabytes, cpu_seconds):
    """The kernel ends a process that takes more."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (gigabytes * 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds,) * 2)

    return {"preexec_fn": cap}


@pytest.fixture(autouse=True)
def few_threads(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each reserves memory, on a large machine too


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "--preset=nature2015", "--set=replay.capacity=1e9"], "replay.capacity="),
        (["train", "--set=replay.capacity=1e12"], "replay.capacity"),
        (["train", "--set=learning.batch_size=4097"], "learning.batch_size"),
        (["train", "--set=emulators=1025"], "emulators"),
        (["train", "--steps=1e999999"], "steps"),
        (["run", "--episodes=1000001"], "1,000,000"),
        (["evaluate", EXAMPLE, "--episodes=1e12"], "1,000,000"),
        (["evaluate", *[EXAMPLE] * 11, "--episodes=1e6"], "10,000,000"),
        (["evaluate", EXAMPLE, "--workers=4097"], "4,096"),
    ],
)
def test_a_command_refuses(spawn, tmp_path, arguments, cause):
    process = spawn(*arguments, **capped(gigabytes=1, cpu_seconds=20))
    _, complaint = process.communicate(timeout=120)
    assert process.returncode == 2, complaint
    assert cause in complaint
    assert "Traceback" not in complaint
    assert not (tmp_path / "home").exists()


def test_the_server_refuses_and_goes_on(spawn):
    server = spawn("serve", EXAMPLE, "--port=0", "--json", **capped(gigabytes=4, cpu_seconds=120))
    address = json.loads(server.stdout.readline())["address"]
    # One listed value can stand for a tensor of any size.
    terabytes = request(stacks(1))
    tensor = terabytes.inputs["observation"]
    tensor.tensor_content, tensor.tensor_shape.dim[0].size = b"", 10**8
    tensor.int_val.append(0)
    refused = [
        (terabytes, "INVALID_ARGUMENT"),
        (request(np.zeros((calls.MAX_ROWS + 1, 84, 84, 4), np.uint8)), "INVALID_ARGUMENT"),
        (request(np.zeros(calls.MAX_REQUEST_BYTES, np.uint8)), "RESOURCE_EXHAUSTED"),
    ]
    with stock_stub(address) as stub:
        for too_large, code in refused:
            with pytest.raises(grpc.RpcError) as refusal:
                stub.Predict(too_large, timeout=60)
            assert refusal.value.code().name == code
        assert q_values(stub.Predict(request(stacks(2)), timeout=60)).shape == (2, 6)
