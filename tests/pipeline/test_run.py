"""The whole path on Catch: train, export, Beam, report, gate and server."""

import json
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import dqn as api
from dqn_core.progress import silent
from pipeline.release import gate
from serving.registry import Registry
from tests.homes import NoProbe
from tests.models import catch_model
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

    # Training it again does not hide the success from an alert, nor the score from the table.
    dqn("train", "--run-id", run.id)
    [shown] = dqn("status", "--check")["runs"]
    assert (shown["score"], shown["score_from"]) == (result["evaluation"]["mean"], "evaluation")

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
        (["--gate-episodes", "1"], "at least 2"),
        (["--against", "nobody"], "nobody"),
        (["--min-score", "0", "--no-publish"], "--no-publish"),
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


ENVIRONMENT = '''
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


def test_a_users_own_environment_with_vectors_takes_the_same_path(tmp_path, monkeypatch):
    (tmp_path / "my_environments.py").write_text(ENVIRONMENT)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_environments", raising=False)
    finished = api.run(
        home=tmp_path,
        env="my_environments:Larger-v0",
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


def test_a_model_that_is_swapped_after_its_evaluation_is_not_published(tmp_path):
    home = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "home")

    def display(title, unit):
        if title == "Gate":
            catch_model(Run(home, "sample").model)
        return nullcontext(silent)

    with pytest.raises(api.DqnError, match="which was evaluated"):
        api.run(home=home, run_id="sample", name="other", display=display)
    assert Registry(home).pins() == {"catch-v0": 1}


def test_a_run_on_a_log_goes_live_only_on_its_estimates_lower_bound(dqn, tmp_path, monkeypatch):
    monkeypatch.setattr(gate, "Probe", NoProbe)
    # One step an episode. The action is random, and pays if it names the larger reading.
    rng = np.random.default_rng(0)
    readings, actions = rng.integers(2, size=3000), rng.integers(2, size=3000)
    rows = [
        f"{episode},{reading},{action},{int(action == reading)},true,0.5\n"
        for episode, (reading, action) in enumerate(zip(readings * 1.0, actions, strict=True))
    ]
    log = tmp_path / "log.csv"
    log.write_text("episode,observation,action,reward,terminated,probability\n" + "".join(rows))
    command = ["run", "--data", log, "--steps", 2000, "--name", "shop"]

    refused = dqn(*command, "--min-score", 2, status=3)
    assert refused["publication"]["reason"].startswith("Refused. Not shown to be at or above")
    result = dqn(*command)
    assert (result["version"], result["evaluation"]) == (1, None)
    assert result["estimate"]["mean"] == pytest.approx(1, abs=0.1)
    found = dqn("status", "--check")
    assert "estimate from logs" in found["history"][-1]["reason"]
    [version], [run] = found["models"][0]["versions"], found["runs"]
    assert (version["estimated"], version["score"], run["score"]) == (True, None, None)
    assert run["estimate"] == result["estimate"]["mean"]

    Path(result["report"]).write_text("torn")
    assert "report.html" in dqn("repair")["mended"][0]
    publish = ["publish", result["model_dir"], "--name", "other"]
    assert "--data" in dqn(*publish, status=2)["error"]
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:30]))
    assert "cannot judge" in dqn(*publish, "--data", log, status=3)["reason"]
    assert dqn(*publish, "--force")["version"] == 1
