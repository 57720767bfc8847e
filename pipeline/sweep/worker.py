"""The process that trains and evaluates: an `Assignment` on each line, and a reply for each.

It lives while its input is open and the sweep holds a lock on the lease, a file in the shared
home. So however the sweep ends, and on whichever machine, its workers save their runs and go.
"""

import fcntl
import gc
import json
import logging
import os
import queue
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from dqn_core.errors import DqnError, Stopped
from dqn_core.files import remove
from dqn_core.progress import log
from pipeline.evaluation import evaluate
from pipeline.sweep.processes import SECONDS_TO_SAVE
from pipeline.sweep.runs import Assignment, Milestone, WorkerReply
from trainer import envs
from trainer.runs.folder import Run
from trainer.runs.training import train

SECONDS_BETWEEN_SIGNALS = 10


class FellBehind(BaseException):
    """Ends training. It is no failure, so it passes through every `except Exception`."""

    def __init__(self, at: Milestone) -> None:
        super().__init__("The sweep stopped it, for a score below the median.")
        self.at = at


def carry_out(assignment: Assignment) -> Milestone | None:
    """Do what is left of a run. Returns where it was stopped, if it was."""
    run = Run(Path(assignment.home), assignment.run_id)
    bars = list(assignment.bars)
    with suppress(OSError):  # a cluster need not share more than the home
        os.chdir(assignment.directory)
    for parcel in assignment.parcels:
        envs.unpack(parcel)

    def judge(row: dict[str, Any]) -> None:
        step, score = row["step"], row.get("score")
        while bars and step >= bars[0].step:
            bar = bars.pop(0)
            if score is not None and score < bar.score and step < assignment.settings["steps"]:
                raise FellBehind(Milestone(step=step, score=score))

    # The worker of a sweep that was killed may still be saving this run.
    deadline = time.monotonic() + SECONDS_TO_SAVE
    while run.dir.exists() and run.in_progress() and time.monotonic() < deadline:
        time.sleep(0.2)
    try:
        trained = train(
            home=assignment.home,
            run_id=run.id,
            overrides=assignment.settings,
            actors=assignment.actors,
            callback=judge,
        )
    except FellBehind as stop:
        remove(run.replay)
        return stop.at
    evaluate(
        trained.model_dir,
        out=assignment.out,
        episodes=assignment.episodes,
        seed=assignment.evaluation_seed,
        conditions=assignment.conditions,
        in_process=True,
    )
    return None


def main(lease: Path) -> None:
    # Descriptors of our own, which a simulator that prints or reads cannot reach.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    lines: queue.Queue[str] = queue.Queue()
    unwanted = threading.Event()

    def read_requests() -> None:
        for line in requests:
            lines.put(line)
        unwanted.set()

    def wait_for_lease() -> None:
        with suppress(OSError), lease.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)
        unwanted.set()

    def stop_when_unwanted() -> None:
        unwanted.wait()
        # Again and again, because a library may swallow the exception.
        for _ in range(SECONDS_TO_SAVE // SECONDS_BETWEEN_SIGNALS):
            signal.pthread_kill(main_thread, signal.SIGTERM)
            time.sleep(SECONDS_BETWEEN_SIGNALS)
        os.killpg(0, signal.SIGKILL)  # our own group: a simulator hangs

    main_thread = threading.get_ident()
    signal.signal(signal.SIGTERM, _stop)
    with suppress(Stopped, BrokenPipeError):
        for watch in (read_requests, wait_for_lease, stop_when_unwanted):
            threading.Thread(target=watch, daemon=True).start()
        while True:
            reply = _reply(Assignment.model_validate(json.loads(lines.get())))
            print(json.dumps(reply.model_dump()), file=replies, flush=True)
            gc.collect()  # the last run's replay, before the next one's is made
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _reply(assignment: Assignment) -> WorkerReply:
    warnings = BufferingHandler(capacity=1000)
    warnings.setLevel(logging.WARNING)
    log.handlers = [warnings]
    stopped_at, failure = None, ""
    try:
        stopped_at = carry_out(assignment)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        failure = str(error) if isinstance(error, DqnError) else f"{type(error).__name__}: {error}"
    messages = tuple(record.getMessage() for record in warnings.buffer)
    return WorkerReply(error=failure, stopped_at=stopped_at, warnings=messages)


def _stop(signal_number: int, frame: FrameType | None) -> NoReturn:
    raise Stopped("The sweep was stopped.", signal_number)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
