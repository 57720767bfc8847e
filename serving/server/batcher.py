"""Runs the rows of many callers as one batch. It never waits for a batch to fill."""

import threading
import time
from collections import deque
from collections.abc import Callable

import grpc
import numpy as np

from dqn_core.errors import BadInput
from serving.server.calls import Call, Refusal
from serving.server.catalog import Loaded
from serving.server.monitor import Monitor

# Past a mebibyte (37 stacks) a batch gets no cheaper by the row, and only holds others up.
BATCH_BYTES, BATCH_ROWS = 2**20, 1024
# A batch has a fixed cost, so a busy worker is only joined by another for this many rows.
ROWS_WORTH_A_WORKER = 4
MAX_QUEUED_REQUESTS, MAX_QUEUED_BYTES = 1024, 512 * 2**20


class Job:
    """One caller's rows. A large job is run in parts, which take turns with other jobs."""

    __slots__ = ("call", "encode", "failure", "left", "parts", "rows", "taken")

    def __init__(
        self, rows: np.ndarray, call: Call, encode: Callable[[np.ndarray, np.ndarray], bytes]
    ) -> None:
        """`encode` makes the answer from the actions and the Q-values."""
        self.rows, self.call, self.encode = rows, call, encode
        self.taken, self.left = 0, len(rows)
        self.parts: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.failure: Exception | None = None

    def finish(self) -> None:
        if self.failure:
            self.call.fail(self.failure)
            self.failure = None  # its traceback leads back here, and would keep the rows
            return
        try:
            if len(self.parts) == 1:
                answer = self.encode(*self.parts[0])
            else:
                in_order = (self.parts[start] for start in sorted(self.parts))
                answer = self.encode(*map(np.concatenate, zip(*in_order, strict=True)))
        except Exception as error:
            self.call.fail(error)
        else:
            self.call.answer(answer)


Part = tuple[Job, int, int]  # with its first row, and the one past its last


class Batcher:
    def __init__(self, workers: int, max_queued: int, monitor: Monitor) -> None:
        self._max_queued, self._monitor = max_queued, monitor
        self._lanes: dict[Loaded, deque[Job]] = {}
        self._jobs = self._bytes = self._waiting_rows = self._busy = 0
        monitor.watch_queue(lambda: self._jobs)
        self._closed = False
        self._changed = threading.Condition(threading.Lock())
        self._workers = [
            threading.Thread(target=self._work, name="dqn-batch", daemon=True)
            for _ in range(workers)
        ]
        for worker in self._workers:
            worker.start()

    def submit(self, model: Loaded, job: Job) -> None:
        with self._changed:
            if self._closed:
                raise Refusal(grpc.StatusCode.UNAVAILABLE, "The server is stopping.")
            if self._jobs >= self._max_queued or self._bytes + job.rows.nbytes > MAX_QUEUED_BYTES:
                raise Refusal(grpc.StatusCode.UNAVAILABLE, "The queue is full. Try again shortly.")
            self._lanes.setdefault(model, deque()).append(job)
            self._jobs += 1
            self._bytes += job.rows.nbytes
            self._waiting_rows += len(job.rows)
            if self._worth_starting():
                self._changed.notify()

    def close(self) -> None:
        """Fail what still waits, and end the workers."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()

    def _worth_starting(self) -> bool:
        return self._waiting_rows >= (ROWS_WORTH_A_WORKER if self._busy else 1)

    def _work(self) -> None:
        while batch := self._next_batch():
            self._run(*batch)
            del batch  # or an idle worker would keep a retired model in memory

    def _next_batch(self) -> tuple[Loaded, list[Part]] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._worth_starting())
            if not self._lanes:
                return None
            # Models take turns, as a lane that is put back goes last.
            model = next(iter(self._lanes))
            lane = self._lanes.pop(model)
            room = min(BATCH_ROWS, max(1, BATCH_BYTES // lane[0].rows[0].nbytes))
            parts = []
            while lane and room:
                job = lane.popleft()
                count = min(room, len(job.rows) - job.taken)
                parts.append((job, job.taken, job.taken + count))
                job.taken += count
                room -= count
                self._waiting_rows -= count
                if job.taken < len(job.rows):
                    lane.append(job)
            if lane:
                self._lanes[model] = lane
            self._busy += 1
            if self._worth_starting():
                self._changed.notify()
            return model, parts

    def _run(self, model: Loaded, parts: list[Part]) -> None:
        now = time.time()
        for job, _, _ in parts:
            if self._closed:
                job.failure = Refusal(grpc.StatusCode.UNAVAILABLE, "The server is stopping.")
            elif job.call.deadline < now:
                job.failure = Refusal(grpc.StatusCode.DEADLINE_EXCEEDED, "It waited too long.")
        if wanted := [part for part in parts if not part[0].failure]:
            self._compute(model, wanted)
        finished = []
        with self._changed:
            self._busy -= 1
            for job, start, end in parts:
                job.left -= end - start
                if not job.left:
                    self._jobs -= 1
                    self._bytes -= job.rows.nbytes
                    finished.append(job)
        for job in finished:
            job.finish()

    def _compute(self, model: Loaded, parts: list[Part]) -> None:
        started = time.perf_counter()
        try:
            batch = np.concatenate([job.rows[start:end] for job, start, end in parts])
            actions, q_values = model.policy.run(batch)
            self._monitor.ran(model, actions, time.perf_counter() - started)
        except Exception as error:
            if isinstance(error, BadInput) and len(parts) > 1:
                # Some row is at fault. Halving finds its request, and the others get their answers.
                self._compute(model, parts[: len(parts) // 2])
                self._compute(model, parts[len(parts) // 2 :])
            else:
                for job, _, _ in parts:
                    job.failure = error
            return
        first = 0
        for job, start, end in parts:
            last = first + end - start
            job.parts[start] = actions[first:last], q_values[first:last]
            first = last
