"""Blocks of cells, turned into a log's arrays. What the interface leaves open is inferred."""

import hashlib
import math
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from unicodedata import normalize

import numpy as np
from gymnasium import spaces

from dqn_core.errors import BadInput
from serving.contract import ACTION_MASK, OBSERVATION, Input, Interface
from trainer.envs.spaces import interface_of
from trainer.experience.logs.cells import Block

# Some rows, as an array for each column that they have, and `row` for their numbers.
Steps = dict[str, np.ndarray]

# The `env` of a log that names none. A file's name would change from night to night.
UNNAMED = "log"
MOST_ACTIONS = 10_000
# Whole numbers below this are indices, of actions or states, even if some never appear.
MOST_INDICES = 1_000


def episode_keys(names: Iterable[str]) -> np.ndarray:
    """A hash of each name, which is the same on every machine and in every release."""
    hashes = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(hashes, "<u8")


class Decoder:
    """Reads the blocks of one log. Without an interface, the first block sets the shapes."""

    interface: Interface

    def __init__(self, interface: Interface | None) -> None:
        self._inferred = interface is None
        self._labels: dict[str, int] = {}
        if interface:
            self.interface = interface

    def decode(self, block: Block) -> Steps:
        if self._inferred and not self._labels:
            self.interface = _outline(block)
        names, which = block.labels("episode")
        steps = {
            "episode": episode_keys(names)[which],
            "observation": self._observations(block),
            "action": self._actions(block),
            "reward": block.arrays("reward"),
            "terminated": block.flags("terminated"),
            "row": block.rows,
        }
        if not block.is_empty("truncated"):
            steps["truncated"] = block.flags("truncated")
        if not block.is_empty("probability"):
            chances = steps["probability"] = block.arrays("probability")
            block.require((chances > 0) & (chances <= 1), "probability", "above 0 and at most 1")
        return steps

    def finish(
        self, observations: np.ndarray, actions: np.ndarray
    ) -> tuple[Interface, np.ndarray, np.ndarray]:
        """The interface, observations and actions, once every row has been seen."""
        if not self._inferred:
            return self.interface, observations, actions
        masked_actions = len(self.interface.actions) if self.interface.masked else None
        names = _action_names(list(self._labels), masked_actions)
        places = {name: index for index, name in enumerate(names)}
        actions = np.array([places[label] for label in self._labels])[actions]
        fields = self.interface.model_dump() | {"actions": names}
        arrays = self.interface.split(observations)
        states = arrays.get(OBSERVATION)
        if states is not None and states.ndim == 1 and np.isin(states, range(MOST_INDICES)).all():
            categories = {OBSERVATION: ((0, int(states.max()) + 1),)}
            fields |= {"observation_dtype": "int64", "categories": categories}
            arrays[OBSERVATION] = states.astype(np.int64)
            observations = Interface(**fields).join(arrays)
        return Interface(**fields), observations, actions

    def _observations(self, block: Block) -> np.ndarray:
        interface = self.interface
        if self._inferred and (extra := _inputs_in(block) - {*map(_column, interface.inputs)}):
            raise BadInput(f"{block.path} has the column {min(extra)}, and earlier files do not.")
        arrays = {one.name: _input(block, one, interface) for one in interface.inputs}
        if interface.masked:
            block.require(arrays[ACTION_MASK] <= 1, ACTION_MASK, "a list of 0 and 1")
        return interface.join(arrays)

    def _actions(self, block: Block) -> np.ndarray:
        labels, which = block.labels("action")
        if self._inferred:
            codes = [self._labels.setdefault(label, len(self._labels)) for label in labels]
            if len(self._labels) > MOST_ACTIONS:
                raise BadInput(
                    f"{block.path} has over {MOST_ACTIONS:,} different actions. Q-learning chooses "
                    "among a few: round them to fewer."
                )
            return np.array(codes)[which]
        names = self.interface.actions
        places = {normalize("NFKC", name).casefold(): index for index, name in enumerate(names)}
        if not any(map(_is_whole, names)):
            places |= {str(index): index for index in range(len(names))}
        actions = np.array([places.get(label.casefold(), -1) for label in labels])[which]
        block.require(actions >= 0, "action", f"one of {', '.join(names):.200}")
        return actions


def _outline(block: Block) -> Interface:
    """The interface as far as one block shows it: the names of the actions are still to come."""
    boxes: dict[str, spaces.Space] = {
        # A column of whole numbers may hold a fraction tomorrow.
        column.removeprefix(f"{OBSERVATION}."): spaces.Box(
            0, 1, block.shape(column), np.uint8 if block.holds_bytes(column) else np.float32
        )
        for column in sorted(_inputs_in(block) - {ACTION_MASK})
    }
    observations = boxes[OBSERVATION] if OBSERVATION in block.columns else spaces.Dict(boxes)
    masked = ACTION_MASK in _inputs_in(block)
    actions = spaces.Discrete(math.prod(block.shape(ACTION_MASK)) if masked else 1)
    return interface_of(UNNAMED, observations, actions, masked)


def _inputs_in(block: Block) -> set[str]:
    observed = {name for name in block.columns if name.startswith(OBSERVATION)}
    return observed if block.is_empty(ACTION_MASK) else observed | {ACTION_MASK}


def _column(one: Input) -> str:
    if one.name == ACTION_MASK:
        return ACTION_MASK
    return ".".join([OBSERVATION, *map(str, one.path)])


def _input(block: Block, one: Input, interface: Interface) -> np.ndarray:
    """From the input's own column, or from one for each element: `observation.0` and so on."""
    spellings = {name.casefold(): name for name in block.columns}
    column, size = _column(one), math.prod(one.shape)
    elements = [f"{column}.{index}" for index in range(min(size, len(block.columns)))]
    if name := column if column in block.columns else spellings.get(column.casefold()):
        values = block.arrays(name, one.shape, one.dtype)
    elif {other for other in block.columns if other.startswith(f"{column}.")} == {*elements}:
        name = elements[0]
        values = np.stack([block.arrays(other, (), one.dtype) for other in elements], axis=1)
    else:
        raise BadInput(
            f"{block.path} has no column {column!r}, which {interface.env} has as "
            f"{one.dtype} {list(one.shape)}. It has {', '.join(sorted(_inputs_in(block))):.300}."
        )
    if categories := interface.categories.get(one.name):
        first, counts = np.array(categories).T
        offsets = values.reshape(len(values), -1) - first
        ranges = ", ".join(f"{start} to {start + count - 1}" for start, count in categories)
        block.require((offsets >= 0) & (offsets < counts), name, f"within {ranges:.200}")
    return values.reshape(len(values), *one.shape)


def _action_names(labels: Sequence[str], masked_actions: int | None) -> tuple[str, ...]:
    """In an order that does not depend on the rows'. Small whole numbers are their own indices."""
    if all(map(_is_whole, labels)):
        numbers = sorted(map(int, labels))
        first = min(numbers[0], 0)
        if numbers[-1] - first < (masked_actions or MOST_INDICES):
            last = first + masked_actions - 1 if masked_actions else numbers[-1]
            return tuple(map(str, range(first, last + 1)))
        names = tuple(map(str, numbers))
    else:
        names = tuple(sorted(labels, key=str.casefold))
    for name, following in pairwise(names):
        if name.casefold() == following.casefold().rstrip("."):
            raise BadInput(f"The log has the actions {name!r} and {following!r}. Spell them alike.")
    if masked_actions not in (None, len(names)):
        raise BadInput(
            f"The log's {ACTION_MASK} has {masked_actions} places, and its actions are "
            f"{', '.join(names):.200}. Number the actions from 0, by their place in the mask."
        )
    return names


def _is_whole(label: str) -> bool:
    return re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) is not None
