"""The wheel, in an empty environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).parent.parent
SOURCES = ["dqn", "dqn_core", "pipeline", "trainer", "serving"]
SOURCES += ["pyproject.toml", "setup.py", "README.md"]


def test_the_wheel_runs_from_a_folder_with_spaces_and_accents(tmp_path):
    source, folder = tmp_path / "source", tmp_path / "Zoë's données"
    source.mkdir()
    folder.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    dropped = ("PYTHONPATH", "VIRTUAL_ENV", "DQN_HOME", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in dropped}

    def call(*command, status=0):
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    uv, venv = find_uv_bin(), folder / "my env"
    call(uv, "build", "--wheel", "--python", sys.executable, source)
    [wheel] = source.glob("dist/*.whl")
    call(uv, "venv", "--python", sys.executable, venv)
    call(uv, "pip", "install", "--python", venv, "--constraint", ROOT / "requirements.lock", wheel)

    options = ["--steps=200", "--set=replay.warmup_steps=100", "--set=conditions.max_frames=200"]
    run = venv / "bin/dqn", "run", *options, "--episodes=2", "--no-publish", "--json"
    advice = f"pip install --no-deps tf-agents=={version('tf-agents')}"
    assert call(*run, status=2).stderr.endswith(f"Training needs TF-Agents: {advice}\n")
    assert not (folder / "artifacts/runs").exists()
    assert advice in (ROOT / "README.md").read_text()
    call(uv, *advice.split(), "--python", venv)

    done = call(*run)
    report = Path(json.loads(done.stdout)["report"])
    assert report.is_relative_to(folder / "artifacts")
    assert "14.6" in report.read_text()  # a human's score, from the table that the wheel ships
    assert all(line.startswith(("Training", "Evaluating")) for line in done.stderr.splitlines())


def test_another_python_is_told_what_to_do():
    program = "import runpy, sys; sys.version_info = (3, 15); runpy.run_path('setup.py')"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("dqn needs Python 3.14")
