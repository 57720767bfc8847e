"""The manifests' own command lines, at a small size, against the embedded server."""

import shutil

import pytest

from pipeline.evaluation import check_beam_args
from serving import model_config
from serving.registry import Registry
from serving.server import Server
from tests.homes import past_run, publish_scored
from tests.k8s.pods import main_container, run_container, template
from trainer.runs.folder import Run
from trainer.settings import config


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def first_container(objects):
    return template(objects["Deployment/dqn-serving"])["spec"]["initContainers"][0]


def prepare(objects, volume):
    done = run_container(first_container(objects), volume)
    assert done.returncode == 0, done.stderr
    return volume / "models/models.config"


def test_serving_comes_up_on_an_empty_volume_and_leaves_a_used_one_alone(build, volume):
    config_file = prepare(build("production"), volume)
    assert model_config.read(config_file) == {}
    assert list(config_file.parent.iterdir()) == [config_file]
    publish_scored(Registry(volume), 1)
    assert model_config.read(prepare(build("production"), volume)) == {"game": 1}


def test_a_serving_pod_that_cannot_start_says_why(build, volume):
    container = first_container(build("production"))
    publish_scored(Registry(volume), 1)
    [version] = (volume / "models").glob("*/1")
    shutil.rmtree(version.parent)
    done = run_container(container, volume)
    assert done.returncode == 1
    assert f"pins {version}, which is missing" in done.stderr

    (volume / "file").touch()  # not even root can make a folder in it
    done = run_container(container, volume / "file")
    assert done.returncode == 1
    assert "ignore fsGroup" in done.stderr


def test_a_night_prunes_goes_live_and_is_not_retried_after_a_refusal(build, volume, dqn):
    objects = build("small")
    nightly = objects["CronJob/dqn-nightly"]
    container = main_container(nightly)
    settings = objects[f"ConfigMap/{container['envFrom'][0]['configMapRef']['name']}"]["data"]
    settings = settings | {"JOB_NAME": "dqn-nightly-29000000"}
    # Steps of 0: these runs never reached a checkpoint, so no night continues them.
    stale = [past_run(volume, f"stale-{n}", 40 + n, steps=0) for n in range(4)]

    with Server(prepare(objects, volume), port=0, poll_seconds=0.05) as server:
        done = run_container(container, volume, **settings)
        assert done.returncode == 0, done.stderr
        assert dqn("play", "--model", "catch-v0", "--server", server.address)["version"] == 1
        alert = main_container(objects["CronJob/dqn-alert"])
        command = [part.replace("dqn-serving:8500", server.address) for part in alert["command"]]
        done = run_container(alert | {"command": command}, volume)
        assert done.returncode == 0, done.stdout
    assert [run.exists() for run in stale] == [True, True, True, False]

    # A second pod of the same Job takes up the same run. This time the name is held.
    dqn("rollback", "catch-v0", "--offline")
    done = run_container(container, volume, **settings)
    assert "trained already" in done.stderr
    rules = nightly["spec"]["jobTemplate"]["spec"]["podFailurePolicy"]["rules"]
    [final] = [rule["onExitCodes"]["values"] for rule in rules if rule["action"] == "FailJob"]
    assert done.returncode == 3
    assert final == [2, 3]
    assert Run(volume, settings["JOB_NAME"]).state().steps == int(settings["STEPS"])


def test_the_sweep_gives_each_index_its_game_and_seed_and_publishes_nothing(build, volume):
    job = build("sweep")["Job/dqn-sweep"]
    container = main_container(job)
    *shell, script = container["command"]
    echoing = container | {"command": [*shell, script.replace("exec dqn", "echo")]}
    chosen = set()
    for index in range(job["spec"]["completions"]):
        words = run_container(echoing, volume, JOB_COMPLETION_INDEX=str(index)).stdout.split()
        chosen.add((words[words.index("--env") + 1], words[words.index("--seed") + 1]))
    assert chosen == {(game, seed) for game in ("pong", "breakout", "boxing") for seed in "012"}

    small = {"GAMES": "pong catch", "STEPS": "1100", "EPISODES": "4"}
    done = run_container(container, volume, JOB_COMPLETION_INDEX="5", **small)
    assert done.returncode == 0, done.stderr
    [run] = Run.all(volume / "sweep")
    assert config.load(run.config).seed == 2
    assert run.report.exists()
    assert run.checkpoints.exists()
    assert not run.replay.exists()
    assert not list(volume.rglob("models.config"))


def test_the_check_job_passes_on_a_fresh_deployment_and_leaves_no_pin(build, volume, dqn):
    container = main_container(build("check")["Job/dqn-check"])
    with Server(prepare(build("production"), volume), port=0, poll_seconds=0.05) as server:
        done = run_container(container, volume, SERVER=server.address, STEPS="1100")
        assert done.returncode == 0, done.stderr
    assert model_config.read(volume / "models/models.config") == {}
    [check] = dqn("status")["models"]
    assert not check["held"]
    # Its run does not count as a night that succeeded.
    assert Run.all(volume) == []


def test_the_dask_overlay_passes_flags_that_the_run_accepts(build, dqn):
    objects = build("dask")
    arguments = main_container(objects["CronJob/dqn-nightly"])["args"]
    cut = arguments.index("--")
    assert not check_beam_args(arguments[cut + 1 :]).local
    [port] = objects["Service/dqn-dask"]["spec"]["ports"]
    assert f"--dask_client_address=tcp://dqn-dask:{port['port']}" in arguments
    replicas = objects["Deployment/dqn-dask-worker"]["spec"]["replicas"]
    assert arguments[cut - 1] == f"--workers={replicas}"
    # The options are parsed before the game is looked up.
    assert "Unknown game" in dqn("run", arguments[cut - 1], "--env", "pnog", status=2)["error"]
