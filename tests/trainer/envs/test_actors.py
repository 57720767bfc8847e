"""Wherever environments run, a seed gives the same results, and no process outlives them."""

import os
import random
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import psutil
import pytest

from dqn_core.errors import BadInput
from serving.contract import TODAY, Manifest
from tests.trainer.envs.playing import make, own, play, played
from tests.trainer.parts import TINY
from trainer import envs
from trainer.envs import actors
from trainer.envs.batch import IDLE
from trainer.envs.single import one_environment
from trainer.envs.survey import survey
from trainer.runs.training import train


def descendants(process=None):
    return set(psutil.Process(process).children(recursive=True))


def all_end(processes):
    _, left = psutil.wait_procs(processes, timeout=0.5)
    for _ in range(40):  # an orphan stays a zombie where nothing reaps it
        _, left = psutil.wait_procs([one for one in left if one.status() != "zombie"], timeout=0.25)
    return not left


@pytest.mark.parametrize(
    ("env", "arguments"),
    [(own("GlobalChance"), {}), (own("Closed"), {}), ("pong", {}), ("pong", {"obs_type": "ram"})],
)
def test_any_number_of_actors_gives_the_same_results(env, arguments):
    before, options = descendants(), {"max_frames": 40} if env == "pong" else {}
    here = played(env, 3, arguments, actors=0, **options)
    assert played(env, 3, arguments, actors=2, **options) == here
    assert descendants() <= before


@pytest.mark.parametrize("actor_count", [0, 2])
def test_an_idle_environment_stays_as_it_is_after_its_episode(actor_count):
    with make(own("Closed"), 2, {"forks": 1}, actors=actor_count) as environments:
        signs = environments.reset(np.arange(2))["sign"]
        first = environments.step(np.array([signs[0], IDLE]))
        second = environments.step(np.array([IDLE, signs[1]]))
    assert [first.reward.tolist(), second.reward.tolist()] == [[1, 0], [0, 1]]
    assert second.observation["passed"].ravel().tolist() == [1, 1]


def test_global_chance_follows_the_episodes_seed_and_spares_the_callers():
    callers = random.getstate()
    with make(own("GlobalChance"), 30) as environments:
        first = environments.reset(np.arange(30))
        assert np.array_equal(environments.reset(np.arange(30)[::-1]), first[::-1])
    assert first.any(axis=0).all() and random.getstate() == callers


@pytest.mark.parametrize("name", ["SharedState", "OnePerProcess", "MainThreadOnly"])
def test_instances_that_cannot_share_a_process_get_one_each(name):
    assert played(own(name), 3, actors=1) == played(own("Signpost"), 3)
    with ExitStack() as stack:
        interface = envs.describe(own(name))
        singles = [stack.enter_context(one_environment(interface, TODAY)) for _ in range(3)]
        signs = [one.reset(np.array([seed])).argmax(1) for seed, one in enumerate(singles)]
        assert [one.step(sign).reward[0] for one, sign in zip(singles, signs, strict=True)] == [
            1
        ] * 3


@pytest.mark.parametrize("count", [0, 2])
def test_those_that_are_kept_go_on_as_before(count):
    which, actions = np.array([False, False, True, False, True]), np.zeros(5, int)
    with make(own("Signpost"), 5, actors=count) as environments:
        environments.reset(np.arange(5))
        whole = environments.step(actions).observation
        environments.reset(np.arange(5))
        environments.keep(which)
        assert np.array_equal(environments.step(actions[which]).observation, whole[which])


@pytest.mark.parametrize(
    ("seconds", "cpu_seconds", "megabytes", "expected"),
    [(2e-5, 2e-5, 100, 0), (5e-3, 5e-3, 100, 4), (5e-3, 5e-5, 100, 16), (5e-3, 5e-5, 700, 2)],
)
def test_the_default_suits_the_cost(seconds, cpu_seconds, megabytes, expected, monkeypatch):
    monkeypatch.setattr(actors, "cores", lambda: 4)
    monkeypatch.setattr(actors, "memory_bytes", lambda: 8000 << 20)
    costs = {"step_seconds": seconds, "step_cpu_seconds": cpu_seconds}
    found = replace(survey("CartPole-v1", {}), memory_bytes=megabytes << 20, **costs)
    assert actors.suitable_actors(found, 16) == expected


def test_a_lost_actor_is_named_and_no_port_was_open():
    before = descendants()
    with make(own("Signpost"), 2, actors=2) as environments:
        started = descendants() - before
        assert len(started) == 3 and not any(one.net_connections() for one in started)
        victim = next(one for one in started if not one.children())
        victim.kill()
        with pytest.raises(envs.ActorLost, match=f"Signpost-v0, process {victim.pid}, was lost"):
            play(environments)
    assert all_end(started)


def test_ctrl_c_spares_the_actors_and_the_trainers_death_ends_them_even_if_hung():
    script = (
        "import signal, sys; from tests.trainer.envs.playing import *\n"
        "signal.signal(signal.SIGINT, lambda *_: None)\n"
        "environments = make(own('Broken'), 2, {'fault': 'hang', 'after': 200}, actors=2)\n"
        "print(flush=True); input(); play(environments, 200)\n"
        "environments.send(np.zeros(2, int)); print('alive', flush=True); environments.receive()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], process_group=0, **pipes) as trainer:
        try:
            trainer.stdout.readline()
            started = descendants(trainer.pid)
            os.killpg(trainer.pid, signal.SIGINT)
            print(file=trainer.stdin, flush=True)
            assert trainer.stdout.readline() == "alive\n"
        finally:
            trainer.kill()
    assert len(started) == 3 and all_end(started)


@pytest.fixture
def scheduler():
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    with LocalCluster(n_workers=0, processes=False, scheduler_port=0, **options) as cluster:
        yield cluster.scheduler_address


def test_actors_on_dask_get_the_users_file_and_end_with_their_worker(
    scheduler, tmp_path, monkeypatch
):
    def model_id(**where):
        options = {"home": tmp_path / str(len(where)), "steps": 400, "overrides": TINY}
        return Manifest.read(train(env="far:Far-v0", **options, **where).model_dir).id

    with monkeypatch.context() as impatient:
        impatient.setattr("trainer.envs.cluster.SECONDS_TO_FIND", 1)
        with pytest.raises(BadInput, match="has no worker"):
            envs.check_actors(None, scheduler)
    command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler]
    command += ["--host=127.0.0.1", "--no-nanny", "--no-dashboard", "--nthreads=1"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as worker:
        try:
            next(line for line in worker.stderr if "Registered to" in line)
            (folder := tmp_path / "mine").mkdir()
            (folder / "far.py").write_text(
                "import gymnasium\nfrom tests.environments import GlobalChance\n"
                "gymnasium.register('Far-v0', GlobalChance)"
            )
            monkeypatch.chdir(folder)
            monkeypatch.setattr(sys, "path", sys.path.copy())
            assert played("far:Far-v0", 3, actors=2, cluster=scheduler) == played("far:Far-v0", 3)
            assert played("pong", 2, cluster=scheduler) == played("pong", 2)
            assert model_id(actors=8, cluster=scheduler) == model_id(actors=1)
            with make("far:Far-v0", 2, cluster=scheduler) as environments:
                started = descendants(worker.pid)
                worker.kill()
                assert len(started) >= 3 and all_end(started)
                with pytest.raises(envs.ActorLost, match=re.escape("Dask worker tcp://127.0.0.1")):
                    play(environments)
        finally:
            worker.kill()


def test_an_address_without_a_scheduler_is_refused(monkeypatch):
    monkeypatch.setattr("trainer.envs.cluster.SECONDS_TO_FIND", 0.2)
    with socket.socket() as ours, pytest.raises(BadInput, match="No Dask scheduler answers"):
        ours.bind(("127.0.0.1", 0))
        envs.check_actors(2, f"tcp://127.0.0.1:{ours.getsockname()[1]}")
