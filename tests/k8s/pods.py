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


def run_container(container, volume, **settings):
    """Run a container's command as the kubelet would, with the folder `volume` for /data."""
    env = environment(container) | settings
    command = [
        re.sub(r"\$\((\w+)\)", lambda found: env.get(found[1], found[0]), part).replace(
            "/data", str(volume)
        )
        for part in container["command"] + container.get("args", [])
    ]
    image = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "DQN_HOME": str(volume)}
    env = os.environ | image | {"TMPDIR": str(volume.parent)} | env
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
