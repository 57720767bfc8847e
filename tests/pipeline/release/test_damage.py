"""Any one file of a home may be changed, cut short, deleted or unreadable."""

import builtins
import errno
import io
import os
import shutil
from pathlib import Path

import pytest

import dqn as api
from pipeline.evaluation import Evaluation
from pipeline.release import gate
from pipeline.release.repair import damage, repair
from serving.contract import verify_model
from serving.registry import Registry
from tests.homes import SMALL, NoProbe, add_version, contents
from tests.models import catch_model
from trainer.runs.folder import Run
from trainer.runs.plan import plan

NAME = "catch-v0"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A weak version 1, and the night that made version 2. The path is an awkward one."""
    folder = tmp_path_factory.mktemp("damage")
    home = folder / "exp [1] \\ é*"
    add_version(Registry(home), catch_model(folder / "weak", 10), NAME)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gate, "Probe", NoProbe)
        api.train(home=home, env="catch", overrides=SMALL, steps=5000, run_id="night")
        night = api.run(home=home, run_id="night", steps=6000, episodes=5, workers=1)
    assert night.publication.version == 2
    assert damage(home) == []
    return home, contents(home)


def put_back(home, files):
    now = contents(home)
    for path in now.keys() - files.keys():
        (home / path).unlink()
    for path in files:
        if now.get(path) != files[path]:
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).write_bytes(files[path])


def flip(file):
    """In a digit where there is one, so that text stays well-formed and only the value changes."""
    content = bytearray(file.read_bytes())
    places = range(len(content) // 2, len(content))
    content[next((at for at in places if content[at] in b"123456"), places[0])] ^= 1
    file.write_bytes(content)


def cut_short(file):
    os.truncate(file, file.stat().st_size // 2)


def facts(home):
    """What no damage may change."""
    run, registry = Run(home, "night"), Registry(home)
    return {
        "steps": run.state().steps,
        "model": verify_model(run.model).id,
        "scores": Evaluation.read(run.dir / "evaluation").scores.tolist(),
        "live": (registry.pins(), verify_model(registry.path(NAME, 2)).id),
        "history": [event for event in registry.read().events if event.action != "lose"],
    }


@pytest.mark.parametrize("spoil", [flip, cut_short, Path.unlink], ids=["flip", "cut", "delete"])
def test_damage_to_any_file_is_named_and_mended(original, spoil):
    home, files = original
    expected, failures = facts(home), {}
    for path in files:
        try:
            spoil(home / path)
            assert plan(home=home, continue_from="latest").parent.id == "night"
            repaired = repair(home)  # which mends only what `status --check` names
            assert repaired.remaining == []
            assert repaired.mended
            assert facts(home) == expected
        except Exception as error:
            failures[str(path)] = repr(error)
        put_back(home, files)
    assert not failures, "\n".join(f"{path}: {fault}" for path, fault in failures.items())


@pytest.mark.parametrize("failing", [1, 100], ids=["once", "every time"])
def test_a_read_that_fails_changes_nothing(original, monkeypatch, failing):
    home, files = original
    unreadable, real_open, failures = {}, io.open, {}

    def open_or_fail(file, mode="r", *arguments, **options):
        if "r" in mode and unreadable.get(str(file)):
            unreadable[str(file)] -= 1
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(file))
        return real_open(file, mode, *arguments, **options)

    for module in (io, builtins):
        monkeypatch.setattr(module, "open", open_or_fail)
    for path in files:
        try:
            unreadable[str(home / path)] = failing
            remaining = repair(home).remaining
            unreadable.clear()
            assert bool(remaining) == (failing > 1), remaining
            assert contents(home) == files
        except Exception as error:
            failures[str(path)] = repr(error)
            unreadable.clear()
            put_back(home, files)
    assert not failures, "\n".join(f"{path}: {fault}" for path, fault in failures.items())


def test_the_next_night_builds_on_a_run_with_a_damaged_checkpoint(original, tmp_path):
    home = shutil.copytree(original[0], tmp_path / "home")
    run = Run(home, "night")
    for file in (run.state_files[0], run.checkpoint_folders()[-1] / "arrays.npz"):
        flip(file)
    assert api.train(home=home, continue_from="latest", steps=160).steps == 6160


def test_a_damaged_run_stands_in_for_no_older_one(original, tmp_path):
    home = shutil.copytree(original[0], tmp_path / "home")
    later = Run(home, "later")
    shutil.copytree(Run(home, "night").dir, later.dir)
    later.record()
    assert api.prune(home, keep=1, dry_run=True).removed == [Run(home, "night").checkpoints]
    flip(next(later.replay.iterdir()))
    assert api.prune(home, keep=1).removed == []


def test_the_commands_name_and_mend_it(original, tmp_path, dqn):
    home = shutil.copytree(original[0], tmp_path / "home")
    cut_short(home / "models/registry.json")
    flip(home / "runs/night/report.html")
    first, second = dqn("status", "--check", status=1)["problems"]
    assert ("report.html" in first, "registry.json" in second) == (True, True)
    assert len(dqn("repair")["mended"]) == 2
    dqn("status", "--check")
    assert dqn("repair") == {"mended": [], "remaining": []}
    assert "no home" in dqn("repair", "--home", tmp_path / "typo", status=2)["error"]
