"""The whole path on the small pixel game: train, export, Beam, report, gate and server."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import dqn as api
from trainer.runs.folder import Run


def test_one_command_learns_evaluates_publishes_and_serves(dqn, tmp_path):
    command = ["run", "--env", "catch", "--episodes", 50, "--workers", 1]
    result = dqn(*command, "--steps", "1e4", "--demo")
    run = Run(tmp_path / "home", result["run_id"])
    assert (result["steps"], result["version"]) == (10_000, 1)
    assert result["evaluation"]["mean"] >= 0.9  # random play scores about -0.45
    assert result["played"]["score"] == 1
    assert len((run.dir / "evaluation" / "episodes.jsonl").read_text().splitlines()) == 50
    assert "<html" in Path(result["report"]).read_text()
    assert run.state().outcome == "succeeded"

    # A retry finds every stage finished.
    written = (run.dir / "report.html").stat().st_mtime_ns
    again = dqn(*command, "--steps", "10_000")
    assert (again["train_seconds"], again["version"]) == (0, 1)
    assert again["evaluation"]["mean"] == result["evaluation"]["mean"]
    assert (run.dir / "report.html").stat().st_mtime_ns == written

    # An extended run's model gets an evaluation and a report of its own.
    old = json.loads((run.dir / "evaluation" / "summary.json").read_text())["manifest"]["id"]
    extended = dqn(*command, "--steps", 10_400, "--no-publish")
    new = json.loads((run.dir / "evaluation" / "summary.json").read_text())["manifest"]["id"]
    assert (extended["run_id"], extended["version"]) == (run.id, None)
    assert old != new == api.Policy(run.model).manifest.id
    assert new in (run.dir / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--", "--runer=DaskRunner"], "runer"),
        (["--name", "a/b"], "model name"),
        (["--episodes", "1e9"], "episodes"),
        (["--workers", "0"], "workers"),
        (["--demo", "--no-publish"], "--no-publish"),
    ],
)
def test_what_a_later_stage_would_refuse_is_refused_before_training(
    dqn, tmp_path, arguments, named
):
    assert named in dqn("run", "--env", "catch", *arguments, status=2)["error"]
    assert not (tmp_path / "home").exists()


def test_a_home_that_cannot_be_written_is_one_line(dqn, tmp_path):
    (tmp_path / "file").touch()
    error = dqn("run", "--env", "catch", "--home", tmp_path / "file/home", status=1)["error"]
    assert error.startswith("Not a directory: ")


GAME = '''
import gymnasium
import numpy as np

class Larger(gymnasium.Env):
    """Which of two readings is larger? The actions are numbered from 5."""

    observation_space = gymnasium.spaces.Box(1000, 1001, (2,), np.float64)
    action_space = gymnasium.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.readings = 1000 + self.np_random.random(2)
        return self.readings, {}

    def step(self, action):
        return self.readings, 10.0 * (action - 5 == self.readings.argmax()), True, False, {}

gymnasium.register("Larger-v0", Larger)
'''


def test_a_users_own_game_with_vectors_takes_the_same_path(tmp_path, monkeypatch):
    (tmp_path / "my_games.py").write_text(GAME)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_games", raising=False)
    finished = api.run(
        home=tmp_path,
        env="my_games:Larger-v0",
        steps=3000,
        overrides={"network.atoms": 11, "network.value_min": 0},
        publish_model=False,
        workers=1,
    )
    assert finished.evaluation.mean >= 9
    with (
        api.Server(finished.model_dir, port=0) as server,
        api.Client(None, server.address) as client,
    ):
        answer = client.predict(np.float32([[1000.9, 1000.1], [1000.2, 1000.8]]))
    assert answer.actions.tolist() == [0, 1]
    assert answer.q_values.max(axis=1) == pytest.approx(10, abs=1)
