"""What commands print. Results go to standard output; progress and errors to standard error."""

import json
import logging
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

import pydantic_core
from rich import progress as bars
from rich.console import Console, RenderableType

from dqn_core.errors import DqnError, Stopped
from dqn_core.progress import Progress

SECONDS_BETWEEN_LOG_LINES = 15

# Without markup, users' text stays text.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def show(result: Mapping[str, Any], as_json: bool, *text: RenderableType) -> None:
    """Print a command's result: as JSON, or as `text` for people."""
    if as_json:
        print(json.dumps(pydantic_core.to_jsonable_python(result)), flush=True)
    else:
        for part in text:
            out.print(part)


def command_line(*arguments: object) -> str:
    """A `dqn` command that can be pasted into a shell."""
    # Under `make run` the environment's folder is not on PATH.
    program = "dqn" if shutil.which("dqn") else Path(sys.executable).with_name("dqn")
    return shlex.join(map(str, [program, *arguments]))


def fail(error: DqnError | Stopped, as_json: bool) -> NoReturn:
    message = " ".join(str(error).split())
    err.print(f"dqn: {message}", style="red")
    show({"error": message}, as_json)
    sys.exit(error.exit_status)


class Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        err.print(record.getMessage())


@contextmanager
def progress(title: str, unit: str) -> Iterator[Progress]:
    """A bar in a terminal, and a line now and then in a log."""
    bar = bars.Progress(
        bars.TextColumn(title, markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.description}", markup=False),
        console=err,
        disable=not err.is_terminal,
        auto_refresh=False,
        transient=True,
        speed_estimate_period=60,
    )
    task_id = None
    logged = 0.0

    def update(done: int, total: int, detail: str) -> None:
        nonlocal task_id, logged
        if task_id is None:
            task_id, logged = bar.add_task("", total=total, completed=done), time.monotonic()
        bar.update(task_id, completed=done, total=total)
        left = bar.tasks[0].time_remaining
        parts = [f"{done:,}/{total:,} {unit}", detail, left and f"{timedelta(seconds=left)} left"]
        line = ", ".join(str(part) for part in parts if part)
        bar.update(task_id, description=line, refresh=True)
        if bar.disable and time.monotonic() - logged > SECONDS_BETWEEN_LOG_LINES:
            logged = time.monotonic()
            err.print(f"{title}: {line}")

    if bar.disable:
        yield update
    else:
        with bar:
            yield update
