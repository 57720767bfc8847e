"""The `dqn` command. One file a command: parse, call, print.

A command's file imports what is slow inside its function, so that help and refusals are quick.
"""

import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

import typer

from dqn_core.errors import BadInput, DqnError, Stopped
from dqn_core.progress import log
from pipeline.cli import output

# Each is a module here, with a function `command`.
COMMANDS = (
    *("run", "train", "sweep", "export", "evaluate", "report"),
    *("publish", "rollback", "release", "status", "repair", "prune", "init"),
    *("serve", "query", "play", "convert", "study", "doctor"),
)
TAKE_BEAM_FLAGS = ("run", "evaluate", "report")


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [output.Notices()], False
    signal.signal(signal.SIGTERM, _stop)
    signal.signal(signal.SIGINT, _stop)
    try:
        ours, beam_flags = _split(arguments)
        _app(ours)(ours, prog_name="dqn", obj=beam_flags)
    except (DqnError, Stopped) as error:
        failure = error
    except Exception as error:
        if os.environ.get("DQN_TRACEBACK"):
            raise
        failure = _unexpected(error)
    else:
        sys.exit(0)
    output.fail(failure, as_json="--json" in arguments)


def _app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        help="Train a DQN, evaluate it on Beam, gate it, and serve it over gRPC.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(lambda: None)  # keeps a lone command a subcommand
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        app.command(name)(importlib.import_module(f"{__name__}.{name}").command)
    return app


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our arguments, and Beam's flags after `--`, which a command finds in `context.obj`."""
    if "--" not in arguments:
        return arguments, []
    if arguments[0] not in TAKE_BEAM_FLAGS:
        raise BadInput("Flags after -- go to Beam, which only `run`, `evaluate` and `report` use.")
    cut = arguments.index("--")
    return arguments[:cut], arguments[cut + 1 :]


def _unexpected(error: Exception) -> DqnError:
    if isinstance(error, OSError) and error.strerror:
        return DqnError(error.strerror + (f": {error.filename}" if error.filename else "."))
    return DqnError(f"{type(error).__name__}: {error} (DQN_TRACEBACK=1 shows where)")


def _stop(signal_number: int, frame: FrameType | None) -> NoReturn:
    raise Stopped("Stopped. The same command continues the work.", signal_number)
