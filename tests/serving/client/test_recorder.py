import asyncio
import errno
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from dqn_core.errors import BadInput, DqnError
from serving import recording
from serving.client import AsyncClient, Client, spool
from serving.server import Server
from tests import models
from tests.servers import wait_until
from trainer.experience import logs


def rows_in(folder):
    files = sorted(folder.glob("*.parquet"))
    rows = [row for file in files for row in pq.read_table(file).to_pylist()]
    return sorted(rows, key=lambda row: (row["episode"], row["step"]))


def test_exploration_is_legal_and_as_likely_as_the_log_says(tmp_path):
    observation = {"day": 6, "stock": np.float32([0, 1])}  # the best action is 2, then 1
    with (
        Server(models.masked_model(tmp_path / "model"), port=0) as server,
        Client(server=server.address) as client,
        client.record(tmp_path / "log [é]", epsilon=0.5, seed=0) as recorder,
    ):
        assert client.act(observation | {"action_mask": [1, 1, 1]}) == 2
        assert client.predict([observation] * 2, [[1, 1, 0], [1, 0, 0]]).actions.tolist() == [1, 0]
        episode, taken = recorder.episode(), []
        for step in range(400):
            observation["stock"][0] = -step  # the same array every time
            taken.append(episode.act(observation, action_mask=[True, True, False]))
            episode.observe(step / 2, truncated=step == 399)
    assert np.bincount(taken) / 400 == pytest.approx([0.25, 0.75], abs=0.06)
    assert rows_in(recorder.folder) == [
        {
            "episode": episode.id,
            "step": step,
            "observation.day": 6,
            "observation.stock": [-step, 1],
            "action_mask": [1, 1, 0],
            "action": action,
            "reward": step / 2,
            "terminated": False,
            "truncated": step == 399,
            "probability": [0.25, 0.75][action],
            "version": 1,
        }
        for step, action in enumerate(taken)
    ]


def test_tasks_interleave_their_episodes_over_several_files(stock, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "ROWS_PER_GROUP", 16)
    monkeypatch.setattr(spool, "SECONDS_BETWEEN_WRITES", 0.01)
    stock.version = lambda: 7

    async def play(episode, number):
        for step in range(10):
            assert await episode.act([number, step + 5]) == 1
            episode.observe(number, terminated=step == 9)
        return episode.id

    async def main():
        async with (
            AsyncClient("pairs", stock.address) as client,
            await client.record(tmp_path, epsilon=0) as recorder,
        ):
            return await asyncio.gather(*(play(recorder.episode(), n) for n in range(5)))

    ids = asyncio.run(main())
    got = [
        (r["episode"], r["observation"], r["probability"], r["version"]) for r in rows_in(tmp_path)
    ]
    assert got == sorted((ids[n], [n, step + 5], 1, 7) for n in range(5) for step in range(10))
    assert len(list(tmp_path.iterdir())) == 4
    assert sorted(logs.read(tmp_path).scores) == [0, 10, 20, 30, 40]


@pytest.mark.parametrize("ending", ["kill", "exit"])
def test_a_program_that_never_closes_leaves_its_steps(stock, tmp_path, ending):
    program = """
import sys
from serving.client import Client
episode = Client("pairs", sys.argv[1]).record(sys.argv[2], epsilon=0.1).episode()
for step in range(20):
    episode.act([0, step])
    episode.observe(1)
sys.stdin.read()
"""
    command = [sys.executable, "-c", program, stock.address, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        if ending == "kill":
            try:
                wait_until(lambda: len(rows_in(tmp_path)) == 20)
            finally:
                process.kill()
    assert [row["step"] for row in rows_in(tmp_path)] == list(range(20))


def test_a_full_disk_loses_nothing_and_is_not_silent(stock, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(recording, "ROWS_PER_GROUP", 2)
    monkeypatch.setattr(spool, "SECONDS_BETWEEN_WRITES", 0.01)
    with Client("pairs", stock.address) as client, monkeypatch.context() as disk:
        disk.setattr(spool, "write_whole", full)
        recorder = client.record(tmp_path, epsilon=0)
        episode = recorder.episode()
        with pytest.raises(DqnError, match="No space left"):
            for accepted in range(10**5):
                episode.act([0, accepted])
                episode.observe(0)
        with pytest.raises(DqnError, match="No space left"):
            recorder.close()
    recorder.close()
    assert len(rows_in(tmp_path)) == accepted >= 64


def test_misuse_is_named(stock, tmp_path):
    shutil.copy(__file__, a_file := tmp_path / "file")
    with Client("pairs", stock.address) as client:
        for folder, epsilon, message in [
            (tmp_path, 5, "from 0 to 1"),
            (a_file, 0, "Cannot record"),
            ("s3://bucket/logs", 0, "local folder"),
        ]:
            with pytest.raises(BadInput, match=message):
                client.record(folder, epsilon=epsilon)
        with client.record(tmp_path, epsilon=0) as recorder:
            episode, late = recorder.episode(), recorder.episode()
            with pytest.raises(BadInput, match="Call act"):
                episode.observe(1)
            episode.act([0, 1])
            with pytest.raises(BadInput, match="Call observe"):
                episode.act([0, 1])
            for reward in np.nan, None, "1":
                with pytest.raises(BadInput, match="finite number"):
                    episode.observe(reward)
            episode.observe(np.float32(1), np.True_)
            with pytest.raises(BadInput, match="has ended"):
                episode.act([0, 1])
        late.act([0, 1])
        with pytest.raises(BadInput, match="closed"):
            late.observe(0)
    assert len(rows_in(tmp_path)) == 1
