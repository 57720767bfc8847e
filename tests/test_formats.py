"""What a release stored, every later one opens. The fixtures never change."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import dqn as api
from trainer.runs import upkeep
from trainer.runs.folder import Run
from trainer.runs.plan import plan
from trainer.settings.schema import REVISION

FIXTURE = Path(__file__).parent / "fixtures/format-1"
MODEL_ID = "95036b7e7536d1d4"


@pytest.fixture
def home(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "home")


def test_the_registry_serves_its_model(home):
    [model] = api.status(home).models
    assert (model.name, model.version) == ("catch-v0", 1)
    screen = np.zeros((10, 10, 1), np.uint8)
    screen[4, 1], screen[9, 5:8] = 255, 128
    with (
        api.Server(home / "models/models.config", port=0) as server,
        api.Client("catch-v0", server.address) as client,
    ):
        assert client.predict(screen).q_values[0] == pytest.approx(
            [-0.6, -1.6643, -1.5163], abs=1e-3
        )
    again = api.publish(home / "runs/sample/model", home=home)
    assert (again.version, again.changed, again.refused) == (1, False, False)


def test_the_run_exports_the_same_model_and_goes_on(home):
    run = Run(home, "sample")
    assert run.settings().recipe_hash() == run.state().recipe
    shutil.rmtree(run.model)
    assert api.Policy(api.export("sample", home=home).model_dir).manifest.id == MODEL_ID
    assert api.train(home=home, run_id="sample", steps=6160).steps == 6160
    assert '"updates": 745' in run.metrics.read_text().splitlines()[-1]


def test_a_schedule_goes_on_with_the_preset_that_its_runs_have(home):
    def planned(**options):
        return plan(home=home, env="catch", **options)

    assert planned().settings.revision == REVISION
    sample = {"revision": 1, "replay.warmup_steps": 100, "network.hidden": [4]}
    old = api.train(home=home, env="catch", steps=150, overrides=sample)
    del sample["revision"]
    assert planned(overrides=sample).run.id == old.run_id
    night = planned(overrides=sample, continue_from="latest")
    assert (night.parent.id, night.settings.revision) == (old.run_id, 1)
    assert planned(overrides=sample | {"revision": REVISION}, continue_from="latest").parent is None
    anew = plan(home=home, overrides={"revision": REVISION}, continue_from="latest")
    assert (anew.parent, anew.settings.network) == (None, planned().settings.network)


@pytest.mark.parametrize(
    ("revision", "env", "run_id"),
    [
        (1, "pong", "pong-fast-4fbadb97"),
        (2, "pong", "pong-fast-c133fc19"),
        (2, "CartPole-v1", "cartpole-v1-fast-5aa63a31"),
        (3, "pong", "pong-fast-d1422a67"),
        (3, "CartPole-v1", "cartpole-v1-fast-f90a915d"),
        (4, "pong", "pong-fast-4be39164"),
        (4, "CartPole-v1", "cartpole-v1-fast-32ede7bd"),
    ],
)
def test_an_earlier_revision_has_the_run_ids_of_its_release(tmp_path, revision, env, run_id):
    assert plan(home=tmp_path, env=env, overrides={"revision": revision}).run.id == run_id


def test_a_run_on_a_log_keeps_its_revision_too(tmp_path):
    rows = [f"{episode},{episode % 3},{episode % 2},1,true" for episode in range(40)]
    (tmp_path / "log.csv").write_text(
        "\n".join(["episode,observation,action,reward,terminated", *rows])
    )
    options = {"home": tmp_path, "data": tmp_path / "log.csv", "steps": 16}
    old = api.train(**options, overrides={"revision": 2})
    assert plan(**options).run.id == old.run_id


@pytest.mark.parametrize("file", ["run.json", "config.toml"])
def test_a_run_of_format_1_survives_a_damaged_record(home, file):
    run = Run(home, "sample")
    settings = run.settings()
    (run.dir / file).write_bytes((run.dir / file).read_bytes()[:90])
    assert file in upkeep.damage(run)[0]
    assert plan(home=home, continue_from="latest").parent.id == "sample"
    upkeep.mend(run)
    assert (upkeep.damage(run), run.settings(), run.state().steps) == ([], settings, 6000)


def test_a_home_in_format_2_is_whole_and_goes_on(tmp_path):
    home = shutil.copytree(FIXTURE.with_name("format-2"), tmp_path / "home")
    run, stored = Run(home, "sample"), api.Policy(home / "models/catch-v0/1").manifest.id
    assert upkeep.damage(run) == []
    assert run.settings().recipe_hash() == run.state().recipe
    assert api.status(home).models[0].versions[0].model_id == stored
    assert api.Evaluation.read(run.dir / "evaluation").episodes == 20
    assert api.Policy(api.export("sample", home=home).model_dir).manifest.id == stored
    assert api.train(home=home, run_id="sample", steps=4100).steps == 4100


def test_the_evaluation_is_reported_and_not_played_again(home):
    run = Run(home, "sample")
    page = api.report(run.dir / "evaluation", home / "report.html", videos=False)
    assert page.summary.models[0]["id"] == MODEL_ID
    [evaluation] = api.evaluate(run.model, out=run.dir / "evaluation", episodes=20)
    assert (evaluation.mean, evaluation.steps, evaluation.summary.new_episodes) == (1, 180, 0)


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("runs/sample/run.json", "train --run-id sample"),
        ("runs/sample/config.toml", "train --run-id sample"),
        ("runs/sample/checkpoints/000000006000/checkpoint.json", "export sample"),
        ("runs/sample/model/assets.extra/manifest.json", "evaluate runs/sample/model"),
        ("runs/sample/evaluation/summary.json", "report runs/sample/evaluation --out r.html"),
        ("models/registry.json", "release catch-v0"),
    ],
)
def test_a_newer_format_is_refused_by_name(dqn, home, monkeypatch, file, command):
    monkeypatch.chdir(home)
    before, key, after = (home / file).read_text().partition("format_version")
    (home / file).write_text(before + key + after.replace("1", "9", 1))
    assert "format version 9" in dqn(*command.split(), status=2)["error"]
