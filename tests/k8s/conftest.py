"""The manifests as kustomize builds them, and a real API server to judge them."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
import yaml

K8S = Path(__file__).parents[2] / "k8s"


def tool(name):
    if not (path := shutil.which(name)):
        give_up = pytest.fail if os.environ.get("DQN_REQUIRE_TOOLS") == "1" else pytest.skip
        give_up(f"{name} is not on PATH; .ci/run shows how to install it from conda-forge")
    return path


@pytest.fixture(scope="session")
def build():
    """An overlay's objects, by "Kind/name"."""
    kubectl = tool("kubectl")

    @cache
    def objects(overlay):
        text = subprocess.check_output([kubectl, "kustomize", K8S / "overlays" / overlay])
        return {f"{o['kind']}/{o['metadata']['name']}": o for o in yaml.safe_load_all(text)}

    return objects


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@pytest.fixture(scope="session")
def kubectl(tmp_path_factory):
    """Run kubectl against an API server of our own, on loopback. No pod ever starts."""
    programs = {name: tool(name) for name in ("etcd", "kube-apiserver", "kubectl", "openssl")}
    folder = tmp_path_factory.mktemp("cluster")
    store, peer, api = free_ports(3)
    token, key = secrets.token_hex(), folder / "accounts.key"
    (folder / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    subprocess.run([programs["openssl"], "genrsa", "-out", key], check=True, capture_output=True)
    commands = [
        [
            programs["etcd"],
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls=http://127.0.0.1:{store}",
            f"--advertise-client-urls=http://127.0.0.1:{store}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
            f"--initial-advertise-peer-urls=http://127.0.0.1:{peer}",
            f"--initial-cluster=default=http://127.0.0.1:{peer}",
        ],
        [
            programs["kube-apiserver"],
            f"--etcd-servers=http://127.0.0.1:{store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={api}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=tests",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            # A controller would make the account that this asks for.
            "--disable-admission-plugins=ServiceAccount",
        ],
    ]

    def run(*arguments, objects=()):
        # Never the user's own kubeconfig, which may name a real cluster.
        command = [programs["kubectl"], f"--kubeconfig={os.devnull}", f"--cache-dir={folder}/cache"]
        command += [f"--server=https://127.0.0.1:{api}", f"--token={token}"]
        command += [f"--certificate-authority={folder}/apiserver.crt", *arguments]
        text = yaml.safe_dump_all(objects)
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)

    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        processes = [subprocess.Popen(each, stdout=log, stderr=log) for each in commands]
        for process in processes:
            stack.callback(process.wait)
            stack.callback(process.kill)
        deadline = time.monotonic() + 180
        while run("get", "--raw=/readyz").returncode:
            alive = all(process.poll() is None for process in processes)
            assert alive and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.5)
        yield run
