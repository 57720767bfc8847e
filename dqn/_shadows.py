"""Name a user's file that hides one of our packages, before it is imported in that one's place."""

from importlib.util import find_spec
from pathlib import Path

for _name in ("dqn_core", "pipeline", "serving", "trainer"):
    _origin = getattr(find_spec(_name), "origin", None)
    if _origin and Path(_origin).resolve().parent.parent != Path(__file__).resolve().parent.parent:
        raise ImportError(f"{_origin} hides dqn's own package {_name!r}. Rename it.")
