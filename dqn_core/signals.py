"""Stopping in good order."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals(on_signal: Callable[[], object] = lambda: None) -> Iterator[list[int]]:
    """Note SIGINT and SIGTERM in a list, so that work can stop where it can be saved."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        on_signal()

    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            before[number] = signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
