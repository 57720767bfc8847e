"""Reading logs: every format gives one log, and a bad cell is refused with its row."""

import gzip
import json
import re
import subprocess
import sys

import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dqn_core.errors import BadInput
from serving.recording import RecordedStep, RecordingHeader, RecordingWriter
from trainer.envs import describe
from trainer.experience.logs import read, reading, tables

CLEAN = """\
episode,observation.stock,observation.day,action,reward,terminated,probability
1,10,0,wait,1.5,false,0.5
1,7.25,1,order,-2,true,0.25
2,3,0,order,4,false,0.75
2,8,1,wait,1234.5,false,1
"""
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def log_of(tmp_path):
    def log_of(text, name="a [log].csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / name, **options)

    return log_of


def lines(*rows):
    return "\n".join(rows) + "\n"


def record(path, interface, steps):
    writer = RecordingWriter(RecordingHeader(interface=interface, model="model"))
    for step in steps:
        writer.add(RecordedStep(*step))
    path.write_bytes(writer.finish())


def test_a_table_gives_its_interface_and_rows(log_of):
    log = log_of(CLEAN)
    assert (log.interface.env, log.interface.actions) == ("log", ("order", "wait"))
    assert [one.path for one in log.interface.parts] == [("day",), ("stock",)]
    rows = zip(
        *(log.observations["stock"], log.actions, log.rewards, log.probabilities),
        *(log.first, log.terminated, log.truncated),
        strict=True,
    )
    assert sorted(rows) == [
        (3, 0, 4, 0.75, True, False, False),
        (7.25, 0, -2, 0.25, False, True, False),
        (8, 1, 1234.5, 1, False, False, True),
        (10, 1, 1.5, 0.5, True, False, False),
    ]
    assert sorted(log.scores) == [-0.5, 1238.5]


SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": re.sub(r"(\d)\.", r"\1,", CLEAN.replace(",", ";")),
    "capitals": CLEAN.replace("false", "FALSE").replace("true", "1").replace("reward", "Reward"),
    "padding": CLEAN.replace(",", " , "),
    "empty rows": lines(HEADER, "", ROWS[0], ",,,,,,", "  ", *ROWS[1:], "", ""),
    "title": lines("Decisions, March", "", CLEAN),
    "interleaved": lines(HEADER, ROWS[2], ROWS[0], ROWS[3], ROWS[1]),
    "joined": lines(HEADER, *ROWS[:2], HEADER, *ROWS[2:]),
    "other columns": lines(f"step,{HEADER}", *(f'"two\nlines",{row}' for row in ROWS)),
    "episodes as floats": re.sub(r"(?m)^(\d),", r"\1.0,", CLEAN),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_is_the_same_log(log_of, text):
    assert log_of(text).digest == log_of(CLEAN).digest


def test_formats_folders_and_other_names_give_the_same_log(log_of, tmp_path):
    clean = log_of(CLEAN).digest
    assert log_of(CLEAN.replace("1.5", "1.6")).digest != clean
    assert log_of(gzip.compress(CLEAN.encode()), "log.csv.gz").digest == clean
    renamed = CLEAN.replace("reward", "Net profit").replace("observation.day", "day")
    columns = {"reward": "Net profit", "observation.day": "day"}
    assert log_of(renamed, columns=columns).digest == clean

    folder = tmp_path / "logs*"
    folder.mkdir()
    (folder / "part-2.csv").write_text(lines(HEADER, *ROWS[:3]))
    (folder / ".draft.csv").write_text("half a")
    last = {"episode": 2.0, "observation": {"day": 1, "stock": 8}, "action": "wait"}
    last |= {"reward": 1234.5, "terminated": False, "probability": 1}
    pq.write_table(pa.Table.from_pylist([last]), folder / "part-10.parquet")
    assert read(folder).digest == clean


def test_each_file_of_a_folder_may_count_its_episodes_afresh(tmp_path):
    for day in ("monday", "tuesday"):
        (tmp_path / f"{day}.csv").write_text(lines(HEADER, *ROWS[:2]))
    assert read(tmp_path).first.tolist() == [True, False, True, False]


REFUSED = {
    "row 3: reward is 'NaN'": CLEAN.replace("-2", "NaN"),
    "row 3: reward is '1e39'": CLEAN.replace("-2", "1e39"),
    "row 4: observation.stock is empty": CLEAN.replace("2,3,", "2,,"),
    "row 6: observation.stock is 'many'": lines(HEADER, "", " ", *ROWS).replace(
        ROWS[1], f"\n{ROWS[1]}".replace("7.25", "many")
    ),
    "row 3: action is 'NaN'": CLEAN.replace("1,order", "1,NaN"),
    "row 3: terminated is 'maybe'": CLEAN.replace("true", "maybe"),
    "row 2: probability is '0'": CLEAN.replace("0.5\n", "0\n"),
    "row 5: reward is '1,234'": CLEAN.replace("1234.5", '"1,234"'),
    "row 4: reward is '4.000'": SAVED["decimal commas"].replace(";4;", ";4.000;"),
    "row 5: it has 3 cells": lines(HEADER, *ROWS[:3], "2,8,1"),
    "row 3: its episode has already ended": lines(HEADER, ROWS[1], ROWS[0]),
    "no column 'terminated'": CLEAN.replace("terminated", "done"),
    "two columns for reward": CLEAN.replace("probability", "REWARD"),
    "'wait' and 'Wait'": CLEAN.replace("1,wait", "1,Wait"),
    "has no rows": HEADER + "\n",
    "is empty": "",
    "CSV in UTF-8": CLEAN.encode("utf-16"),
    "is damaged": b"PAR1 and then cut short",
}


@pytest.mark.parametrize(("message", "text"), REFUSED.items(), ids=REFUSED)
def test_a_bad_file_is_refused_with_the_cause(log_of, message, text):
    with pytest.raises(BadInput, match=re.escape(message)):
        log_of(text)


def test_rows_are_counted_across_blocks(log_of, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_BYTES", 256)
    rows = [" " if row % 7 == 0 else f"{row},1,0,wait,1,true,1" for row in range(2, 200)]
    with pytest.raises(BadInput, match="row 200: reward"):
        log_of(lines(HEADER, *rows, "200,1,0,wait,inf,true,1"))


def test_lists_masks_and_states(log_of):
    header = "episode;observation;action;reward;terminated;action_mask"
    rows = ["a;[[1, 2], [3, 4]];0;1;0;[1, 0, 1]", "a;[[5. 6.] [7. 8e0]];1;1;1;[ True True False]"]
    log = log_of(lines(header, *rows))
    assert log.observations["observation"].tolist() == [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]
    assert log.observations["action_mask"].tolist() == [[1, 0, 1], [1, 1, 0]]
    assert log.interface.actions == ("0", "1", "2")
    with pytest.raises(BadInput, match=r"row 3: observation is .* a list of 4"):
        log_of(lines(header, rows[0], "a;[1, 2, 3];0;1;0;[1, 1, 1]"))
    with pytest.raises(BadInput, match="row 2: the action is one that action_mask forbids"):
        log_of(lines(header, "a;1;1;1;0;[1, 0]"))
    states = log_of(lines(header, "a;3;0;1;0;", "a;15;2;1;1;"))
    assert states.interface.categories == {"observation": ((0, 16),)}
    assert (states.observations.tolist(), states.actions.tolist()) == ([3, 15], [0, 2])


def test_a_log_conforms_to_a_given_interface(log_of):
    cartpole = describe("CartPole-v1")
    header = (
        "episode,observation.3,observation.2,observation.1,observation.0,action,reward,terminated"
    )
    log = log_of(lines(header, "0,4,3,2,1,1,1,1"), interface=cartpole)
    assert (log.interface, log.observations.tolist()) == (cartpole, [[1, 2, 3, 4]])
    with pytest.raises(BadInput, match="row 2: action is '2', and must be one of 0, 1"):
        log_of(lines(header, "0,4,3,2,1,2,1,1"), interface=cartpole)
    with pytest.raises(BadInput, match="no column 'observation'"):
        log_of(CLEAN, interface=cartpole)


def test_an_episode_keeps_its_side_as_the_log_grows(log_of):
    def held_out(episodes):
        log = log_of(lines(HEADER, *(f"{name},0,0,wait,{name},1,1" for name in episodes)))
        assert sorted([*log.training().rewards, *log.held_out().rewards]) == sorted(episodes)
        return sorted(log.held_out().rewards)

    early, later = held_out(range(20)), held_out(range(999, -1, -1))
    assert (
        early == later[: len(early)] == [0, 17, 18, 19]
    )  # stored models rely on these very episodes
    assert 200 < len(later) < 300


def test_a_log_beyond_memory_is_refused_from_its_first_block(log_of, monkeypatch):
    monkeypatch.setattr(reading, "memory_bytes", lambda: reading.PROCESS_BYTES + 15_300)
    monkeypatch.setattr(tables, "BLOCK_BYTES", 256)
    with pytest.raises(BadInput, match=r"about 1,002 rows.* About 100 rows would fit"):
        log_of(lines(HEADER, *[ROWS[0]] * 1000, "never read"))


def test_recorded_steps_are_put_in_order_and_count_once(tmp_path):
    cartpole = describe("CartPole-v1")

    def steps(episode, *numbers):
        return [(episode, n, np.full(4, n), 1, n, False, False, 0.5) for n in numbers]

    record(tmp_path / "a.parquet", cartpole, steps("x", 2, 3, 5) + steps("lost its start", 7))
    record(tmp_path / "b.parquet", cartpole, steps("x", 0, 1, 2))
    log = read(tmp_path)
    assert (log.interface, log.rewards.tolist()) == (cartpole, [0, 1, 2, 3])
    assert not log.truncated.any()
    with pytest.raises(BadInput, match="recorded with another interface"):
        read(tmp_path, interface=cartpole.model_copy(update={"env": "Other-v0"}))


def test_atari_stacks_come_back_from_single_frames(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(9, 84, 84), dtype=np.uint8)
    frames[:3] = 0
    stacks = np.stack([np.moveaxis(frames[step : step + 4], 0, -1) for step in range(6)])
    steps = [(str(e), n, stacks[n], 0, 0, n == 5, False, 1) for e in range(9) for n in range(6)]
    record(tmp_path / "pong.parquet", describe("pong"), steps)
    log = read(tmp_path).training()
    assert log.observations.frames.shape == (54, 84, 84)
    assert np.array_equal(log.observations[6:12], stacks)
    assert np.array_equal(log.observations[7], stacks[1])


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_minari_data_set(tmp_path, data_format):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    spec = gymnasium.spec("Blackjack-v1")
    storage = MinariStorage.new(tmp_path / "data", env_spec=spec, data_format=data_format)
    episode = EpisodeBuffer(
        observations=([12, 19, 19], [4, 4, 4], [0, 1, 1]),
        actions=[1, 0],
        rewards=[0.0, 1.0],
        terminations=[False, True],
        truncations=[False, False],
    )
    storage.update_episodes([episode])
    log = read(tmp_path)
    assert log.interface == describe("Blackjack-v1")
    assert log.observations.tolist() == [(12, 4, 0), (19, 4, 1)]
    assert (log.actions.tolist(), log.terminated.tolist()) == ([1, 0], [False, True])

    metadata = json.loads((tmp_path / "data/metadata.json").read_text())
    del metadata["action_space"]
    (tmp_path / "data/metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(BadInput, match="lacks the spaces"):
        read(tmp_path)


def test_reading_loads_no_tensorflow():
    check = "import sys, trainer.experience.logs; assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
