"""Fixtures for every test. A folder's own go in its `conftest.py`."""

import json
import subprocess
import sys

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def dqn(tmp_path, capfd, monkeypatch):
    """Run a command in this process, with `--json` and a home in `tmp_path`. Returns its result.

    The exit status must be `status`. A failure's result has its message under "error".
    """
    import signal

    from pipeline.cli import main

    monkeypatch.setenv("DQN_HOME", str(tmp_path / "home"))

    def run(command, *arguments, status=0):
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        capfd.readouterr()
        try:
            with pytest.raises(SystemExit) as ended:
                main([command, "--json", *map(str, arguments)])
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        printed = capfd.readouterr()
        assert ended.value.code == status, printed.err
        return json.loads(printed.out) if printed.out else {"error": printed.err}

    return run


@pytest.fixture
def spawn(tmp_path, monkeypatch):
    """Start `dqn ...` as a process of its own, with pipes. It is killed when the test ends."""
    monkeypatch.setenv("DQN_HOME", str(tmp_path / "home"))
    processes = []

    def start(*arguments, **options):
        command = [sys.executable, "-m", "pipeline", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, **pipes | options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()
