"""`dqn run` under a scheduler: the same command, night after night."""

import shutil
import signal
from contextlib import nullcontext
from pathlib import Path

import pytest

from dqn_core.errors import Stopped
from pipeline.release import gate
from pipeline.run import run
from serving.contract import Manifest
from serving.registry import Registry
from tests.homes import NoProbe, contents
from trainer.runs import session
from trainer.runs.folder import Run

STEPS = 8000
NIGHT = ("run", "--env", "catch", "--steps", STEPS, "--continue-from", "latest")
NIGHT += ("--set", "revision=1")  # a recipe with fewer updates
NAME = "catch-v0"


@pytest.fixture(autouse=True)
def no_probe(monkeypatch):
    monkeypatch.setattr(gate, "Probe", NoProbe)


def evict_at(step):
    def progress(done, total, detail):
        if done >= step:
            signal.raise_signal(signal.SIGTERM)

    return lambda title, unit: nullcontext(progress)


def test_three_nights_add_up_through_an_eviction_a_prune_and_a_rollback(dqn, tmp_path, monkeypatch):
    home = tmp_path / "home"
    registry = Registry(home)
    first = dqn(*NIGHT)
    assert (first["steps"], first["version"]) == (STEPS, 1)

    # The second night is evicted half-way, and its retry resumes it.
    monkeypatch.setattr(session, "SECONDS_BETWEEN_PROGRESS", 0)
    with pytest.raises(Stopped):
        run(
            env="catch",
            steps=STEPS,
            overrides={"revision": 1},
            continue_from="latest",
            display=evict_at(1.5 * STEPS),
        )
    evicted = dqn("status")["runs"][-1]
    assert evicted["outcome"] == "stopped"
    assert STEPS < evicted["steps"] < 2 * STEPS
    assert dqn("prune", "--keep", 0)["removed"] == []
    second = dqn(*NIGHT)
    assert (second["run_id"], second["steps"]) == (evicted["run_id"], 2 * STEPS)
    assert second["version"] == 2

    # A scheduler that missed the success tries once more: every stage is skipped.
    written = Path(second["report"]).stat().st_mtime_ns
    again = dqn(*NIGHT, "--run-id", second["run_id"])
    assert (again["train_seconds"], again["evaluation"]["new_episodes"]) == (0, 0)
    assert (again["version"], again["publication"]["changed"]) == (2, False)
    assert Path(second["report"]).stat().st_mtime_ns == written

    # The third night still trains after a rollback, but waits for the release.
    assert dqn("prune", "--keep", 0)["removed"] == [str(Run(home, first["run_id"]).checkpoints)]
    dqn("rollback", NAME)
    third = dqn(*NIGHT, status=3)
    assert (third["steps"], third["version"]) == (3 * STEPS, 1)
    dqn("release", NAME)
    assert "withdrew" in dqn("publish", second["model_dir"], status=3)["reason"]
    assert dqn(*NIGHT, "--run-id", third["run_id"])["version"] == 3

    assert Manifest.read(registry.path(NAME, 3)).training.steps == 3 * STEPS
    parents = [each["continued_from"] for each in dqn("status", "--check")["runs"]]
    assert parents == [None, first["run_id"], second["run_id"]]


def test_three_nights_on_a_home_in_format_1(dqn, tmp_path):
    home = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "home")
    (home / "runs/sample/report.html").write_text("<html></html>")  # the fixture leaves it out
    registry, before = Registry(home), contents(home)
    [first] = registry.read().events
    assert dqn("status", "--check", "--max-age", 1e6)["runs"][0]["score"] == 1
    assert dqn("repair")["mended"] == []
    assert contents(home) == before

    for night in (1, 2, 3):
        finished = run(continue_from="latest", steps=800, episodes=5, workers=1)
        assert finished.steps == 6000 + 800 * night
        # So small a network may get worse in a night. Either way, it is set against a version.
        assert "to be no worse than version" in finished.publication.reason
        assert "over 5 episodes" not in finished.publication.reason
    history = registry.read()
    assert (history.events[0], history.serving_root, len(history.events)) == (first, "/models", 4)
    dqn("prune")
    dqn("status", "--check")
    assert dqn("rollback", NAME, "--to", 1)["changed"]
