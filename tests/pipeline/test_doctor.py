import socket
from collections import namedtuple
from types import SimpleNamespace

import pytest

from pipeline import doctor
from serving.server import Server
from tests.models import catch_model
from trainer.runs import capacity


def test_a_sound_machine_passes(dqn, tmp_path):
    with Server(catch_model(tmp_path / "model"), name="catch", port=0) as server:
        result = dqn("doctor", "--server", server.address)
    assert result["ok"]
    assert result["findings"][-1]["detail"].endswith("serves catch.")


def test_each_problem_comes_with_its_fix(dqn, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor.metadata, "requires", lambda name: ["numpy<1"])
    monkeypatch.setattr(capacity, "memory_bytes", lambda: 10**9)
    monkeypatch.setattr(doctor.shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**6))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = dqn("doctor", "--server", f"127.0.0.1:{closed.getsockname()[1]}", status=1)
    problems = {found["check"]: found for found in result["findings"] if not found["ok"]}
    assert problems.keys() == {"versions", "memory", "disk", "server"}
    assert "numpy<1" in problems["versions"]["detail"]
    assert all(problem["fix"] for problem in problems.values())


@pytest.mark.parametrize(
    ("status", "ok", "detail"),
    [(0, False, "2 GPUs, and TensorFlow can use none"), (803, False, "803"), (100, True, "CPU")],
)
def test_a_gpu_that_tensorflow_cannot_use_is_a_problem(dqn, monkeypatch, status, ok, detail):
    from dqn_core.backend import tf

    def count_two(count):
        count.contents.value = 2
        return 0

    driver = SimpleNamespace(cuInit=lambda flags: status, cuDeviceGetCount=count_two)
    library = doctor.ctypes.CDLL
    monkeypatch.setattr(
        doctor.ctypes,
        "CDLL",
        lambda name, **options: driver if name == doctor.CUDA_DRIVER else library(name, **options),
    )
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: [])
    monkeypatch.setattr(doctor, "_server", lambda *arguments: "Not asked.")
    findings = dqn("doctor", status=0 if ok else 1)["findings"]
    [gpu] = [found for found in findings if found["check"] == "gpu"]
    assert gpu["ok"] == ok
    assert detail in gpu["detail"]
