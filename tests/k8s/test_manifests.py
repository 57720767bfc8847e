import re
import tomllib
from pathlib import Path

import dask.config
import distributed  # noqa: F401  (it adds its defaults to the configuration)
import pytest

from tests.k8s.pods import environment, flags_of, main_container, template

ROOT = Path(__file__).parents[2]
OVERLAYS = sorted(path.name for path in (ROOT / "k8s/overlays").iterdir())
DRY_RUN = ("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-")


@pytest.fixture(scope="module")
def admit(kubectl, build):
    """Offer objects to the API server, in the namespace that the base makes."""
    made = kubectl("apply", "-f", "-", objects=[build("production")["Namespace/dqn"]])
    assert made.returncode == 0, made.stderr
    return lambda objects: kubectl(*DRY_RUN, objects=objects)


def pods(objects):
    """The pod security level is enforced on pods, and only warned of on what makes them."""
    return [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": pod["metadata"]
            | {key: each["metadata"][key] for key in ("name", "namespace")},
            "spec": pod["spec"],
        }
        for each in objects.values()
        if (pod := template(each))
    ]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_api_server_accepts_every_object_and_pod(admit, build, overlay):
    offered = [*build(overlay).values(), *pods(build(overlay))]
    done = admit(offered)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("created") + done.stdout.count("unchanged") == len(offered)


def test_the_api_server_refuses_a_lax_pod_and_a_misspelt_field(admit, build):
    [pod] = pods(build("check"))
    lax = pod | {"spec": pod["spec"] | {"securityContext": {}}}
    assert re.search(r'forbidden: violates PodSecurity "restricted', admit([lax]).stderr)
    misspelt = pod | {"spec": pod["spec"] | {"restartPolcy": "Never"}}
    assert "restartPolcy" in admit([misspelt]).stderr


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_what_the_api_server_does_not_follow_up_exists(build, overlay):
    """Images, volumes, settings and selectors."""
    objects = build("production") | build(overlay)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    lock = (ROOT / "requirements.lock").read_text()
    serving = re.search(r"^tensorflow-serving-api==(\S+)", lock, re.M)[1]
    for pod in pods(objects):
        [container] = pod["spec"]["containers"]
        for each in [container, *pod["spec"].get("initContainers", [])]:
            assert each["image"].endswith((f"/dqn:{version}", f"tensorflow/serving:{serving}"))
        for source in container.get("envFrom", []):
            assert f"ConfigMap/{source['configMapRef']['name']}" in objects
        for volume in pod["spec"]["volumes"]:
            if claim := volume.get("persistentVolumeClaim"):
                assert f"PersistentVolumeClaim/{claim['claimName']}" in objects
            if settings := volume.get("configMap"):
                assert f"ConfigMap/{settings['name']}" in objects
    labels = [pod["metadata"]["labels"].items() for pod in pods(objects)]
    closed = objects["NetworkPolicy/dqn-closed"]["spec"]["podSelector"]["matchLabels"]
    assert all(closed.items() <= each for each in labels)
    for each in objects.values():
        if selector := each.get("spec", {}).get("selector"):
            wanted = selector.get("matchLabels", selector).items()
            assert sum(wanted <= each for each in labels) == 1


def test_serving_pods_drain_and_read_the_models_only(build):
    objects = build("production")
    deployment = objects["Deployment/dqn-serving"]
    container = main_container(deployment)
    flags = flags_of(container)
    age = int(flags["--grpc_channel_arguments"].removeprefix("grpc.max_connection_age_ms=")) / 1000
    _, sleep = container["lifecycle"]["preStop"]["exec"]["command"]
    # The DNS cache, a client's pause between look-ups, and a connection's age with its jitter.
    assert 30 + 30 + 1.1 * age < int(sleep)
    assert int(sleep) < template(deployment)["spec"]["terminationGracePeriodSeconds"]
    assert deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert objects["Service/dqn-serving"]["spec"]["clusterIP"] == "None"
    assert flags["--enable_profiler"] == "false"
    assert int(flags["--model_config_file_poll_wait_seconds"]) > 0
    [models] = [mount for mount in container["volumeMounts"] if mount["name"] == "home"]
    assert models["readOnly"]
    # Where the pipeline's pods see it, so that the paths in it hold.
    assert flags["--model_config_file"] == f"{models['mountPath']}/models.config"
    assert models["mountPath"] == f"/data/{models['subPath']}"


def test_on_tf_serving_no_caller_and_no_version_holds_up_another(build):
    container = main_container(build("production")["Deployment/dqn-serving"])
    assert {"name": "TF_ENABLE_ONEDNN_OPTS", "value": "0"} in container["env"]
    flags = flags_of(container)
    assert flags["--enable_batching"] == "false"
    assert int(flags["--grpc_max_threads"]) >= 256
    assert int(flags["--num_load_threads"]) > 1
    assert int(flags["--max_num_load_retries"]) * int(flags["--load_retry_interval_micros"]) < 1e7
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert container[probe]["grpc"] == {"port": int(flags["--port"])}


def test_with_certificates_no_port_and_no_probe_is_plain(build):
    objects = build("tls")
    container = main_container(objects["Deployment/dqn-serving"])
    flags = flags_of(container)
    assert flags["--rest_api_port"] == "0"
    mounts = {mount["mountPath"] for mount in container["volumeMounts"]}
    assert str(Path(flags["--ssl_config_file"]).parent) in mounts
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert "grpc" not in container[probe]
    [rule] = objects["NetworkPolicy/dqn-serving"]["spec"]["ingress"]
    assert rule["ports"] == [{"port": "grpc"}]


def test_dask_workers_have_what_a_nanny_sets_and_no_task_waits_for_ever(build):
    objects = build("dask")
    nanny = dask.config.get("distributed.nanny.pre-spawn-environ")
    worker = environment(main_container(objects["Deployment/dqn-dask-worker"]))
    assert {name: str(value) for name, value in nanny.items()}.items() <= worker.items()
    scheduler = environment(main_container(objects["Deployment/dqn-dask-scheduler"]))
    settings = dask.config.collect_env(scheduler)
    timeout = dask.config.get("distributed.scheduler.no-workers-timeout", config=settings)
    assert 60 <= dask.utils.parse_timedelta(timeout) <= 3600


def test_the_image_is_given_every_package_and_what_builds_them():
    let_in = re.findall(r"^!(.+)", (ROOT / "k8s/Dockerfile.dockerignore").read_text(), re.M)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    patterns = project["tool"]["setuptools"]["packages"]["find"]["include"]
    needed = {re.match(r"\w+", pattern)[0] for pattern in patterns}
    assert set(let_in) >= needed | {"setup.py", "pyproject.toml", project["project"]["readme"]}
