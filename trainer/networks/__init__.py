"""The Q-network: preprocessing, a torso and a head. Importing this loads no TensorFlow."""

import pkgutil
from pathlib import Path


def _modules_in(package: str) -> tuple[str, ...]:
    return tuple(module.name for module in pkgutil.iter_modules([Path(__file__).parent / package]))


# A file in `heads/` or `torsos/` is a value of the setting `network.head` or `network.torso`.
HEADS, TORSOS = _modules_in("heads"), _modules_in("torsos")
