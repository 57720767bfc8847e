"""The manifests' own command lines, at a small size, against the embedded server."""

import json
import os
import shutil

import gymnasium
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from dqn_core.files import remove
from serving import model_config
from serving.client import Client
from serving.registry import Registry
from serving.server import Server
from tests.certificates import certificates
from tests.homes import past_run, publish_scored
from tests.k8s.pods import dqn_arguments, main_container, run_container, template
from tests.models import catch_model
from tests.pipeline.sweep.clusters import loopback_cluster
from trainer.envs.names import CATCH
from trainer.runs.folder import Run
from trainer.settings import config


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def init_container(objects, name="prepare"):
    containers = template(objects["Deployment/dqn-serving"])["spec"]["initContainers"]
    return next(container for container in containers if container["name"] == name)


def settings_of(objects, container):
    return objects[f"ConfigMap/{container['envFrom'][0]['configMapRef']['name']}"]["data"]


def prepare(objects, volume):
    done = run_container(init_container(objects), volume)
    assert done.returncode == 0, done.stderr
    return volume / "models/models.config"


def test_a_new_serving_pod_finds_only_whole_versions_pinned(build, volume):
    assert model_config.read(prepare(build("production"), volume)) == {}
    publish_scored(Registry(volume), 1)
    [name] = model_config.read(prepare(build("production"), volume))
    shutil.rmtree(volume / "models" / name)
    for name, version in model_config.read(prepare(build("production"), volume)).items():
        assert (volume / f"models/{name}/{version}").is_dir()


def test_a_serving_pod_that_cannot_write_to_the_volume_says_why(build, volume):
    (volume / "file").touch()  # not even root can make a folder in it
    done = run_container(init_container(build("production")), volume / "file")
    assert done.returncode == 1
    assert "fsGroup" in done.stderr


def ssl_config():
    """TF Serving's SSLConfig, which its Python package leaves out."""
    file = descriptor_pb2.FileDescriptorProto(name="ssl_config.proto", syntax="proto3")
    message, pool = file.message_type.add(name="SSLConfig"), descriptor_pool.DescriptorPool()
    for number, name in enumerate(["server_key", "server_cert", "custom_ca"], start=1):
        message.field.add(name=name, number=number, type="TYPE_STRING")
    message.field.add(name="client_verify", number=4, type="TYPE_BOOL")
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SSLConfig"))()


def test_with_certificates_the_server_lets_in_the_alert_and_no_stranger(build, volume, dqn):
    objects, made = build("tls"), certificates(volume.parent / "made")
    secret = volume.parent / "tls"
    secret.mkdir()
    (volume.parent / "ssl-config").mkdir()

    def mount(certificate, key):
        for name, file in {"tls.crt": certificate, "tls.key": key, "ca.crt": made.ca}.items():
            # As an editor on Windows saves it.
            (secret / name).write_text(file.read_text().strip(), newline="\r\n")

    mount(*made.server)
    done = run_container(init_container(objects, "ssl-config"), volume)
    assert done.returncode == 0, done.stderr
    text = (volume.parent / "ssl-config/ssl.config").read_text()
    ssl = text_format.Parse(text, ssl_config())
    assert ssl.client_verify
    given = [ssl.server_cert, ssl.server_key, ssl.custom_ca]
    assert given == [file.read_text() for file in (*made.server, made.ca)]

    mount(*made.client)
    alert = main_container(objects["CronJob/dqn-alert"])
    with Server(prepare(objects, volume), port=0, tls=made.server, client_ca=made.ca) as server:
        command = [part.replace("dqn-serving:8500", server.address) for part in alert["command"]]

        def problems(arguments):
            done = run_container(
                alert | {"command": command, "args": [*arguments, "--json"]}, volume
            )
            return [text for text in json.loads(done.stdout)["problems"] if server.address in text]

        assert not problems(alert["args"])
        assert problems(alert["args"][:1])
        ours = ("--ca-file", made.ca, "--tls-cert", made.client[0], "--tls-key", made.client[1])
        assert dqn("doctor", "--server", server.address, *ours)["ok"]


def record(server, folder, episodes):
    env = gymnasium.make(CATCH)
    with Client(None, server) as client, client.record(folder, epsilon=0.5, seed=0) as recorder:
        for seed in range(episodes):
            episode, (observation, _), ended = recorder.episode(), env.reset(seed=seed), False
            while not ended:
                observation, reward, ended, _, _ = env.step(episode.act(observation))
                episode.observe(reward, ended, False)


def test_a_night_trains_on_recent_logs_and_its_retry_reads_the_same(build, volume, dqn):
    objects = build("logs")
    container = main_container(objects["CronJob/dqn-nightly"])
    settings = settings_of(objects, container) | {"JOB_NAME": "dqn-nightly-1", "STEPS": "1100"}
    logs = volume.parent / "logs" / settings["NAME"]
    with Server(catch_model(volume.parent / "model"), port=0) as server:
        for episodes in (1, 12):
            record(server.address, logs, episodes)
    old, recent = sorted(logs.glob("[!.]*"), key=lambda file: file.stat().st_size)
    os.utime(old, (0, 0))

    listing = container | {"args": ["ls", "/data/recorded/$(NAME)"]}

    def read_by(job):
        printed = run_container(listing, volume, **settings | {"JOB_NAME": job}).stdout.split()
        return [word for word in printed if word.endswith(".parquet")]

    assert read_by("dqn-nightly-1") == [recent.name]
    # So few episodes show nothing, and the gate says so.
    night = dqn(*dqn_arguments(container, volume, **settings), status=3)
    assert night["run_id"] == "dqn-nightly-1"
    assert night["publication"]["name"] == settings["NAME"]

    shutil.copy(recent, logs / "later.parquet")
    assert read_by("dqn-nightly-1") == [recent.name]
    assert read_by("dqn-nightly-2") == [recent.name, "later.parquet"]


def test_a_night_prunes_goes_live_and_is_not_retried_after_a_refusal(build, volume, dqn):
    objects = build("small")
    nightly = objects["CronJob/dqn-nightly"]
    container = main_container(nightly)
    settings = settings_of(objects, container) | {"JOB_NAME": "dqn-nightly-29000000"}
    # Steps of 0: these runs never reached a checkpoint, so no night continues them.
    stale = [past_run(volume, f"stale-{n}", 40 + n, steps=0) for n in range(4)]
    for run in stale:  # so that the alert finds them whole
        remove(run.model)
        run.config.write_text(text := config.dump(config.resolve({})))
        run.record(config=text, updated=run.state().updated)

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


def test_the_sweep_job_sweeps_and_publishes_nothing(build, volume, dqn):
    container = main_container(build("sweep")["Job/dqn-sweep"])
    arguments = dqn_arguments(
        container, volume, ENVS="catch", SEEDS="1", STEPS="1100", EPISODES="4"
    )
    swept = dqn(*arguments, "--confirm=0", "--workers=1")
    assert [run["status"] for run in swept["runs"]] == ["finished"] * 2
    assert [path.name for path in volume.iterdir()] == ["sweeps"]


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


def test_a_night_of_the_dask_overlay_trains_and_evaluates_on_the_workers(build, volume, dqn):
    objects = build("dask")
    container = main_container(objects["CronJob/dqn-nightly"])
    replicas = objects["Deployment/dqn-dask-worker"]["spec"]["replicas"]
    assert {f"--actors={replicas}", f"--workers={replicas}"} < set(container["args"])
    [port] = objects["Service/dqn-dask"]["spec"]["ports"]
    service = f"tcp://dqn-dask:{port['port']}"
    assert {f"--cluster={service}", f"--dask_client_address={service}"} < set(container["args"])

    small = {"GAME": "catch", "STEPS": "1100", "EPISODES": "4", "JOB_NAME": "dqn-nightly-1"}
    command, *arguments = dqn_arguments(
        container, volume, **settings_of(objects, container) | small
    )
    with loopback_cluster() as cluster:
        arguments = [part.replace(service, cluster.scheduler_address) for part in arguments]
        assert dqn(command, "--no-publish", *arguments)["evaluation"]["episodes"] == 4
        assert cluster.scheduler.n_tasks > 0
