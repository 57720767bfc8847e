"""Players that are no model: random play, and a rule that the user wrote."""

import inspect
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dqn_core.errors import BadInput, DqnError
from dqn_core.records import digest
from dqn_core.user_code import user_function
from serving.contract import ACTION_MASK, TODAY, Conditions, Interface, Manifest, Training
from trainer import envs
from trainer.envs.faults import what_happened
from trainer.envs.sources import code_fingerprint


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

    A function with a parameter `action_mask` is also given the mask. The id follows the source,
    so episodes that were played before an edit do not count after it.
    """

    rule: str
    interface: Interface
    conditions: Conditions = TODAY

    def __post_init__(self) -> None:
        _imported(self.rule)

    @property
    def manifest(self) -> Manifest:
        source = code_fingerprint(self.rule.partition(":")[0])
        return _untrained(["rule", self.rule, source], self.interface, self.conditions)


def is_rule(name: str) -> bool:
    """Whether a name has the form `module:function`, and is no folder."""
    return re.fullmatch(r"[\w.]+:\w+", name) is not None and not Path(name).exists()


class RuleCaller:
    """Calls a rule with a row of a batch, and checks what it returns."""

    def __init__(self, name: str, interface: Interface, conditions: Conditions) -> None:
        self._name = name
        self._function = _imported(name)
        self._takes_mask = ACTION_MASK in inspect.signature(self._function).parameters
        self._as_given = envs.restorer(interface, conditions)
        self._first_action = 0 if interface.atari else int(interface.actions[0])

    def __call__(self, row: np.ndarray, legal: np.ndarray) -> int:
        """The index of the action that the rule takes."""
        keywords = {ACTION_MASK: legal.astype(np.int8)} if self._takes_mask else {}
        observation = self._as_given(row)
        try:
            answer = self._function(observation, **keywords)
        except (Exception, SystemExit) as error:
            raise DqnError(f"The rule {self._name} {what_happened(error)}") from error
        try:
            truth = isinstance(answer, np.bool_)  # as from `observation[2] > 0`
            action = (int(answer) if truth else operator.index(answer)) - self._first_action
        except TypeError:
            action = -1
        if not (0 <= action < len(legal) and legal[action]):
            allowed = (np.flatnonzero(legal) + self._first_action).tolist()
            raise DqnError(
                f"The rule {self._name} returned {answer!r:.60}, where the legal actions "
                f"were {allowed}."
            )
        return action


def _imported(name: str) -> Callable[..., Any]:
    if name.startswith("__main__:"):
        raise BadInput(f"Workers cannot import {name}. Put the rule in a file of its own.")
    function = user_function(name, "A rule")
    signature = inspect.signature(function)
    try:
        signature.bind(None, **dict.fromkeys({ACTION_MASK} & signature.parameters.keys()))
    except TypeError:
        raise BadInput(
            f"The rule {name} must take an observation, and may also take {ACTION_MASK}."
        ) from None
    return function


def _untrained(identity: list[str], interface: Interface, conditions: Conditions) -> Manifest:
    return Manifest(
        id=digest([*identity, interface.model_dump()]),
        interface=interface,
        conditions=conditions.on(interface),
        training=Training(steps=0, discount=1),
        settings={},
        libraries={},
    )
