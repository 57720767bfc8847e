"""The code that an environment is made of, as it stands on disk now."""

import ast
import hashlib
import json
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec as find_module
from importlib.util import resolve_name
from pathlib import Path

from dqn_core.files import file_checksum
from serving.contract import Conditions, Interface
from trainer.envs.names import find_spec, is_built_in

_OURS = ("dqn", "dqn_core", "pipeline", "serving", "trainer")
_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def fingerprint(interface: Interface, conditions: Conditions) -> str:
    """Stands for an environment's code and arguments. It is empty for a built-in one with none."""
    files = {} if is_built_in(interface.env) else source_files(interface.env)
    if not (files or conditions.env_args):
        return ""
    code = {name: _digest(path) for name, path in files.items()}
    described = json.dumps([code, conditions.env_args], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:16]


def source_files(env: str) -> dict[str, Path]:
    """The modules that register and define an environment, and those of the user's they import.

    The imports are read from the source, so those inside functions count too.
    """
    maker = find_spec(env).entry_point
    defining = (
        maker.partition(":")[0] if isinstance(maker, str) else getattr(maker, "__module__", "")
    )
    waiting = [env.rpartition(":")[0] or defining, defining]
    packages = {name.partition(".")[0] for name in waiting} - {"gymnasium", "ale_py"}
    files: dict[str, Path] = {}
    seen = set()
    while waiting:
        name = waiting.pop()
        if not name or name in seen:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        path, package = _file_of(name), name.partition(".")[0]
        if path and package not in _OURS and (package in packages or not _in_a_library(path)):
            files[name] = path
            waiting += _imports(name, path)
    return files


def _in_a_library(path: Path) -> bool:
    return "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARIES))


def _file_of(module: str) -> Path | None:
    if module == "__main__":
        file = getattr(sys.modules[module], "__file__", None)
    else:
        file = spec.origin if (spec := _locate(module)) else None
    return Path(file) if file and Path(file).is_file() else None


def _locate(module: str) -> ModuleSpec | None:
    """A module's spec. Python's own function would import the packages above it."""
    package, _, name = module.rpartition(".")
    if not package:
        try:
            return find_module(module)
        except ValueError:  # made in memory
            return None
    folders = parent.submodule_search_locations if (parent := _locate(package)) else None
    return PathFinder.find_spec(name, list(folders)) if folders else None


def _imports(module: str, path: Path) -> Iterator[str]:
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(_parsed(path) or ast.Pass()):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def _parsed(path: Path) -> ast.AST | None:
    try:
        return ast.parse(path.read_bytes()) if path.suffix == ".py" else None
    except (SyntaxError, ValueError):
        return None


def _digest(path: Path) -> str:
    """Comments and layout change nothing."""
    tree = _parsed(path)
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest() if tree else file_checksum(path)
