"""The package in `client/`, in an empty environment."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from uv import find_uv_bin

from serving.server import Server
from tests.servers import model

ROOT = Path(__file__).parents[3]
PROGRAM = """
import asyncio, importlib.util, sys
import numpy as np
from serving.client import AsyncClient, Client
from serving.errors import BadInput
from serving.frames import FrameStacker

assert not any(map(importlib.util.find_spec, ["tensorflow", "cv2", "pipeline", "serving.server"]))
screen = np.random.default_rng(0).integers(256, size=(210, 160), dtype=np.uint8)
stack = FrameStacker().reset(screen)
client = Client(server=sys.argv[1])
assert client.act(stack) == asyncio.run(AsyncClient(server=sys.argv[1]).act(stack))
try:
    with client.record("log", epsilon=0.1) as recorder:
        episode = recorder.episode()
        episode.act(stack)
        episode.observe(1, terminated=True)
except BadInput as error:
    print(error)
"""


def test_the_client_installs_and_works_alone(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def call(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    uv, venv = find_uv_bin(), tmp_path / "venv"
    call(uv, "venv", "--python", sys.executable, venv)
    install = uv, "pip", "install", "--python", venv, "--constraint", ROOT / "requirements.lock"
    call(*install, "--refresh-package", "dqn-client", ROOT / "client")
    with Server(model(), port=0) as server:
        program = venv / "bin/python", "-c", PROGRAM, server.address
        assert "pip install pyarrow" in call(*program)
        call(*install, f"{ROOT / 'client'}[record]")
        assert call(*program) == ""
    assert len(list(tmp_path.glob("log/*.parquet"))) == 1


def test_it_has_the_version_of_the_whole():
    whole, alone = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]["version"]
        for folder in (ROOT, ROOT / "client")
    )
    assert alone == whole
