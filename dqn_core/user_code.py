"""Code that a user names: an installed module, or a file in the working folder."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from dqn_core.errors import BadInput


def user_module(name: str) -> ModuleType:
    # Last on the path, so that no file of the user's stands in for a library.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if name not in sys.modules:
        importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            cause = f"it is no file in {Path.cwd()}, and no installed package"
        else:
            cause = f"it raised {type(error).__name__}: {str(error).rstrip('.')}"
        raise BadInput(f"Could not import {name!r}: {cause}.") from error


def user_function(name: str, what: str) -> Callable[..., Any]:
    """The function that `module:function` names. `what` is its role, such as "A rule"."""
    module_name, _, function_name = name.partition(":")
    if not (module_name and function_name):
        raise BadInput(f"{what} is named as module:function, and {name!r} is not.")
    module = user_module(module_name)
    function = getattr(module, function_name, None)
    if not callable(function):
        where = getattr(module, "__file__", None) or module_name
        raise BadInput(f"{where} defines no function {function_name!r}.")
    return function
