"""The process that runs jobs: a `Request` on each line of its input, a `Reply` for each.

It loads the libraries but runs nothing of theirs, which is what makes it safe to fork. A first
child checks the models. Then there is a child for each local worker, with a Beam pipeline of its
own (Beam's multi-process mode would open a port), or one that submits the job to a cluster.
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
from pipeline.evaluation.launcher import SECONDS_TO_STOP, Reply, Request
from pipeline.evaluation.plan import Share

_FORK = multiprocessing.get_context("fork")
_FIRST_ENVIRONMENT = frozenset(os.environ)


def main() -> None:
    # The replies get a descriptor of their own, where no library's print can reach.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            reply = _run(Request.model_validate(json.loads(line)))
        except EOFError:
            break
        except Exception as error:
            reply = _failure(error)
        print(reply.model_dump_json(), file=replies, flush=True)
    os._exit(0)  # unloading the libraries takes a second, and nothing here needs it


def _run(request: Request) -> Reply:
    from pipeline.evaluation import job, play

    series = {u.series.key: u.series for share in request.shares for u in share.units}.values()
    for module in ("ale_py", "cv2", "apache_beam.runners.portability.fn_api_runner"):
        importlib.import_module(module)
    if any(one.model for one in series):
        importlib.import_module("serving.policy")
    flags = request.runner.flags

    def check() -> None:
        for one in series:
            play.check(one, flags)

    def work(share: Share) -> None:
        signal.signal(signal.SIGTERM, lambda *_: job.STOP.set())
        job.run([share], flags)

    def submit() -> None:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        job.run_on_cluster(request.shares, flags)

    if (checked := _in_children([check], request)).error:
        return checked
    if request.runner.local:
        return _in_children([partial(work, share) for share in request.shares], request)
    return _in_children([submit], request)


def _in_children(tasks: Sequence[Callable[[], None]], request: Request) -> Reply:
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
                    reply = Reply.model_validate_json(pipe.recv_bytes())
                except EOFError:
                    children[pipe].join()
                    reply = Reply(
                        error=f"A worker died with status {children[pipe].exitcode}, perhaps for "
                        "lack of memory. The same command continues the work."
                    )
                if reply.error:
                    return reply
        return Reply()
    finally:
        started = [child for child in children.values() if child.pid]
        for child in started:
            child.terminate()
        deadline = time.monotonic() + SECONDS_TO_STOP
        for child in started:
            child.join(max(deadline - time.monotonic(), 0))
            child.kill()
            child.join()


def _child(task: Callable[[], None], request: Request, pipe: Connection) -> None:
    reply = Reply()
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
    pipe.send_bytes(reply.model_dump_json().encode())
    os._exit(0)  # without waiting for the libraries' threads


def _failure(error: Exception) -> Reply:
    traceback.print_exc()
    # Beam adds the step's name to a message, and some runners put their whole traceback before it.
    message = str(error).partition(" [while running")[0]
    if isinstance(error, DqnError):
        return Reply(error=message, bad_input=isinstance(error, BadInput))
    last_line = message.strip().rpartition("\n")[2]
    return Reply(error=f"The evaluation failed: {type(error).__name__}: {last_line}")


if __name__ == "__main__":
    main()
