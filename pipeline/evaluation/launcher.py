"""Have a job run by the `supervisor`, a process apart, and wait for it.

The caller's own TensorFlow set-up then cannot change a score, its script needs no main guard, and
the libraries are loaded once for all workers. An idle supervisor is kept for the next job.

No process pool gives all of that. Those of multiprocessing and concurrent.futures import the
caller's script again, or fork its TensorFlow, and the latter's workers outlive a killed caller.
Those of loky and joblib load TensorFlow once for each worker, and keep a simulator's old code from
one job to the next. Dask's opens ports. None asks a running task to save its work and stop.
"""

import atexit
import io
import json
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from dqn_core.errors import BadInput, DqnError
from dqn_core.progress import log
from dqn_core.records import Record
from pipeline.evaluation.flags import Runner
from pipeline.evaluation.plan import Share

SECONDS_TO_STOP = 3
# A worker is one core. A GPU would also round differently, and change the episodes.
ONE_CORE = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"),
    "CUDA_VISIBLE_DEVICES": "-1",
}
# These choose other kernels, so a worker never inherits them.
_KERNEL_SETTINGS = ("TF_", "XLA_", "ONEDNN_", "DNNL_")


class JobRequest(Record):
    shares: list[Share]
    runner: Runner
    submitted: bool
    """Whether a cluster's Beam worker asks, and so the share is only to be played."""
    # The caller's surroundings, which may have changed since the supervisor started.
    environment: dict[str, str]
    directory: str
    python_path: list[str]


class JobReply(Record):
    """Any number with a notice, and then one without."""

    notice: str = ""
    error: str = ""
    bad_input: bool = False


def as_line(message: Record) -> bytes:
    """Not pydantic's JSON, which refuses the surrogates in a name that is not UTF-8."""
    return json.dumps(message.model_dump()).encode() + b"\n"


def launch(
    shares: Sequence[Share],
    runner: Runner,
    meanwhile: Callable[[], None],
    submitted_from: Path | None = None,
) -> None:
    """Run the job, and call `meanwhile` every so often. However this ends, no worker is left.

    A cluster's worker passes `submitted_from`, the folder in which to play its share.
    """
    request = JobRequest(
        shares=list(shares),
        runner=runner,
        submitted=submitted_from is not None,
        environment=_environment(),
        directory=str(submitted_from or Path.cwd()),
        python_path=[str(entry) for entry in sys.path],
    )
    supervisor = _take()
    try:
        reply = _ask(supervisor, request, meanwhile)
    except BaseException:
        _dismiss(supervisor)
        raise
    _idle.append(supervisor)
    if reply.error:
        raise (BadInput if reply.bad_input else DqnError)(reply.error)


def _environment() -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if not key.startswith(_KERNEL_SETTINGS)}
    return kept | ONE_CORE


def _ask(
    supervisor: subprocess.Popen, request: JobRequest, meanwhile: Callable[[], None]
) -> JobReply:
    assert supervisor.stdin
    with suppress(BrokenPipeError):
        supervisor.stdin.write(as_line(request))
        supervisor.stdin.flush()
    while (reply := _next_reply(supervisor, meanwhile)).notice:
        log.info("%s", reply.notice)
    return reply


def _next_reply(supervisor: subprocess.Popen, meanwhile: Callable[[], None]) -> JobReply:
    assert supervisor.stdout
    with selectors.DefaultSelector() as selector:
        selector.register(supervisor.stdout, selectors.EVENT_READ)
        pause = 0.0
        while not selector.select(pause):
            started = time.thread_time()
            meanwhile()
            # It gets a hundredth of a core. A first call may cost more than the later ones.
            pause = min(max(0.5, 100 * (time.thread_time() - started)), 30) if pause else 0.5
    # Unbuffered, or a second line could wait where `select` does not see it.
    if not (line := io.FileIO(supervisor.stdout.fileno(), closefd=False).readline()):
        raise DqnError(
            f"The evaluation's supervisor ended with status {supervisor.wait()}. "
            "The same command continues the work, and DQN_TRACEBACK=1 shows its log."
        )
    return JobReply.model_validate(json.loads(line))


_idle: list[subprocess.Popen] = []
os.register_at_fork(after_in_child=_idle.clear)


def is_warm() -> bool:
    """Whether a job would find the libraries loaded."""
    return bool(_idle)


def _take() -> subprocess.Popen:
    with suppress(IndexError):
        while (supervisor := _idle.pop()).poll() is not None:
            _dismiss(supervisor)
        return supervisor
    # -P keeps a `pipeline.py` in the user's folder from standing in for this package.
    python_path = os.pathsep.join([str(Path(__file__).parents[2]), *map(str, sys.path[1:])])
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "pipeline.evaluation.supervisor"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if os.environ.get("DQN_TRACEBACK") else subprocess.DEVNULL,
        env=_environment() | {"PYTHONPATH": python_path},
        process_group=0,  # so that Ctrl-C reaches it only through us, in good order
    )


def _dismiss(supervisor: subprocess.Popen) -> None:
    """The end of its input tells it to stop the workers. It gets a moment for that."""
    assert supervisor.stdin and supervisor.stdout
    try:
        with suppress(BrokenPipeError):
            supervisor.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            supervisor.wait(SECONDS_TO_STOP + 0.5)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(supervisor.pid, signal.SIGKILL)
        supervisor.wait()
        supervisor.stdout.close()


@atexit.register
def _dismiss_idle() -> None:
    while _idle:
        _dismiss(_idle.pop())
