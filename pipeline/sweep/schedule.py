"""Hands a sweep's runs to its pool, and notes how each ends."""

from collections import deque
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from pathlib import Path

from dqn_core.errors import DqnError
from dqn_core.progress import Progress, log
from pipeline.evaluation import Evaluation
from pipeline.sweep.plan import SweepPlan
from pipeline.sweep.pool import SweepPool
from pipeline.sweep.runs import Assignment, SweepRun, WorkerReply
from pipeline.sweep.search import Search
from trainer.runs.folder import Run


class SweepSchedule:
    """Keeps the pool busy.

    It stores nothing: every run is handed out, and the worker skips what is finished and whole.
    """

    def __init__(self, plan: SweepPlan, pool: SweepPool, progress: Progress) -> None:
        self._plan, self._pool, self._progress = plan, pool, progress
        self._waiting: deque[SweepRun] = deque()
        self._running: dict[Future[WorkerReply], tuple[SweepRun, Assignment]] = {}
        self._search: Search | None = None
        self._done = 0

    def complete(self, runs: list[SweepRun]) -> list[SweepRun]:
        self._waiting, self._search = deque(runs), None
        self._work()
        return runs

    def search(self) -> list[SweepRun]:
        self._search = search = Search(self._plan)
        self._work()
        return search.runs

    def _work(self) -> None:
        self._fill()
        while self._running:
            to_come = self._search.trials_to_come if self._search else 0
            left = len(self._running) + len(self._waiting) + to_come
            self._progress(self._done, self._done + left, f"{len(self._running)} in progress")
            done, _ = wait(self._running, timeout=1, return_when=FIRST_COMPLETED)
            for future in done:
                run, assignment = self._running.pop(future)
                _record(run, assignment, _reply_of(future))
                self._ended(run)
            self._fill()

    def _fill(self) -> None:
        size = self._pool.size()
        while len(self._running) < size and (run := self._next()):
            try:
                assignment = self._plan.assignment(run)
            except DqnError as error:
                run.fail(error)
                self._ended(run)
                continue
            taken = sum(other.memory_bytes for _, other in self._running.values())
            if self._running and taken + assignment.memory_bytes > self._pool.memory_bytes:
                self._waiting.appendleft(run)
                return
            if self._search:
                bars = self._search.bars(run, assignment.settings["steps"])
                assignment = assignment.model_copy(update={"bars": tuple(bars)})
            self._running[self._pool.submit(assignment)] = run, assignment

    def _next(self) -> SweepRun | None:
        if self._waiting:
            return self._waiting.popleft()
        return self._search.next_pilot() if self._search else None

    def _ended(self, run: SweepRun) -> None:
        log.info("%s", run)
        self._done += 1
        if self._search:
            self._waiting.extend(self._search.after(run))


def _reply_of(future: Future[WorkerReply]) -> WorkerReply:
    try:
        return future.result()
    except DqnError:
        raise
    except CancelledError:
        raise DqnError("The cluster dropped a run. The same command continues the work.") from None
    except Exception as error:  # such as a run that has killed several of Dask's workers
        return WorkerReply(error=f"{type(error).__name__}: {error}")


def _record(run: SweepRun, assignment: Assignment, reply: WorkerReply) -> None:
    for warning in reply.warnings:
        log.warning("%s", warning)
    run.run_id = assignment.run_id
    if reply.error:
        run.fail(reply.error)
    elif reply.stopped_at:
        run.stop(reply.stopped_at)
    else:
        try:
            run.evaluation = Evaluation.read(assignment.out)
        except (DqnError, OSError) as error:
            run.fail(error)
        else:
            run.status = "finished"
            run.model_dir = Run(Path(assignment.home), assignment.run_id).model
