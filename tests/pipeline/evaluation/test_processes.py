"""The command as a process: its workers, its sockets, and its end."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from pipeline.evaluation import evaluate


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_job_leaves_no_worker_and_keeps_its_episodes(
    spawn, dice, started, until, tmp_path, number, status
):
    out, slowly = tmp_path / "out", os.environ | {"DICE_SECONDS": "0.02"}
    arguments = ("random:tests.toys:Dice-v0", "--episodes", 2000, "--workers", 2, "--out", out)
    command = spawn("evaluate", *arguments, env=slowly)
    until(lambda: list(out.glob("games/*/*.games.json")) and len(dict(started())) == 2)

    family = psutil.Process(command.pid).children(recursive=True)
    assert set(dict(started())) < {process.pid for process in family}  # both are at work
    assert not [socket for process in family for socket in process.net_connections("inet")]
    command.send_signal(number)
    _, errors = command.communicate(timeout=30)
    assert command.returncode == status
    assert "Traceback" not in errors
    until(lambda: all(map(gone, family)), seconds=30)

    [resumed] = evaluate(dice, out=out, episodes=2000)
    assert resumed.summary.new_episodes < 2000
    assert resumed.games == evaluate(dice, out=tmp_path / "whole", episodes=2000)[0].games


def test_a_script_needs_no_main_guard_and_sees_no_banner(tmp_path):
    script = tmp_path / "my script.py"
    script.write_text(
        "import sys\n"
        "from pipeline.evaluation import RandomPolicy, evaluate\n"
        "from trainer import envs\n"
        "[result] = evaluate([RandomPolicy(envs.describe('catch'))], out='out', episodes=5)\n"
        "print(result.episodes, {'tensorflow', 'apache_beam'} & set(sys.modules))\n"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("5 set()\n", "")
