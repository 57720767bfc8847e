import socket
from collections import namedtuple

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
