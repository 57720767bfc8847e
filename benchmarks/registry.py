"""Status, publish, rollback and prune on a registry of 1,000 versions, and of 10.

Each command is timed as a whole process, as a user types it, and as its Python call. A figure is
the median of three tries, except for publish and prune, which are timed once. The publish is the
whole gate on Catch, an equal model against the reference over 200 episodes a side, so nearly all of
it is loading TensorFlow. The earlier versions are copies of one small export. The prune deletes
all but three. Commands that need no TensorFlow must answer within a second.
"""

import shutil
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.common import Figure, dqn, timed
from pipeline.release.gate import publish
from pipeline.release.prune import prune
from pipeline.release.status import status
from serving.history import Score
from serving.registry import Registry

NAME = "catch"


def measure(quick: bool) -> list[Figure]:
    from tests.models import catch_model

    figures = []
    with tempfile.TemporaryDirectory() as scratch:
        old, new = (catch_model(Path(scratch, f"model-{salt}"), salt=salt) for salt in (0, 1))
        for versions in (1000,) if quick else (10, 1000):
            for interface, actions in (("command", _commands), ("call", _calls)):
                home = Path(scratch, f"{interface}-{versions}")
                _fill(Registry(home), old, versions)
                for action, run in actions(home, new).items():
                    light = action in ("status", "rollback")
                    seconds = statistics.median(timed(run) for _ in range(3 if light else 1))
                    name = f"{action} {interface}, {versions:,} versions"
                    limit = 1 if light else None
                    figures.append(Figure(name, seconds, "s", limit=limit, higher_is_better=False))
    return figures


def _commands(home: Path, model: Path) -> dict[str, Callable[[], object]]:
    lines: dict[str, list[object]] = {
        "status": [],
        "publish": [model, "--name", NAME],
        "rollback": [NAME],
        "prune": [],
    }
    return {action: partial(dqn, action, *rest, "--home", home) for action, rest in lines.items()}


def _calls(home: Path, model: Path) -> dict[str, Callable[[], object]]:
    def publish_or_fail() -> None:
        if not (result := publish(model, home=home, name=NAME)).changed:
            raise RuntimeError(result.reason)

    return {
        "status": partial(status, home),
        "publish": publish_or_fail,
        "rollback": partial(Registry(home).rollback, NAME),
        "prune": partial(prune, home),
    }


def _fill(registry: Registry, model: Path, versions: int) -> None:
    """The files and the history that so many publishes leave, written in one go."""
    from tests.homes import add_version

    add_version(registry, model, NAME)
    history = registry.read()
    [first] = history.events
    events = []
    for version in range(2, versions + 1):
        shutil.copytree(registry.path(NAME, 1), registry.path(NAME, version))
        ours, theirs = f"{version:016x}", f"{version - 1:016x}"
        scores = tuple(Score(model_id=i, seed=version, games=100, mean=1) for i in (ours, theirs))
        changes = {"version": version, "model_id": ours, "scores": scores, "reason": "x" * 170}
        events.append(first.model_copy(update=changes))
    registry.history_files.write(history.after(*events))
    registry.init()
