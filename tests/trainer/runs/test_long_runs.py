"""Runs that are stopped, damaged, extended and continued."""

import errno
import json
import shutil
import signal
import time

import numpy as np
import pytest

from dqn_core.errors import BadInput, DqnError
from serving.contract import Manifest
from tests.trainer.parts import TINY, parts_of, play, same_arrays, settings_of
from trainer.runs import checkpoint, upkeep
from trainer.runs.checkpoint import Checkpoints
from trainer.runs.folder import Run
from trainer.runs.training import export_run, train

SMALL = TINY | {"replay.capacity": 500}


def train_catch(home, steps, run_id="a", overrides=None, **options):
    overrides = SMALL | (overrides or {})
    return train(home=home, env="catch", steps=steps, run_id=run_id, overrides=overrides, **options)


def rows(run):
    return [json.loads(line) for line in run.metrics.read_text().splitlines()]


def model_id(run):
    return Manifest.read(run.model).id


@pytest.fixture(scope="module")
def twice_trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    train_catch(home, 1000)
    first = model_id(Run(home, "a"))
    assert train_catch(home, 1300).steps == 1300
    assert model_id(Run(home, "a")) != first
    return home


@pytest.fixture
def home(twice_trained, tmp_path):
    """The run `a`, with checkpoints at the steps 1,000 and 1,300."""
    return shutil.copytree(twice_trained, tmp_path / "home")


@pytest.mark.parametrize("optimizer", ["adam", "whitened_adam"])
def test_everything_comes_back_exactly_and_two_resumes_agree(tmp_path, optimizer):
    settings, run = settings_of(optimizer__name=optimizer, **SMALL), Run(tmp_path, "a")
    parts = play(parts_of(settings, run), 16 * 9 * 6)  # every episode has just ended
    parts.save(Checkpoints(run, slot_bytes=141))
    resumed = [parts_of(settings, run) for _ in range(2)]
    for copy in resumed:
        assert copy.restore(run, checkpoint.newest_whole(run))
        assert copy.loop.get_state() == parts.loop.get_state()
        assert copy.learner.mean_max_q() == parts.learner.mean_max_q()
        assert same_arrays(copy.learner.get_state(), parts.learner.get_state())
        assert same_arrays(copy.replay.get_state(), parts.replay.get_state())
    first, *others = (play(one, 1200).learner.get_state() for one in [parts, *resumed])
    assert all(same_arrays(first, other) for other in others)


def test_a_checkpoint_writes_only_new_steps_and_the_disk_stays_flat(tmp_path):
    run = Run(tmp_path, "a")
    parts = parts_of(settings_of(**SMALL), run)
    checkpoints, written, stored = Checkpoints(run, slot_bytes=141), {}, []
    for steps in range(160, 3201, 160):
        play(parts, steps).save(checkpoints)
        files = {path.name: path.stat() for path in run.replay.iterdir()}
        assert len(files.keys() - written.keys()) == 1
        assert all(written.get(k, v).st_mtime_ns == v.st_mtime_ns for k, v in files.items())
        written |= files
        stored.append(sum(file.st_size for file in files.values()))
    assert max(stored[10:]) <= 1.05 * max(stored[:10])
    assert len(list(run.checkpoints.glob("0*"))) == 2


def test_metrics_reach_the_file_tensorboard_and_the_export(home):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = Run(home, "a")
    last = rows(run)[-1]
    assert [row["step"] for row in rows(run)] == [1000, 1300]
    assert sum(len(row["scores"]) for row in rows(run)) == last["episodes"] > 100
    assert last["updates"] == (1300 - 200) // 16
    events = EventAccumulator(str(run.tensorboard)).Reload()
    for key in ("score", "loss", "epsilon", "steps_per_second", "mean_max_q"):
        assert [event.step for event in events.Scalars(key)] == [1000, 1300]
        assert events.Scalars(key)[-1].value == pytest.approx(last[key])
    curve = (run.model / "assets.extra/learning_curve.jsonl").read_text().splitlines()
    assert json.loads(curve[-1])["mean_max_q"] == pytest.approx(last["mean_max_q"], rel=1e-4)


def test_a_callback_gets_each_row(home):
    seen = []
    train_catch(home, 2100, callback=seen.append)
    stored = rows(Run(home, "a"))[2:]
    assert [row["step"] for row in seen] == [2004, 2100]
    assert all(ours.items() < theirs.items() for ours, theirs in zip(seen, stored, strict=True))


def test_a_finished_run_is_not_trained_again(home):
    before = model_id(Run(home, "a"))
    assert train_catch(home, 1300).train_seconds == 0
    shutil.rmtree(Run(home, "a").model)
    assert export_run("a", home=home).steps == 1300
    assert model_id(Run(home, "a")) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [({"steps": 2000, "seed": 1}, "seed: 1 vs 0"), ({"steps": 1200}, "trained for 1,300")],
)
def test_a_runs_name_with_other_settings_is_refused(home, options, message):
    before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    with pytest.raises(BadInput, match=message):
        train_catch(home, **options)
    assert before == {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 0xFF
    path.write_bytes(content)


def flip_both(run):
    for path in checkpoint.twins(run.checkpoints / "000000001300", "arrays.npz"):
        flip_a_byte(path)


def change_the_step(run):
    for path in checkpoint.twins(run.checkpoints / "000000001300", "checkpoint.json"):
        path.write_text(path.read_text().replace('"step": 1300', '"step": 300'))


@pytest.mark.parametrize(
    "damage",
    [
        lambda run: (run.checkpoints / "000000001300/arrays.npz").write_bytes(b"PK"),
        lambda run: run.state_files[0].write_text("{"),
        lambda run: run.metrics.write_text(run.metrics.read_text() + '{"stop": 1300}\n'),
        flip_both,
        change_the_step,
    ],
)
def test_a_damaged_file_gives_way_to_its_copy_or_the_last_whole_checkpoint(home, damage):
    run = Run(home, "a")
    before = model_id(run)
    damage(run)
    shutil.rmtree(run.model)
    with run.metrics.open("a") as file:
        file.write('{"step": 13')
    train_catch(home, 1300)
    assert model_id(run) == before
    assert [row["step"] for row in rows(run)] == [1000, 1300]


def test_the_weights_go_on_with_the_replay_that_is_left(home):
    run = Run(home, "a")
    flip_a_byte(min(run.replay.iterdir()))
    assert len(upkeep.damage(run)) == 1
    train_catch(home, 1332)
    assert rows(run)[-1]["updates"] == (1332 - 200) // 16
    assert len(upkeep.mend(run)) == 1
    assert not upkeep.damage(run)


def test_a_checkpoint_that_cannot_be_read_costs_no_chunk(home, monkeypatch):
    def fail(file, folder):
        raise OSError(errno.EIO, "Input/output error")

    run = Run(home, "a")
    before = set(run.checkpoints.rglob("*"))
    monkeypatch.setattr(checkpoint, "read_saved", fail)
    Checkpoints(run, slot_bytes=141).sweep(1300)
    with pytest.raises(OSError, match="Input/output"):
        train_catch(home, 2000)
    assert set(run.checkpoints.rglob("*")) == before


def test_without_a_whole_checkpoint_nothing_starts_afresh(home):
    run = Run(home, "a")
    for path in run.checkpoints.rglob("checkpoint.json"):
        path.write_text("{")
    with pytest.raises(DqnError, match=r"no whole checkpoint.*1,300 is damaged"):
        train_catch(home, 2000)
    shutil.rmtree(run.checkpoints)
    with pytest.raises(DqnError, match="no whole checkpoint"):
        train_catch(home, 2000)
    assert (run.state().steps, run.state().outcome) == (1300, "failed")


def test_a_newer_checkpoint_is_refused_and_kept(home):
    path = Run(home, "a").checkpoints / "000000001300/checkpoint.json"
    path.write_text('{"format_version": 9}')
    with pytest.raises(BadInput, match="format version 9"):
        train_catch(home, 2000)
    assert path.exists()


@pytest.mark.parametrize("replay_dropped", [False, True])
def test_after_a_full_disk_the_same_command_continues(home, monkeypatch, replay_dropped):
    if replay_dropped:
        shutil.rmtree(Run(home, "a").replay)

    def fill_up(path, arrays):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(checkpoint, "_save", fill_up)
        with pytest.raises(DqnError, match=r"No space left.*step 1,300 is kept"):
            train_catch(home, 1500)
    assert train_catch(home, 1500).steps == 1500
    assert [row["step"] for row in rows(Run(home, "a"))] == [1000, 1300, 1500]
    assert not upkeep.damage(Run(home, "a"))


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(home):
    with pytest.raises(DqnError, match=r"diverged at step 1,3\d\d.*step 1,300 is kept"):
        train_catch(home, 500, "b", {"optimizer.learning_rate": 1e30}, continue_from="a")
    assert not Run(home, "b").model.exists()
    export_run("b", home=home)
    assert model_id(Run(home, "b")) == model_id(Run(home, "a"))


def test_continued_runs_add_up_and_leave_their_parent_alone(home):
    second = train(home=home, steps=100, continue_from="latest")
    third = train_catch(home, 100, "c", {"checkpoint.keep_replay": False}, continue_from="latest")
    assert (second.steps, third.steps, Run(home, "a").state().steps) == (1400, 1500, 1300)
    assert Run(home, "c").state().continued_from == second.run_id
    assert train_catch(home, 100, "c", continue_from="latest").train_seconds == 0

    # Its replay is gone, so it collects a warm-up before it learns again.
    assert not Run(home, "c").replay.exists()
    train_catch(home, 100 + 200 + 32, "c")
    before, after = rows(Run(home, "c"))[-2:]
    assert (after["step"], after["updates"] - before["updates"]) == (1732, 2)

    with pytest.raises(BadInput, match=r"cannot continue a.*network\.hidden"):
        train_catch(home, 100, "d", {"network.hidden": [8]}, continue_from="a")


def test_a_run_survives_signals_and_a_kill_and_admits_no_second_process(spawn, dqn, tmp_path):
    run = Run(tmp_path / "home", "a")
    sets = [f"--set={key}={value}" for key, value in SMALL.items()]
    command = ["train", "--env=catch", "--run-id=a", "--steps=1e8", *sets]
    reached = 0
    for number, status, seconds in [(signal.SIGKILL, -9, 0.05), (signal.SIGTERM, 143, 1000)]:
        process = spawn(*command, f"--set=checkpoint.seconds={seconds}")
        while (
            not run.metrics.exists()
            or run.metrics.read_text().count('"step"') < 3
            or (json.loads(run.metrics.read_text().splitlines()[-2])["step"] < reached + 2000)
        ):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        assert "in progress" in dqn(*command, status=1)["error"]
        process.send_signal(number)
        _, printed = process.communicate()
        assert process.returncode == status
        assert all(
            line.startswith(("Training", "Resuming", "dqn: ")) for line in printed.splitlines()
        )
        assert run.state().steps > reached
        reached = run.state().steps
    assert f"Stopped at step {reached:,}" in printed
    assert run.state().outcome == "stopped"

    assert dqn("train", "--run-id=a", f"--steps={reached + 100}")["steps"] == reached + 100
    assert (np.diff([row["step"] for row in rows(run)]) > 0).all()
    assert rows(run)[-1]["updates"] == (reached + 100 - 200) // 16


def test_ctrl_c_saves_the_work(home, monkeypatch):
    from dqn_core.errors import Stopped
    from trainer.runs import session

    monkeypatch.setattr(session, "SECONDS_BETWEEN_PROGRESS", 0)
    with pytest.raises(Stopped) as stopped:
        train_catch(home, 10**6, progress=lambda *_: signal.raise_signal(signal.SIGINT))
    assert stopped.value.exit_status == 130
    assert Run(home, "a").state().steps == 1332
