"""Failures that are an environment's own, and no fault of the disk or of the learning."""

import os
import re
import traceback
from contextlib import suppress
from pathlib import Path

from dqn_core.errors import BadInput, DqnError

OLD_API = (
    "It follows the old Gym API. In Gymnasium's, reset(seed=None, options=None) returns "
    "(observation, info), and step returns (observation, reward, terminated, truncated, info)."
)
_SIGNS_OF_OLD_API = re.compile(r"expected 5, got 4|reset\(\) got an unexpected keyword")


class EnvironmentFault(DqnError):
    """An environment raised an error, hung, died, or returned what it may not."""


class BadEnvironment(EnvironmentFault, BadInput):
    """A fault that showed before any work began."""


class ActorLost(EnvironmentFault):
    """The process or the machine that some environments were on has gone."""


class Misfit(Exception):
    """What an environment returned does not fit the API or its spaces."""


def what_happened(error: BaseException) -> str:
    """The rest of a sentence that starts with the environment's name."""
    if isinstance(error, Misfit):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"in {frame.name} ({Path(frame.filename).name}, line {frame.lineno})"
    if isinstance(error, SystemExit):
        return f"called sys.exit({error.code!r}) {where}."
    if _SIGNS_OF_OLD_API.search(str(error)):
        return f"cannot be used. {OLD_API}"
    return f"raised {type(error).__name__} {where}: {str(error).rstrip('.') or 'no message'}."


def fault(
    env: str, error: BaseException, kind: type[EnvironmentFault] = EnvironmentFault
) -> EnvironmentFault:
    return kind(f"The environment {env} {what_happened(error)}")


def patience() -> float:
    """The seconds after which an environment that gives no answer counts as hung."""
    given = os.environ.get("DQN_ENV_TIMEOUT") or "300"
    with suppress(ValueError):
        if float(given) > 0:
            return float(given)
    raise BadInput(f"DQN_ENV_TIMEOUT must be a number of seconds above 0, and is {given!r}.")
