import os
import time

import pytest

from serving import model_config
from serving.history import Event
from serving.registry import Registry
from tests.homes import add_version, contents, hollow_model, past_run, publish_scored, tear_state
from trainer.runs import upkeep
from trainer.runs.folder import Run


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "damage", lambda run: [])  # the runs here are hollow
    return tmp_path / "home"


def with_checkpoints(home):
    return {run.id for run in Run.all(home) if run.checkpoints.exists()}


def test_the_live_the_previous_the_reference_and_a_pinned_version_stay(dqn, home):
    registry = Registry(home)
    publish_scored(registry, 1, 9, 3, 4, 5, 6, 7, 8)
    registry.rollback("game")
    assert dqn("prune")["freed_bytes"] > 0
    assert registry.on_disk("game") == {2, 5, 6, 7, 8}
    model_config.write(registry.config_file, "/models", {"game": 5})
    dqn("prune", "--keep", 0)
    assert registry.on_disk("game") == {2, 5, 6, 7}
    assert registry.rollback("game").version == 6
    # A pruned version's number is never used again.
    registry.release("game")
    publish_scored(registry, 1)
    assert registry.pins() == {"game": 9}
    assert not list(home.rglob(".staging-*"))


def test_superseded_runs_lose_only_their_checkpoints(dqn, home):
    old = past_run(home, "old", 9)
    past_run(home, "parent", 8)
    past_run(home, "stopped", 7, "stopped", continued_from="parent")
    past_run(home, "killed", 7, "running")
    past_run(home, "other-recipe", 6, recipe="b")
    past_run(home, "latest", 2, "refused")
    past_run(home, "failed-since", 1, "failed")
    past_run(home, "furthest", 9, steps=99)
    everything = with_checkpoints(home)
    with past_run(home, "taken-up-again", 9).locked():
        assert dqn("prune", "--keep", 0)["removed"] == [str(old.checkpoints)]
    assert with_checkpoints(home) == everything - {"old"} | {"taken-up-again"}
    assert (old.dir / "report.html").exists()
    assert old.model.exists()


def test_whole_runs_go_only_when_asked_and_never_the_one_to_continue(dqn, home):
    past_run(home, "ancient", 90)
    past_run(home, "abandoned", 80, "failed")
    past_run(home, "last-of-its-recipe", 90, recipe="b")
    past_run(home, "resumable", 80, "stopped", recipe="b")
    past_run(home, "recent", 5)
    past_run(home, "latest", 1)
    dqn("prune", "--keep", 1, "--older-than", 30)
    kept = {"last-of-its-recipe", "resumable", "latest"}
    assert with_checkpoints(home) == kept
    assert {path.name for path in (home / "runs").iterdir()} == kept | {"recent"}


def test_no_checkpoint_goes_while_a_run_cannot_be_read(dqn, home):
    past_run(home, "its-parent-perhaps", 9)
    tear_state(past_run(home, "torn", 8))
    past_run(home, "latest", 1)
    publish_scored(Registry(home), 1, 2, 3)
    assert dqn("prune", "--keep", 1)["removed"] == [str(Registry(home).path("game", 1))]
    assert len(with_checkpoints(home)) == 3


def test_a_dry_run_says_the_same_and_deletes_nothing(dqn, home):
    publish_scored(Registry(home), *range(6))
    for day in range(5):
        past_run(home, f"night-{day}", day)
    before = contents(home)
    planned = dqn("prune", "--dry-run")
    assert contents(home) == before
    assert len(planned["removed"]) == 3 + 2
    assert dqn("prune") == planned | {"dry_run": False}
    assert dqn("prune")["removed"] == []


def test_only_old_drafts_are_cleared(dqn, home):
    fresh = home / "models/.staging-fresh"
    folders = ["models/game", "runs/night", "runs/night/checkpoints/replay", "verdicts/game"]
    old = [home / folder / ".staging-old" for folder in folders]
    for draft in (fresh, *old):
        (draft / ".staging-inner").mkdir(parents=True)
    for draft in old:
        for path in (draft, draft / ".staging-inner"):
            os.utime(path, (0, time.time() - 8 * 86_400))
    assert dqn("prune")["removed"] == list(map(str, old))
    assert list(home.rglob(".staging-*")) == [fresh, fresh / ".staging-inner"]


def test_a_verdicts_episodes_stay_as_long_as_its_version(dqn, home, tmp_path):
    registry = Registry(home)
    for trial in ("1", "2", "3", "4", "5", "old-refusal", "refusal", "unfinished"):
        (home / "verdicts/game" / trial).mkdir(parents=True)
        evidence = f"verdicts/game/{trial}"
        if trial.isdigit():
            add_version(registry, hollow_model(tmp_path, int(trial)), "game", evidence=evidence)
        elif "refusal" in trial:
            registry.note(Event(name="game", action="refuse", reason="", evidence=evidence))
    dqn("prune", "--keep", 1)
    left = {folder.name for folder in home.glob("verdicts/game/*")}
    assert left == {"3", "4", "5", "refusal", "unfinished"}
    assert registry.on_disk("game") == {3, 4, 5}


def test_bad_limits_are_refused_and_no_home_is_made(dqn, home):
    for limit in ("--keep=-1", "--older-than=-1", "--older-than=nan"):
        assert "negative" in dqn("prune", limit, status=2)["error"]
    assert dqn("prune")["freed_bytes"] == 0
    assert not home.exists()
