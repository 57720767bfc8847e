"""Can this machine train, evaluate and serve? Each finding says how to fix what is wrong."""

import ctypes
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from dqn_core.errors import DqnError
from dqn_core.files import home_dir
from dqn_core.resources import cores, memory_bytes
from serving.address import DEFAULT_SERVER
from serving.contract import TODAY
from trainer import envs
from trainer.experience.sizes import ring_size, slot_bytes
from trainer.runs.capacity import check_memory
from trainer.runs.folder import Run
from trainer.runs.plan import Plan, describe
from trainer.settings import config

REINSTALL = "Reinstall dqn into a new Python 3.14 environment (in a checkout: make setup)."
USE_GPU = (
    "Install the `gpu` extra, and a driver for CUDA 12. TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's "
    "reason. To train without the GPU, set CUDA_VISIBLE_DEVICES=-1."
)
CUDA_DRIVER = "libcuda.so.1"
CUDA_ERROR_NO_DEVICE = 100
SERVER_SECONDS = 3


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str
    fix: str = ""


def doctor(
    *,
    home: Path | str | None = None,
    server: str | None = None,
    tls: Path | str | bool = False,
    certificate: tuple[Path, Path] | None = None,
) -> list[Finding]:
    """Check the installation and the machine. Only a `server` that is named must be up."""
    folder = home_dir(home)
    checks: list[tuple[str, Callable[[], str], str]] = [
        ("versions", _versions, REINSTALL),
        ("roms", _roms, f"The ROMs ship inside ale-py. Unset ALE_ROMS_DIR, or: {REINSTALL}"),
        ("tensorflow", _tensorflow, REINSTALL),
        ("gpu", _gpu, USE_GPU),
        ("memory", lambda: _memory(folder), "Raise the memory limit, or use that setting."),
        ("disk", lambda: _disk(folder), "Free some space (dqn prune), or choose another --home."),
        (
            "server",
            lambda: _server(server, tls, certificate),
            "Start it (dqn serve), or correct --server.",
        ),
    ]
    findings = []
    for name, check, fix in checks:
        try:
            findings.append(Finding(name, True, check()))
        except Exception as error:  # a broken installation can fail in any way
            findings.append(Finding(name, False, str(error), fix))
    return findings


def _versions() -> str:
    wanted = [Requirement(line) for line in metadata.requires("dqn") or []]
    found = {need: metadata.version(need.name) for need in wanted if not need.marker}
    if wrong := [
        f"{need} (found {have})" for need, have in found.items() if have not in need.specifier
    ]:
        raise DqnError(f"dqn needs {', '.join(wrong)}.")
    return f"dqn {metadata.version('dqn')}, and its {len(found)} dependencies fit."


def _roms() -> str:
    with envs.make_environments(envs.describe("pong"), TODAY, count=1) as emulator:
        emulator.reset()
    return "Pong loads and starts."


def _tensorflow() -> str:
    from trainer.dqn.backend import tf

    return f"{tf.__version__} loads with TF-Agents, on {cores()} cores."


def _gpu() -> str:
    from dqn_core.backend import tf

    if not (present := _gpus_of_the_driver()):
        return "There is none, so training uses the CPU."
    if not (usable := tf.config.list_logical_devices("GPU")):
        raise DqnError(f"The driver has {present} GPUs, and TensorFlow can use none.")
    # cuDNN is first needed, and may first fail, at a convolution.
    with tf.device(usable[0].name):
        tf.nn.conv2d(tf.ones([2, 8, 8, 4]), tf.ones([3, 3, 4, 4]), 1, "VALID").numpy()
    return f"TensorFlow computes on {len(usable)} of {present} GPUs."


def _gpus_of_the_driver() -> int:
    """TensorFlow lists no GPU whose libraries it lacks, so NVIDIA's driver is asked."""
    try:
        driver = ctypes.CDLL(CUDA_DRIVER)
    except OSError:
        return 0
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(count))
    if status not in (0, CUDA_ERROR_NO_DEVICE):
        raise DqnError(f"NVIDIA's driver is installed, and fails with CUDA error {status}.")
    return count.value


def _default_run(home: Path) -> Plan:
    settings = config.resolve({})
    return Plan(Run(home, "default"), settings, describe(settings))


def _memory(home: Path) -> str:
    check_memory(_default_run(home))
    return f"{memory_bytes() / 1e9:.1f} GB, enough for a default run."


def _disk(home: Path) -> str:
    folder = next(path for path in (home, *home.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise DqnError(f"User {os.getuid()} cannot write to {folder}: {error.strerror}.") from None
    run = _default_run(home)
    # Two checkpoints can hold different replays.
    needed = 2 * ring_size(run.settings) * slot_bytes(run.layout)
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise DqnError(
            f"{free / 1e9:.1f} GB are free, and a default run may need {needed / 1e9:.1f}."
        )
    return f"{free / 1e9:.1f} GB free for {home}."


def _server(
    server: str | None, tls: Path | str | bool, certificate: tuple[Path, Path] | None
) -> str:
    import grpc

    from serving.client import Client, ServerError

    address = server or DEFAULT_SERVER
    try:
        with Client(
            None, address, timeout=SERVER_SECONDS, retry_seconds=0, tls=tls, certificate=certificate
        ) as client:
            if models := client.models():
                return f"{address} serves {', '.join(models)}."
        # The stock TF Serving has no way to list its models.
        return f"{address} answers. `dqn status --server` shows what it has loaded."
    except DqnError as error:
        down = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
        if not (isinstance(error, ServerError) and error.code in down):
            return f"{address} answers. `dqn status --server` shows what it has loaded."
        if server:
            raise
        return f"None runs at {address}. `dqn serve` starts one."
