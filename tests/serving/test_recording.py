import io

import numpy as np
import pyarrow.parquet as pq
import pytest

from dqn_core.errors import BadInput
from serving.contract import Input, Interface
from serving.frames import push_frame
from serving.observations import noise
from serving.recording import (
    RecordedStep,
    RecordingHeader,
    RecordingWriter,
    read_header,
    read_steps,
)


def interface(shape=(), dtype="float32", **more):
    plain = {"env": "E-v0", "atari": False, "frame_skip": 1, "full_action_space": False}
    return Interface(
        **plain, actions=("0", "1"), observation_shape=shape, observation_dtype=dtype, **more
    )


def written(interface, batch):
    writer = RecordingWriter(RecordingHeader(interface=interface, model="m"))
    for step, row in enumerate(batch):
        writer.add(RecordedStep("e", step, row, step % 2, step / 3, step == 4, False, 0.5, 3))
    return writer.finish()


def read(content):
    groups = list(read_steps(io.BytesIO(content), "The file"))
    return {
        name: np.concatenate([group[name] for group in groups]) for name in RecordedStep._fields
    }


PARTS = (
    Input(name="eye", path=("eye",), shape=(5, 4, 3), dtype="uint8"),
    Input(name="arm.0", path=("arm", 0), shape=(), dtype="int64"),
)


@pytest.mark.parametrize(
    "kind",
    [
        interface((), "int64", categories={"observation": ((-3, 9),)}),
        interface((2, 3), masked=True),
        interface((128,), "uint8"),
        interface(parts=PARTS, masked=True),
    ],
)
def test_any_interface_reads_back_exactly(kind):
    content = written(kind, batch := noise(kind, 5))
    assert read_header(io.BytesIO(content), "The file").interface == kind
    steps = read(content)
    np.testing.assert_array_equal(steps["observation"], batch, strict=True)
    assert steps["reward"].tolist() == [step / 3 for step in range(5)]
    assert steps["terminated"].tolist() == [False] * 4 + [True]


def test_each_frame_of_a_stack_is_stored_about_once():
    frames = np.random.default_rng(0).integers(256, size=(320, 84, 84), dtype=np.uint8)
    stacks = [np.zeros((84, 84, 4), np.uint8)]
    for frame in frames:
        stacks.append(push_frame(stacks[-1], frame))
    content = written(interface((84, 84, 4), "uint8"), stacks)
    np.testing.assert_array_equal(read(content)["observation"], stacks)
    assert len(content) < 1.2 * frames.nbytes


def test_no_flipped_bit_or_cut_gives_other_steps():
    kind = interface((2,), masked=True)
    content = written(kind, noise(kind, 5))
    right, rng = read(content), np.random.default_rng(0)
    damaged = [content[:size] for size in (0, 100, len(content) - 1)]
    for place in range(len(content)):
        damaged.append(flipped := bytearray(content))
        flipped[place] ^= 1 << rng.integers(8)
    for one in damaged:
        try:
            steps = read(one)
        except BadInput as error:
            assert str(error).startswith("The file")
            continue
        assert all(np.array_equal(steps[name], right[name]) for name in right)


def test_a_file_that_was_filtered_with_pyarrow_still_reads():
    kind = interface((2,))
    table = pq.read_table(io.BytesIO(written(kind, batch := noise(kind, 5))))
    pq.write_table(table.slice(1), saved := io.BytesIO())
    np.testing.assert_array_equal(read(saved.getvalue())["observation"], batch[1:])
