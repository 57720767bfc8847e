"""MinAtar's and MiniGrid's environments, which install apart from the product."""

import importlib
import sys

from benchmarks.common import peer_python

# Last, so that the product keeps its own NumPy and Gymnasium.
sys.path += map(str, peer_python("small_games").parents[1].glob("lib/*/site-packages"))
importlib.import_module("minatar.gym").register_envs()
importlib.import_module("minigrid")
