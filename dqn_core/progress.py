"""How long work tells its caller where it stands."""

import logging
from collections.abc import Callable

# Called with the units done, the units in all, and a few words such as the recent score.
Progress = Callable[[int, int, str], None]

# Notices such as "resuming at step 5,000". The commands print them; a program may too.
log = logging.getLogger("dqn")


def silent(done: int, total: int, detail: str) -> None:
    """Show no progress."""
