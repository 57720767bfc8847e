"""A manifest's pods, and their containers' own command lines run on this machine."""

import os
import re
import subprocess
import sys
from pathlib import Path


def template(workload):
    """The pod of a Deployment, Job or CronJob, or else None."""
    spec = workload.get("spec", {})
    return spec.get("jobTemplate", {"spec": spec})["spec"].get("template")


def main_container(workload):
    [container] = template(workload)["spec"]["containers"]
    return container


def environment(container):
    return {entry["name"]: entry.get("value") for entry in container.get("env", [])}


def flags_of(container):
    return dict(flag.split("=", 1) for flag in container["args"] if "=" in flag)


def command_of(container, volume, **settings):
    """As the kubelet makes it. `volume` is /data, and other mounts lie beside it, by name."""
    env = environment(container) | settings
    mounts = {
        mount["mountPath"]: volume.parent / mount["name"]
        for mount in container["volumeMounts"]
        if mount["name"] not in ("home", "tmp")
    } | {"/data": volume}

    def here(part):
        part = re.sub(r"\$\((\w+)\)", lambda found: env.get(found[1], found[0]), part)
        return re.sub(rf"(?<![\w/])({'|'.join(mounts)})\b", lambda at: str(mounts[at[0]]), part)

    return [*map(here, container["command"] + container.get("args", []))]


def dqn_arguments(container, volume, **settings):
    """Those of the container's last `dqn` command, to run in this process."""
    command = command_of(container, volume, **settings)
    return command[command.index("dqn") + 1 :]


def run_container(container, volume, **settings):
    command, env = command_of(container, volume, **settings), environment(container) | settings
    image = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "DQN_HOME": str(volume)}
    env = os.environ | image | {"TMPDIR": str(volume.parent)} | env
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
