"""The process that runs jobs: a `JobRequest` on each line of its input, a `JobReply` for each.

It loads the libraries but runs nothing of theirs, which is what makes it safe to fork. A first
child checks the models. Then there is a child for each local worker, with a Beam pipeline of its
own (Beam's multi-process mode would open a port), or one that submits the job to a cluster.
There each Beam worker has a supervisor of its own, whose one child plays its share.
"""

import importlib
import json
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection, wait

from dqn_core.errors import BadInput, DqnError
from pipeline.evaluation import worker
from pipeline.evaluation.launcher import SECONDS_TO_STOP, JobReply, JobRequest, as_line

_FORK = multiprocessing.get_context("fork")
_FIRST_ENVIRONMENT = frozenset(os.environ)


def main() -> None:
    # The replies get a descriptor of their own, where no library's print can reach.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(reply: JobReply) -> None:
        replies.write(as_line(reply))
        replies.flush()

    for line in sys.stdin:
        try:
            reply = _run(JobRequest.model_validate(json.loads(line)), send)
        except EOFError:
            break
        except Exception as error:
            reply = _failure(error)
        send(reply)
    os._exit(0)  # unloading the libraries takes a second, and nothing here needs it


def _run(request: JobRequest, send: Callable[[JobReply], None]) -> JobReply:
    units = {u.series.key: u for share in request.shares for u in share.units}.values()
    for module in (
        "ale_py",
        "cv2",
        *(["serving.policy"] if any(u.series.model for u in units) else []),
    ):
        importlib.import_module(module)
    runner = request.runner

    def stoppable(task: Callable[..., None], *arguments: object) -> None:
        signal.signal(signal.SIGTERM, lambda *_: worker.STOP.set())
        task(*arguments)

    if request.submitted:
        play = partial(stoppable, worker.play_share, request.shares[0], runner.flags)
        return _in_children([play], request)

    from pipeline.evaluation import job

    importlib.import_module("apache_beam.runners.portability.fn_api_runner")

    def check() -> None:
        for unit in units:
            worker.check(unit, runner.flags)

    def submit() -> None:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        job.run_on_cluster(request.shares, runner, lambda text: send(JobReply(notice=text)))

    if (checked := _in_children([check], request)).error:
        return checked
    if runner.local:
        tasks = [partial(stoppable, job.run_here, share, runner) for share in request.shares]
        return _in_children(tasks, request)
    return _in_children([submit], request)


def _in_children(tasks: Sequence[Callable[[], None]], request: JobRequest) -> JobReply:
    """Run the tasks at once, until all are done, one fails, or the caller goes (EOFError)."""
    children = {}
    try:
        for task in tasks:
            ours, theirs = _FORK.Pipe(duplex=False)
            children[ours] = _FORK.Process(target=_child, args=(task, request, theirs))
            children[ours].start()
            theirs.close()
        running = set(children)
        while running:
            ready = wait([0, *running])
            if 0 in ready:
                raise EOFError
            for pipe in running.intersection(ready):
                running.remove(pipe)
                try:
                    reply = JobReply.model_validate(json.loads(pipe.recv_bytes()))
                except EOFError:
                    children[pipe].join()
                    reply = JobReply(
                        error=f"A worker died with status {children[pipe].exitcode}, perhaps for "
                        "lack of memory. The same command continues the work."
                    )
                if reply.error:
                    return reply
        return JobReply()
    finally:
        started = [child for child in children.values() if child.pid]
        for child in started:
            child.terminate()
        deadline = time.monotonic() + SECONDS_TO_STOP
        for child in started:
            child.join(max(deadline - time.monotonic(), 0))
            child.kill()
            child.join()


def _child(task: Callable[[], None], request: JobRequest, pipe: Connection) -> None:
    reply = JobReply()
    try:
        for name in _FIRST_ENVIRONMENT - set(request.environment):
            del os.environ[name]
        os.environ.update(request.environment)
        os.chdir(request.directory)
        sys.path[:] = request.python_path
        importlib.invalidate_caches()
        task()
    except Exception as error:
        reply = _failure(error)
    pipe.send_bytes(as_line(reply))
    os._exit(0)  # without waiting for the libraries' threads


def _failure(error: Exception) -> JobReply:
    traceback.print_exc()
    # Beam adds the step's name to a message, and some runners put their whole traceback before it.
    message = str(error).partition(" [while running")[0]
    if isinstance(error, DqnError):
        return JobReply(error=message, bad_input=isinstance(error, BadInput))
    last_line = message.strip().rpartition("\n")[2]
    return JobReply(error=f"The evaluation failed: {type(error).__name__}: {last_line}")


if __name__ == "__main__":
    main()
