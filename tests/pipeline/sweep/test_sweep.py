"""Whole sweeps, with real workers."""

import signal
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import psutil
import pytest

from dqn_core.errors import BadInput
from pipeline.sweep.plan import SweepPlan
from pipeline.sweep.processes import perform
from pipeline.sweep.runs import Milestone
from pipeline.sweep.worker import carry_out
from serving.contract import Manifest
from tests.pipeline.sweep.clusters import loopback_cluster
from trainer.runs.folder import Run
from trainer.runs.training import train

BANDIT = "tests.pipeline.sweep.bandit:Bandit-v0"
SMALL = ("--env", BANDIT, "--episodes=4", "--set=network.hidden=[8]", "--set=emulators=4")
SMALL += ("--set=replay.warmup_steps=200", "--set=optimizer.learning_rate=0.03")
SMALL += ("--set=learning.discount=0", "--set=learning.average_steps=0")
SMALL += ("--set=validation.period=0",)
MODE = "conditions.env_args.mode"


def workers_of(home):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if any(part.startswith(f"{home}/sweeps") for part in process.cmdline()):
                found.append(process)
    return found


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def test_a_grid_outlives_a_death_confirms_its_winner_and_mends_itself(dqn, tmp_path):
    home = tmp_path / "exp [1] \\ é"
    command = ("sweep", *SMALL, "--steps=500", "--workers=1", "--confirm=2", "--home", home)
    command += (f"--vary={MODE}=swapped,die,plain,broken",)
    swept = dqn(*command)
    assert not workers_of(home)
    plain, swapped, died, broken = swept["runs"]
    assert [run["trial"] for run in swept["runs"]] == [3, 1, 2, 4]
    assert plain["score"] > 4.5 and swapped["score"] < 0.5
    assert died["status"] == "failed" and "status -9" in died["detail"]
    assert broken["status"] == "failed" and "the lever broke" in broken["detail"]
    assert not [run for run in Run.all(Path(swept["best"]).parent) if run.replay.exists()]
    assert Run.all(home) == []  # so no night continues from one

    winner, fresh = swept["winner"], swept["confirmation"]
    assert winner["settings"] == {MODE: "plain"} and winner["confirmed"]
    assert [run["seed"] for run in fresh] == [1, 2]
    assert winner["scores"][BANDIT]["value"] == pytest.approx(fmean(run["score"] for run in fresh))
    page = Path(swept["report"]).read_text()
    assert "The winner is trial 3" in page and "status -9" in page

    # A warm worker trains what the settings file trains on its own.
    alone = train(swept["best"], home=tmp_path, seed=2)
    assert Manifest.read(alone.model_dir).id == Manifest.read(Path(fresh[1]["model_dir"])).id

    untouched = Path(swapped["model_dir"], "saved_model.pb")
    written = untouched.stat().st_mtime_ns
    flip_a_bit(Path(plain["evaluation"], "summary.json"))
    flip_a_bit(Path(plain["model_dir"], "variables/variables.data-00000-of-00001"))
    flip_a_bit(Path(fresh[0]["model_dir"]).with_name("run.json"))
    flip_a_bit(Path(swept["best"]))
    again = dqn(*command[:-1], f"--vary={MODE}=swapped,plain")
    assert [run["score"] for run in again["runs"]] == [plain["score"], swapped["score"]]
    assert again["winner"]["scores"] == winner["scores"]
    assert untouched.stat().st_mtime_ns == written


def test_a_run_that_falls_short_of_a_bar_is_stopped(tmp_path):
    options = {"env": BANDIT, "steps": 4000, "overrides": {"learning.update_period": 5000}}
    plan = SweepPlan(None, options, {}, home=tmp_path, name=None, seeds=2, trials=None, actors=None)
    bars = (Milestone(step=1000, score=-1), Milestone(step=2000, score=6))
    assignment = plan.assignment(plan.grid()[0]).model_copy(update={"bars": bars})
    assert 2000 <= carry_out(assignment).step < 3000
    [run] = Run.all(plan.dir)
    assert not (run.model.exists() or run.replay.exists() or run.in_progress())


def test_a_signal_saves_the_work_and_a_cluster_continues_it(dqn, spawn, tmp_path):
    home, started = tmp_path / "home", tmp_path / "started"
    command = ("sweep", *SMALL, "--steps=2000", f"--env-arg=started={started}", "--run-id=one")
    command += ("--vary=learning.update_period=100",)
    process = spawn(*command)
    wait_until(lambda: started.exists() or process.poll())
    assert "in progress" in dqn(*command, status=1)["error"]
    process.send_signal(signal.SIGTERM)
    assert process.wait(120) == 143, process.stderr.read()
    assert not workers_of(home)
    [run] = Run.all(home / "sweeps/one")
    assert 0 < run.state().steps < 2000

    with loopback_cluster() as cluster:
        command += ("--cluster", cluster.scheduler_address)
        process = spawn(*command)
        wait_until(lambda: workers_of(home) or process.poll())
        process.kill()
        wait_until(lambda: not workers_of(home))

        swept = dqn(*command)
        assert not workers_of(home)
    assert [run["status"] for run in swept["runs"]] == ["finished"]
    assert run.state().steps == 2000
    assert not swept["winner"]["confirmed"]


def test_a_worker_that_does_not_share_the_home_says_so(tmp_path):
    with pytest.raises(BadInput, match="the workers share"):
        perform(None, str(tmp_path / "elsewhere/.lease"))
