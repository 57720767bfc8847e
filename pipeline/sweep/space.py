"""What a sweep varies: for each setting, a list of values or a range."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from dqn_core.errors import BadInput
from dqn_core.records import whole_number
from trainer.settings import config
from trainer.settings.config import Changes


class SearchRange(NamedTuple):
    low: float
    high: float


Space = dict[str, list[Any] | SearchRange]  # by dotted key


def read_space(vary: Mapping[str, Any]) -> Space:
    """Each of `vary`'s values is a list, a single value, or a range written as "LOW..HIGH"."""
    space: Space = {}
    for key, given in config.changes(vary).items():
        if key == "seed":
            raise BadInput("A seed is luck, not a setting to choose. Use --seeds N.")
        if key.startswith(("evaluation.", "checkpoint.")):
            raise BadInput(f"{key} does not change what is learnt, so it cannot be varied.")
        several = isinstance(given, Iterable) and not isinstance(given, str)
        values = list(given) if several else [given]
        if not values:
            raise BadInput(f"--vary {key} has no values.")
        space[key] = _range(key, values) or values
    return space


def combinations(space: Space) -> Iterator[Changes]:
    """The grid, with the last setting changing fastest. A range counts as its two ends."""
    return (dict(zip(space, values, strict=True)) for values in product(*space.values()))


def default_space(start: Changes) -> Space:
    """The settings that matter most to DQN, around their values in `start`."""

    def around(key: str, factor: int) -> SearchRange:
        value = start[key]
        if isinstance(value, int):
            return SearchRange(max(value // factor, 1), value * factor)
        return SearchRange(value / factor, value * factor)

    def among(key: str, *values: float) -> list[float]:
        return sorted({start[key], *values})

    return {
        "optimizer.learning_rate": around("optimizer.learning_rate", 8),
        "learning.discount": among("learning.discount", 0.95, 0.98, 0.99, 0.995, 0.999),
        "learning.n_step": among("learning.n_step", 1, 3, 5, 10),
        "learning.batch_size": among("learning.batch_size", 32, 64, 128),
        "learning.update_period": around("learning.update_period", 2),
        "learning.target_period": around("learning.target_period", 4),
        "exploration.decay_steps": around("exploration.decay_steps", 4),
    }


def _range(key: str, values: list[Any]) -> SearchRange | None:
    if len(values) > 1 or not isinstance(values[0], str):
        return None
    low, _, high = map(_number, values[0].partition(".."))
    if low is None or high is None:
        return None
    if not low < high:
        raise BadInput(f"The range of {key} must rise, and {values[0]} does not.")
    return SearchRange(low, high)


def _number(text: str) -> float | None:
    for parse in (int, float, whole_number):
        with suppress(ValueError):
            return parse(text)
    return None
