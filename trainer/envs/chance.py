"""Python's and NumPy's global generators, lent to one environment at a time."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


class Chance:
    """What `random` and `np.random` draw from within `with`, whoever else shares the process."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._python = random.Random(seed).getstate()
        self._numpy = np.random.MT19937(seed)

    def __enter__(self) -> None:
        random.setstate(self._python)
        set_bit_generator(self._numpy)

    def __exit__(self, *error: object) -> None:
        self._python = random.getstate()

    def was_used(self) -> bool:
        fresh = Chance(self._seed)
        upcoming = copy(self._numpy).random_raw()
        return (self._python, upcoming) != (fresh._python, fresh._numpy.random_raw())


@contextmanager
def callers_chance_kept() -> Iterator[None]:
    python, numpy = random.getstate(), get_bit_generator()
    try:
        yield
    finally:
        random.setstate(python)
        set_bit_generator(numpy)
