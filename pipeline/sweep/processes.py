"""The warm `worker` processes of this machine, which a thread or a Dask task hands runs to.

They are plain subprocesses. In the standard library's pool one death fails every task, a script
needs a main guard, and a Dask worker, being a daemon, may not start one at all.
"""

import json
import os
import selectors
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from dqn_core.errors import BadInput
from pipeline.evaluation.launcher import ONE_CORE
from pipeline.sweep.runs import Assignment, WorkerReply

SECONDS_TO_SAVE = 100
RUNS_A_PROCESS = 25  # TensorFlow never gives back all that a run's graphs took


class WorkerProcess:
    def __init__(self, lease: str) -> None:
        self.lease, self.busy, self.runs = lease, True, 0
        # -P keeps a `pipeline.py` in the user's folder from standing in for this package.
        python_path = os.pathsep.join([str(Path(__file__).parents[2]), *map(str, sys.path)])
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pipeline.sweep.worker", lease],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("DQN_TRACEBACK") else subprocess.DEVNULL,
            env={**os.environ, **ONE_CORE, "DQN_CORES": "1", "PYTHONPATH": python_path},
            process_group=0,  # so that Ctrl-C reaches it only through the lease, in good order
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, assignment: Assignment) -> WorkerReply:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        self.runs += 1
        with suppress(BrokenPipeError):
            # Not pydantic's JSON, which refuses the surrogates in a path that is not UTF-8.
            requests.write(json.dumps(assignment.model_dump()).encode() + b"\n")
            requests.flush()
        with selectors.DefaultSelector() as selector:
            selector.register(replies, selectors.EVENT_READ)
            # A simulator's own child may keep the pipe open after the worker has died.
            while not (ready := selector.select(1)) and self.alive:
                pass
        if ready and (line := replies.readline()):
            return WorkerReply.model_validate(json.loads(line))
        status = self._process.wait()
        cause = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        return WorkerReply(error=f"Its process ended with status {status}{cause}.")

    def end(self) -> None:
        """The end of its input tells it to save and go. What it has started goes with it."""
        assert self._process.stdin
        try:
            with suppress(BrokenPipeError):
                self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(SECONDS_TO_SAVE)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


_workers: list[WorkerProcess] = []
_lock = threading.Lock()


def perform(assignment: Assignment, lease: str) -> WorkerReply:
    """Have an idle worker, or a new one, carry out the assignment."""
    if not Path(lease).exists():
        raise BadInput(
            f"A worker cannot see {Path(lease).parent}. With --cluster, the home must be at the "
            "same path on a file system that the workers share."
        )
    worker = _take(lease)
    reply = worker.ask(assignment)
    # After a failure, nothing that a simulator left in the process may reach the next run.
    if reply.error or worker.runs >= RUNS_A_PROCESS:
        _retire(worker)
    worker.busy = False
    return reply


def dismiss(lease: str) -> None:
    """Wait until this sweep's workers have gone."""
    for worker in [worker for worker in _workers if worker.lease == lease]:
        _retire(worker)


def _retire(worker: WorkerProcess) -> None:
    worker.end()
    with _lock, suppress(ValueError):
        _workers.remove(worker)


def _take(lease: str) -> WorkerProcess:
    with _lock:
        _workers[:] = [worker for worker in _workers if worker.alive]
        worker = next((one for one in _workers if one.lease == lease and not one.busy), None)
        if worker is None:
            _workers.append(worker := WorkerProcess(lease))
        worker.busy = True
        return worker
