"""The failures that users see as one line, each with its exit status."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the client must be quick to import
    import pydantic


class DqnError(Exception):
    """The work failed, for a reason that the message names."""

    exit_status = 1


class BadInput(DqnError):
    """What was asked for cannot be done as asked. Nothing was changed."""

    exit_status = 2


class Damaged(BadInput):
    """Something stored is not as it was written."""


class Stopped(BaseException):
    """A signal ended the work early, and what was done is saved.

    Like Ctrl-C, it passes through every `except Exception`.
    """

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


def unknown(kind: str, name: str, valid: Iterable[str]) -> BadInput:
    """The error for a name that does not exist, with the nearest one that does."""
    nearest = difflib.get_close_matches(name.lower(), list(valid), n=1, cutoff=0)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return BadInput(f"Unknown {kind} {name!r}.{hint}")


def explain(error: pydantic.ValidationError) -> str:
    """A failed validation as one line that names each key."""
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        if key and problem["type"] not in ("missing", "value_error"):
            message += f" (got {problem['input']!r:.60})"
        problems.append(f"{key}: {message}" if key else message)
    return "; ".join(problems)
