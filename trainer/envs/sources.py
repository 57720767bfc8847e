"""The code that an environment is made of, as it stands on disk now."""

import ast
import hashlib
import pickle
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any, Self

from dqn_core.errors import BadInput
from dqn_core.records import digest
from trainer.envs.names import find_spec

_OURS = ("dqn", "dqn_core", "pipeline", "serving", "trainer")
_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_MAY_DRAW = re.compile(
    rb"(import|from|,) random\b|\b(np|numpy)\.random\b(?!\.default_rng|\.Generator)"
    rb"|\.(sample|rvs)\("
)


@dataclass(frozen=True)
class Code:
    """An environment's code, in a form that another process or machine can install."""

    digest: str
    modules: dict[str, tuple[str, bytes]]
    """The file and the source of each module that is no part of an installed library."""
    registration: bytes
    """The pickled spec, for an id that a script registered, where no import would do so."""
    may_draw: bool
    """Whether it mentions the global generators. A short trial could miss a rare draw."""

    @classmethod
    def of(cls, env: str) -> Self:
        spec, registering = find_spec(env), env.rpartition(":")[0]
        files = source_files(registering, _defining_module(spec))
        sources = {name: path.read_bytes() for name, path in files.items()}
        digests = {name: _digest(source) for name, source in sources.items()}
        modules = {
            name: (str(path), sources[name])
            for name, path in files.items()
            if name != "__main__" and path.suffix == ".py" and not in_a_library(path)
        }
        registration = b""
        if registering in ("", "__main__"):
            registration = _pickled_spec(env)
            digests[""] = re.sub(r" at 0x\w+", "", repr([spec.kwargs, spec.max_episode_steps]))
            if _defining_module(spec) == "__main__" and "__main__" not in files:  # a notebook
                digests["__main__"] = hashlib.sha256(registration).hexdigest()
        return cls(
            digest(digests), modules, registration, any(map(_MAY_DRAW.search, sources.values()))
        )

    def install(self) -> None:
        """Have imports find these very sources, in place of any that were imported before."""
        self.refresh()
        if _SentModules not in sys.meta_path:
            sys.meta_path.insert(0, _SentModules)
        if self.registration:
            import gymnasium

            spec = pickle.loads(self.registration)  # from the process that started this work
            gymnasium.registry[spec.id] = spec

    def refresh(self, anyway: bool = False) -> None:
        """If other sources were seen here before, have the modules imported anew."""
        if anyway or any(_running.get(name, one) != one for name, one in self.modules.items()):
            for name in self.modules:
                sys.modules.pop(name, None)
        _running.update(self.modules)


_running: dict[str, tuple[str, bytes]] = {}


class _SentModules(SourceFileLoader):
    """Finds and loads the modules that were installed, whether or not their files are here."""

    @classmethod
    def find_spec(cls, name: str, *_: Any) -> ModuleSpec | None:
        if name in _running:
            return spec_from_file_location(
                name, _running[name][0], loader=cls(name, _running[name][0])
            )
        if any(sent.startswith(f"{name}.") for sent in _running) and not _locate(name):
            return ModuleSpec(name, None, is_package=True)  # a folder without an __init__.py
        return None

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(_running[fullname][1], self.path)


def _pickled_spec(env: str) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(find_spec(env))
    except (TypeError, pickle.PicklingError) as error:
        raise BadInput(
            f"The environment {env} is registered in a script, and cannot be sent to other "
            f"processes: {error}. Register it in a file of its own, and name it as FILE:ID."
        ) from error


def _defining_module(spec: Any) -> str:
    maker = getattr(spec.entry_point, "func", spec.entry_point)  # perhaps a functools.partial
    return maker.partition(":")[0] if isinstance(maker, str) else maker.__module__


def code_fingerprint(module: str) -> str:
    """Stands for a module and the user's modules that it imports."""
    return digest({name: _digest(path.read_bytes()) for name, path in source_files(module).items()})


def source_files(*modules: str) -> dict[str, Path]:
    """The files of these modules, and of the user's modules that they import.

    The imports are read from the source, so those inside functions count too.
    """
    waiting = list(modules)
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
        if path and package not in _OURS and (package in packages or not in_a_library(path)):
            files[name] = path
            waiting += _imports(name, path)
    return files


def in_a_library(path: Path) -> bool:
    return "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARIES))


def _file_of(module: str) -> Path | None:
    if module == "__main__":
        file = getattr(sys.modules[module], "__file__", None)
    else:
        file = spec.origin if (spec := _locate(module)) else None
    return Path(file) if file and Path(file).is_file() else None


def _locate(module: str) -> ModuleSpec | None:
    """A module's spec on disk. Python's own function would import the packages above it."""
    package, _, name = module.rpartition(".")
    if package:
        folders = parent.submodule_search_locations if (parent := _locate(package)) else None
        return PathFinder.find_spec(name, list(folders)) if folders else None
    finders = (finder for finder in sys.meta_path if finder is not _SentModules)
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)


def _imports(module: str, path: Path) -> Iterator[str]:
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(_parsed(path.read_bytes()) or ast.Pass()):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


@lru_cache(256)
def _parsed(source: bytes) -> ast.AST | None:
    try:
        return ast.parse(source)
    except SyntaxError, ValueError:  # a compiled extension, or an edit under way
        return None


@lru_cache(256)
def _digest(source: bytes) -> str:
    """Comments and layout change nothing. Nor may the version of Python, since it is stored."""
    if tree := _parsed(source):
        source = ast.dump(tree, show_empty=True).replace(", type_params=[]", "").encode()
    return hashlib.sha256(source).hexdigest()
