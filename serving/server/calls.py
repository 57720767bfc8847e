"""A request in progress, whichever protocol brought it."""

import time
from typing import TYPE_CHECKING

from grpc import StatusCode

from dqn_core.errors import BadInput

if TYPE_CHECKING:
    from serving.server.monitor import Monitor

MAX_ROWS, MAX_REQUEST_BYTES = 4096, 128 * 2**20
# A gRPC status travels as metadata, which clients refuse above 8 KiB.
MAX_ERROR_CHARACTERS = 600


class Refusal(Exception):
    """Ends a call with this status."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def check_rows(rows: int, row_bytes: int) -> None:
    limit = min(MAX_ROWS, MAX_REQUEST_BYTES // row_bytes)
    if not 1 <= rows <= limit:
        raise BadInput(f"A request holds 1 to {limit:,} rows, and this one has {rows:,}.")


class Call:
    """Awaits exactly one `answer` or `fail`, from any thread."""

    entrypoint: str
    """The protocol, as TF Serving's metrics name it."""
    predicting: tuple[str, str] | None = None
    """For a prediction, the model's name and version: empty until a loaded one is found."""

    def __init__(self, monitor: Monitor, deadline: float) -> None:
        """`deadline` is by `time.time`."""
        self._monitor, self.deadline = monitor, deadline
        self.started = time.perf_counter()

    def answer(self, message: bytes) -> None:
        self._monitor.answered(self)
        self._send(message)

    def fail(self, error: Exception) -> None:
        if isinstance(error, Refusal):
            code, reason = error.code, str(error)
        elif isinstance(error, BadInput):
            code, reason = StatusCode.INVALID_ARGUMENT, str(error)
        else:
            code, reason = StatusCode.INTERNAL, repr(error)
        reason = reason[:MAX_ERROR_CHARACTERS].encode(errors="backslashreplace").decode()
        self._monitor.failed(self, code, reason)
        self._send_error(code, reason)

    def _send(self, message: bytes) -> None:
        raise NotImplementedError

    def _send_error(self, code: StatusCode, reason: str) -> None:
        raise NotImplementedError
