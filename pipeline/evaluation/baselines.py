"""Players that are no model: random play, and a rule that the user wrote."""

import importlib
import inspect
import operator
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import file_checksum
from dqn_core.records import digest
from serving.contract import ACTION_MASK, TODAY, Conditions, Interface, Manifest, Training


@dataclass(frozen=True)
class RandomPolicy:
    """The baseline that picks each legal action with equal chance."""

    interface: Interface
    conditions: Conditions = TODAY

    @property
    def manifest(self) -> Manifest:
        return _untrained(["random"], self.interface, self.conditions)


@dataclass(frozen=True)
class RulePolicy:
    """A function, named `module:function`, from one observation to the action to take.

    A function with a parameter `action_mask` is also given the mask. The id follows the module's
    source, so episodes that were played before an edit do not count after it.
    """

    rule: str
    interface: Interface
    conditions: Conditions = TODAY

    def __post_init__(self) -> None:
        Rule(self.rule, self.interface)

    @property
    def manifest(self) -> Manifest:
        module = sys.modules[self.rule.partition(":")[0]]
        source = file_checksum(Path(inspect.getfile(module)))
        return _untrained(["rule", self.rule, source], self.interface, self.conditions)


def is_rule(name: str) -> bool:
    """Whether a name has the form `module:function`, and is no folder."""
    return re.fullmatch(r"[\w.]+:\w+", name) is not None and not Path(name).exists()


class Rule:
    """A rule's function, called with a row of a batch and checked in what it returns."""

    def __init__(self, name: str, interface: Interface) -> None:
        self._name = name
        self._interface = interface
        self._function = _imported(name)
        parameters = inspect.signature(self._function)
        self._takes_mask = ACTION_MASK in parameters.parameters
        try:
            parameters.bind(None, **({ACTION_MASK: None} if self._takes_mask else {}))
        except TypeError:
            raise BadInput(
                f"The rule {name} must take an observation, and may also take {ACTION_MASK}."
            ) from None
        self._first_action = 0 if interface.atari else int(interface.actions[0])

    def __call__(self, row: np.ndarray) -> int:
        """The index of the action that it takes on a batch of one."""
        count, masks = len(self._interface.actions), self._interface.legal(row)
        mask = np.ones(count, np.int8) if masks is None else masks[0].astype(np.int8)
        observation = _as_given(row, self._interface)
        keywords = {ACTION_MASK: mask.copy()} if self._takes_mask else {}
        try:
            answer = self._function(observation, **keywords)
        except (Exception, SystemExit) as error:
            raise DqnError(
                f"The rule {self._name} raised {type(error).__name__}: {error}"
            ) from error
        try:
            truth = isinstance(answer, np.bool_)  # as from `observation[2] > 0`
            action = (int(answer) if truth else operator.index(answer)) - self._first_action
        except TypeError:
            action = -1
        if not (0 <= action < count and mask[action]):
            legal = (np.flatnonzero(mask) + self._first_action).tolist()
            raise DqnError(
                f"The rule {self._name} returned {answer!r:.60}, where the legal actions "
                f"were {legal}."
            )
        return action


def _imported(name: str) -> Callable[..., Any]:
    module_name, _, function_name = name.partition(":")
    if not (module_name and function_name):
        raise BadInput(f"A rule is named as module:function, and {name!r} is not.")
    if module_name == "__main__":
        raise BadInput(f"Workers cannot import {name}. Put the rule in a file of its own.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise BadInput(f"Could not import {module_name!r} for the rule {name}: {error}") from error
    function = getattr(module, function_name, None)
    if not (callable(function) and getattr(module, "__file__", None)):
        where = getattr(module, "__file__", None) or module_name
        raise BadInput(f"{where} defines no function {function_name!r}.")
    return function


def _as_given(row: np.ndarray, interface: Interface) -> Any:
    """A batch of one, in the structure of the environment's own observation."""
    arrays = {name: array[0] for name, array in interface.split(row).items()}
    values = {name: one.copy() if one.ndim else one.item() for name, one in arrays.items()}
    observation = _nested([(one.path, values[one.name]) for one in interface.observed])
    if interface.masked and isinstance(observation, dict):
        observation[ACTION_MASK] = values[ACTION_MASK].astype(np.int8)
    return observation


def _nested(leaves: list[tuple[tuple[int | str, ...], Any]]) -> Any:
    """The dicts and tuples in which each value stands at its path."""
    path, value = leaves[0]
    if not path:
        return value
    keys = dict.fromkeys(path[0] for path, _ in leaves)
    branches = {
        key: _nested([(path[1:], value) for path, value in leaves if path[0] == key])
        for key in keys
    }
    if isinstance(path[0], str):
        return branches
    # A text was left out of the inputs, and None keeps its place.
    return tuple(branches.get(index) for index in range(max(map(int, keys)) + 1))


def _untrained(identity: list[str], interface: Interface, conditions: Conditions) -> Manifest:
    return Manifest(
        id=digest([*identity, interface.model_dump()]),
        interface=interface,
        conditions=conditions.on(interface),
        training=Training(steps=0, discount=1),
        settings={},
        libraries={},
    )
