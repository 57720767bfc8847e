"""Gymnasium's spaces as a model's inputs, and observations as the rows of a batch and back."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from dqn_core.errors import BadInput
from dqn_core.progress import log
from serving.contract import ACTION_MASK, OBSERVATION, Dtype, Input, Interface
from trainer.envs.faults import Misfit

Keys = tuple[int | str, ...]
ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)
_LARGEST = np.finfo(np.float32).max
_warned_of: set[str] = set()


def interface_of(
    env: str, observations: spaces.Space, actions: spaces.Space, masked: bool
) -> Interface:
    if not isinstance(actions, spaces.Discrete):
        raise BadInput(f"{env} has the actions {actions}, and Q-learning needs Discrete ones.")
    inputs: list[Input] = []
    categories = {}
    for path, space in leaves(observations):
        if is_text(space) or (masked and path == (ACTION_MASK,)):
            continue
        if not isinstance(space, ARRAYS):
            raise BadInput(f"{env} observes {space}, and a model needs spaces of a fixed size.")
        name = _input_name(path, [ACTION_MASK, *(one.name for one in inputs)])
        inputs.append(Input(name=name, path=path, shape=space.shape, dtype=_dtype(space)))
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            pairs = zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True)
            categories[name] = tuple(pairs)
    if not inputs:
        raise BadInput(f"{env} observes {observations}, which has no numbers to learn from.")
    whole = None if inputs[0].path else inputs[0]
    return Interface(
        env=env,
        atari=False,
        frame_skip=1,
        full_action_space=False,
        actions=tuple(str(actions.start + index) for index in range(actions.n)),
        observation_shape=whole.shape if whole else (),
        observation_dtype=whole.dtype if whole else "float32",
        parts=() if whole else tuple(inputs),
        masked=masked,
        categories=categories,
    )


def text_parts(observations: spaces.Space) -> list[str]:
    return [".".join(map(str, path)) for path, space in leaves(observations) if is_text(space)]


def holds_mask(observations: spaces.Space) -> bool:
    return isinstance(observations, spaces.Dict) and ACTION_MASK in observations.spaces


def leaves(space: spaces.Space, path: Keys = ()) -> Iterator[tuple[Keys, spaces.Space]]:
    """Each space that is no Dict or Tuple, with the keys that lead to it."""
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from leaves(part, (*path, index))
    else:
        yield path, space


def is_text(space: spaces.Space) -> bool:
    return space.dtype is not None and space.dtype.kind in "US"  # MiniGrid's mission is no Text


def _dtype(space: spaces.Space) -> Dtype:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return "int64"
    return "uint8" if space.dtype == np.uint8 else "float32"


def _input_name(path: Keys, taken: Sequence[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9_.]", "_", ".".join(map(str, path)))
    if not name[:1].isalpha():
        name = f"{OBSERVATION}.{name}" if name else OBSERVATION
    # TensorFlow tells neither cases apart, nor a dot from an underscore.
    spellings = {other.lower().replace(".", "_") for other in taken}
    unique, number = name, 1
    while unique.lower().replace(".", "_") in spellings:
        number += 1
        unique = f"{name}_{number}"
    return unique


class Rows:
    """Makes a batch of what environments returned, and raises `Misfit` for what does not fit.

    Each check is made once for the whole batch, which keeps it cheap.
    """

    def __init__(
        self, interface: Interface, observations: spaces.Space, actions: spaces.Space
    ) -> None:
        actual = interface_of(interface.env, observations, actions, interface.masked)
        if (actual.observed, actual.actions) != (interface.observed, interface.actions):
            differences = "; ".join(actual.conflicts(interface))
            raise Misfit(f"does not have the model's spaces (it has vs the model): {differences}.")
        self._interface = interface
        self._spaces = dict(leaves(observations))
        self._bounds = {one.name: _bounds(self._spaces[one.path]) for one in interface.observed}

    def of(self, observations: Sequence[Any], masks: Sequence[Any]) -> np.ndarray:
        arrays = {one.name: self._observed(observations, one) for one in self._interface.observed}
        if self._interface.masked:
            arrays[ACTION_MASK] = _masks(masks, self._interface.inputs[-1])
        return self._interface.join(arrays)

    def _observed(self, values: Sequence[Any], wanted: Input) -> np.ndarray:
        try:
            for key in wanted.path:
                values = [value[key] for value in values]
        except LookupError, TypeError:
            raise Misfit(f"returned an observation without its part {wanted.name!r}.") from None
        given = _stacked(values, wanted)
        batch = given
        if given.dtype != wanted.dtype:
            with np.errstate(all="ignore"):
                batch = given.astype(wanted.dtype)
            if wanted.dtype != "float32" and (lost := batch != given).any():
                raise Misfit(
                    f"returned the {given.dtype} value {given[lost][0]} in {wanted.name!r}, "
                    f"and its space has the dtype {wanted.dtype}."
                )
        if bounds := self._bounds[wanted.name]:
            within = (batch >= bounds[0]) & (batch <= bounds[1])  # which no NaN is
            if np.count_nonzero(within) < within.size:
                self._outside(batch, batch[~within][0], wanted)
        return batch

    def _outside(self, batch: np.ndarray, value: Any, wanted: Input) -> None:
        """A Box's bounds are often loose guesses, and no model relies on them."""
        if not (finite := np.isfinite(batch)).all():
            raise Misfit(f"returned {batch[~finite][0]} in {wanted.name!r}, which is not finite.")
        space = self._spaces[wanted.path]
        problem = f"returned {value} in {wanted.name!r}, outside its space {space}."
        if not isinstance(space, spaces.Box):
            raise Misfit(problem)
        _warn_once(self._interface.env, problem)
        self._bounds[wanted.name] = (-_LARGEST, _LARGEST)


def _bounds(space: spaces.Space) -> tuple[Any, Any] | None:
    """The least and the greatest values, or None if the dtype allows no others."""
    match space:
        case spaces.Discrete():
            return space.start, space.start + space.n - 1
        case spaces.MultiDiscrete():
            return space.start, space.start + space.nvec - 1
        case spaces.Box():
            if space.dtype == np.uint8 and not space.low.any() and space.high.min() == 255:
                return None
            low, high = np.clip([space.low, space.high], -_LARGEST, _LARGEST).astype(_dtype(space))
            return low, high
    return 0, 1


def _warn_once(env: str, problem: str) -> None:
    if env not in _warned_of:
        _warned_of.add(env)
        log.warning(f"The environment {env} {problem} The value is used as it is.")


def _masks(values: Sequence[Any], wanted: Input) -> np.ndarray:
    given = _stacked(values, wanted)
    legal = given == 1
    if np.count_nonzero(legal) != np.count_nonzero(given):
        raise Misfit("returned an action mask with values other than 0 and 1.")
    if np.count_nonzero(legal.any(axis=1)) < len(legal):
        raise Misfit("returned an action mask that allows no action, before the episode's end.")
    return legal


def _stacked(values: Sequence[Any], wanted: Input) -> np.ndarray:
    try:
        given = np.array(values)
        if given.shape[1:] == wanted.shape and given.dtype.kind in "biuf":
            return given
    except ValueError:
        pass
    return np.array([_fitted(value, wanted) for value in values])


def _fitted(value: Any, wanted: Input) -> np.ndarray:
    """An axis of length 1, more or fewer, changes nothing. Any other difference is a fault."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise Misfit(f"returned {value!r:.80} as {wanted.name!r}, which is no array of numbers.")
    if array.squeeze().shape != tuple(length for length in wanted.shape if length != 1):
        raise Misfit(
            f"returned the shape {array.shape} as {wanted.name!r}, "
            f"and its space has the shape {wanted.shape}."
        )
    return array.reshape(wanted.shape)


def outline(space: spaces.Space) -> Any:
    """A space as nested dictionaries and tuples of types. Unlike a space, it always pickles."""
    if isinstance(space, spaces.Dict):
        return {key: outline(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(outline, space.spaces))
    if is_text(space):
        return str
    return int if isinstance(space, spaces.Discrete) else space.dtype


def restored(form: Any, arrays: Mapping[Keys, Any], path: Keys = ()) -> Any:
    """The observation that has this `outline` and these arrays, by path. A text part is empty."""
    if isinstance(form, dict):
        return {key: restored(part, arrays, (*path, key)) for key, part in form.items()}
    if isinstance(form, tuple):
        return tuple(restored(part, arrays, (*path, at)) for at, part in enumerate(form))
    if form is str:
        return ""
    return int(arrays[path]) if form is int else np.array(arrays[path], form)
