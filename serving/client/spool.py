"""Steps on their way to a folder, which a thread writes so that no caller waits for the disk."""

import atexit
import logging
import tempfile
import threading
import time
import uuid
from pathlib import Path

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import write_whole
from serving.recording import RecordedStep, RecordingHeader, RecordingWriter, rows_per_group

SECONDS_BETWEEN_WRITES, SECONDS_PER_FILE = 2.0, 600.0
# While the folder cannot be written, this many files' worth of steps wait in memory.
FILES_IN_WAITING = 32

log = logging.getLogger("dqn")


class Spool:
    """A Parquet file cannot be read until it is complete, and a file for every write would make
    thousands a day. So each write replaces the newest file by a longer one, until that is full."""

    def __init__(self, folder: Path, header: RecordingHeader) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder, prefix=".").close()
        except OSError as error:
            raise BadInput(f"Cannot record to {folder}: {error.strerror}.") from None
        self.folder, self._header = folder, header
        self._rows_per_file = rows_per_group(header.interface)
        self._waiting: list[RecordedStep] = []
        self._failure: str | None = None
        self._start_file()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, name="dqn-spool", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def add(self, step: RecordedStep) -> None:
        with self._lock:
            if self._closed.is_set():
                raise BadInput("The recorder is closed.")
            if self._failure and len(self._waiting) >= FILES_IN_WAITING * self._rows_per_file:
                raise DqnError(self._failure)
            self._waiting.append(step)

    def close(self) -> None:
        """After a failure it may be called again."""
        with self._lock:
            self._closed.set()
        self._thread.join()
        atexit.unregister(self.close)
        self._write()

    def _keep_writing(self) -> None:
        while not self._closed.wait(SECONDS_BETWEEN_WRITES):
            try:
                self._write()
                self._failure = None
            except DqnError as error:
                if not self._failure:
                    log.warning("%s Its steps wait in memory.", error)
                self._failure = str(error)

    def _write(self) -> None:
        left = len(self._waiting)
        while left:
            full = len(self._written) == self._rows_per_file
            if full or time.monotonic() - self._started > SECONDS_PER_FILE:
                self._start_file()
            new = self._waiting[: min(left, self._rows_per_file - len(self._written))]
            writer = RecordingWriter(self._header)
            for step in self._written + new:
                writer.add(step)
            try:
                write_whole(self._path, writer.finish())
            except OSError as error:
                raise DqnError(f"Could not record to {self.folder}: {error.strerror}.") from None
            self._written += new
            left -= len(new)
            with self._lock:
                del self._waiting[: len(new)]

    def _start_file(self) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._path = self.folder / f"{stamp}-{uuid.uuid4().hex[:12]}.parquet"
        self._written: list[RecordedStep] = []
        self._started = time.monotonic()
