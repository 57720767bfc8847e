import subprocess
import sys
from datetime import UTC, datetime

import pytest

from serving import model_config
from serving.history import Event
from serving.registry import Registry
from tests.homes import past_run, publish_scored, tear_state
from trainer.runs import upkeep


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "damage", lambda run: [])  # the runs here are hollow
    return tmp_path / "home"


def test_it_shows_runs_what_is_live_and_why_and_the_history(dqn, home):
    registry = Registry(home)
    publish_scored(registry, 9, 5, 6, 7)
    registry.rollback("game", why="too slow")
    past_run(home, "done", 3)
    past_run(home, "dead", 2, "running")
    tear_state(past_run(home, "torn", 0))
    with past_run(home, "busy", 1, "running").locked():
        found = dqn("status")
    assert [(run["run_id"], run["outcome"]) for run in found["runs"]] == [
        ("done", "succeeded"),
        ("dead", "killed"),
        ("busy", "running"),
        ("torn", "damaged"),
    ]
    [model] = found["models"]
    assert (model["version"], model["previous"], model["reference"]) == (3, 2, 1)
    assert model["held"]
    assert model["reason"] == "Rolled back from version 4 to 3: too slow"
    assert [each["withdrawn"] for each in model["versions"]] == [False, False, False, True]
    assert [event["action"] for event in found["history"]] == ["publish"] * 4 + ["rollback"]


def test_people_get_their_own_text_back_and_tensorflow_is_not_loaded(home):
    publish_scored(Registry(home), 1, 2)
    Registry(home).rollback("game", why="[bold]see[/x] :smile:")
    past_run(home, "night", 0)
    command = [sys.executable, "-X", "importtime", "-m", "pipeline", "status", "--home", home]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "game: version 1 is live; held until `dqn release game`" in done.stdout
    assert "[bold]see[/x] :smile:" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "serving.registry" in imported
    assert not imported & {"tensorflow", "apache_beam", "scipy"}


def test_the_check_fails_when_no_run_has_succeeded_lately(dqn, home):
    assert dqn("status")["models"] == []
    assert dqn("status", "--check", status=1)["problems"] == ["No run has succeeded yet."]
    assert not home.exists()
    past_run(home, "old", 4)
    past_run(home, "failed", 0, "failed")
    assert "in 72 hours" in dqn("status", "--check", status=1)["problems"][0]
    assert dqn("status", "--check", "--max-age", 100)["problems"] == []
    dqn("status", "--max-age", "nan", status=2)


def test_the_check_fails_while_the_gate_keeps_refusing(dqn, home):
    registry = Registry(home)
    past_run(home, "night", 0)
    publish_scored(registry, 1)
    for _ in range(3):
        dqn("status", "--check")
        registry.note(Event(name="game", action="refuse", reason="Too weak."))
    [problem] = dqn("status", "--check", status=1)["problems"]
    assert "3 in a row for game" in problem
    assert "Too weak." in problem
    publish_scored(registry, 2)
    dqn("status", "--check")


def test_the_check_fails_on_an_edited_config_or_damaged_live_files(dqn, home):
    registry = Registry(home)
    past_run(home, "night", 0)
    publish_scored(registry, 1, 2)
    model_config.write(registry.config_file, "/models", {"game": 1})
    assert "pins version 1" in dqn("status", "--check", status=1)["problems"][0]
    registry.init()
    (registry.path("game", 2) / "saved_model.pb").unlink()
    assert "damaged" in dqn("status", "--check", status=1)["problems"][0]


def test_a_success_is_kept_and_a_score_from_training_is_marked(dqn, home):
    past_run(home, "night", 0, "trained", score=3.5, succeeded=datetime.now(UTC).isoformat())
    [run] = dqn("status", "--check")["runs"]
    assert (run["score"], run["score_from"]) == (3.5, "training")
