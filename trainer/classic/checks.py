"""Refusals of bad arguments, by name."""

import math
import sys
from collections.abc import Callable
from numbers import Real
from typing import Any

from dqn_core.errors import BadInput
from dqn_core.records import whole_number

# A number, or a function of how many steps or episodes have passed.
Schedule = float | Callable[[int], float]


def number(name: str, value: Any, most: float = math.inf) -> float:
    """A finite number from 0 to `most`."""
    if not (
        isinstance(value, (float, Real)) and math.isfinite(value) and 0 <= float(value) <= most
    ):
        span = "of at least 0" if most == math.inf else f"from 0 to {most:g}"
        raise BadInput(f"{name} must be a number {span}, not {value!r}.")
    return float(value)


def count(name: str, value: Any, least: int = 1) -> int:
    """A whole number of at least `least`."""
    try:
        whole = whole_number(value)
    except ValueError as error:
        raise BadInput(f"{name}: {error}.") from None
    if whole < least:
        raise BadInput(f"{name} must be at least {least}, not {value!r}.")
    return whole


def budget(episodes: int | None, steps: int | None) -> tuple[int, int]:
    """Both limits of a run, of which at least one must be given."""
    if episodes is None and steps is None:
        raise BadInput("Say how long to go on: give episodes, steps or both.")
    return (
        sys.maxsize if episodes is None else count("episodes", episodes),
        sys.maxsize if steps is None else count("steps", steps),
    )


def schedule(name: str, value: Schedule, most: float = math.inf) -> Callable[[int], float]:
    """A schedule as a function, whether or not it changes."""
    if callable(value):
        return lambda passed: number(name, value(passed), most)
    constant = number(name, value, most)
    return lambda passed: constant


def within_limit(what: str, size: int, limit: int, advice: str) -> None:
    if size > limit:
        shown = f"{size:,}" if size < 10**15 else f"about 10^{math.log10(size):.0f}"
        raise BadInput(f"That makes {shown} {what}, and the limit is {limit:,}. {advice}")
