import json
import os
import shutil

import numpy as np
import pytest

from dqn_core.backend import tf
from dqn_core.errors import BadInput
from serving.contract import MANIFEST_FILE, WARMUP_FILE
from serving.observations import as_batch
from serving.policy import Policy, _never_alone
from serving.repeatable import Repeatable
from tests import models
from tests.servers import copy_of, model, right_q_values, stacks
from trainer import envs

WEIGHTS = "variables/variables.data-00000-of-00001"


@pytest.fixture(scope="module")
def policy():
    return Policy(model())


def test_usual_forms_of_a_stack_get_the_same_answer(policy):
    (stack,) = batch = stacks(1)
    forms = [batch, stack, stack.transpose(2, 0, 1), stack.tolist(), stack.astype(">i4"), [stack]]
    for given in forms:
        actions, q_values = policy(given)
        np.testing.assert_array_equal(q_values, right_q_values(batch))
        assert actions.tolist() == [q_values.argmax()]
    assert [answer.shape for answer in policy(batch[:0])] == [(0,), (0, 6)]


@pytest.mark.parametrize(
    "given",
    [
        stacks(1) / 255,
        stacks(1) > 0,
        stacks(1).astype(int) + 1,
        stacks(1).astype(np.int8),
        stacks(1)[0, :, :, 0],
        stacks(1)[..., :1],
        stacks(1)[None],
        np.zeros((210, 160, 3), np.uint8),
        np.zeros((1, 85, 85, 4), np.uint8),
        [stacks(1)[0], [1]],
        "frames",
        None,
    ],
    ids=lambda given: "",
)
def test_anything_else_is_told_what_is_wanted(policy, given):
    with pytest.raises(BadInput, match=r"takes uint8 \[N, 84, 84, 4\], and got"):
        policy(given)


def test_other_environments_take_their_own_observations():
    cartpole, lake = envs.describe("CartPole-v1"), envs.describe("FrozenLake-v1")
    np.testing.assert_array_equal(
        as_batch([0, 1, 2, 0.5], cartpole), np.float32([[0, 1, 2, 0.5]]), strict=True
    )
    assert as_batch(3, lake).tolist() == [3]
    assert as_batch([3, 4], lake).tolist() == [3, 4]
    for given in ([0, 0, 0, np.nan], [0, 0, 0, 1e300], 1.0):
        with pytest.raises(BadInput):
            as_batch(given, cartpole)


def test_a_row_has_the_very_same_q_values_in_any_batch(tmp_path):
    policy, batch = Policy(models.nature_model(tmp_path / "model"), threads=1), stacks(40)
    _, expected = policy(batch)
    for size in range(1, 20):
        rows = np.random.default_rng(size).permutation(40)[:size]
        np.testing.assert_array_equal(policy(batch[rows])[1], expected[rows])


def test_under_onednn_the_session_never_gets_a_lone_row(policy):
    sizes = []

    def fake(batch):
        sizes.append(len(batch))
        return batch[:, 0, 0, 0], batch[:, 0, 0]

    for run in (_never_alone(fake), Repeatable(fake, policy.manifest.interface)):
        np.testing.assert_array_equal(run(stacks(1))[1], stacks(1)[:, 0, 0])
    assert min(sizes) == 2


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "halved": halve,
    "flipped": flip_a_bit,
    "swapped": lambda path: shutil.copy(model("pong", 1) / MANIFEST_FILE, path),
}


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        *(
            (file, damage)
            for file in ("saved_model.pb", WEIGHTS, "variables/variables.index", MANIFEST_FILE)
            for damage in ("deleted", "emptied", "halved")
        ),
        (WEIGHTS, "flipped"),
        (WARMUP_FILE, "flipped"),
        (MANIFEST_FILE, "swapped"),
    ],
)
def test_a_damaged_model_is_refused_in_one_line(tmp_path, file, damage):
    copy = copy_of(model(), tmp_path)
    DAMAGE[damage](copy / file)
    with pytest.raises(BadInput) as raised:
        Policy(copy).warm_up()
    message = str(raised.value)
    assert str(copy) in message
    assert "\n" not in message
    assert "Graph execution error" not in message


@pytest.mark.parametrize("name", ["exp [1]", "a\\b * ?", "é %s #\n", os.fsdecode(b"caf\xe9")])
def test_any_character_may_stand_in_a_path(tmp_path, monkeypatch, name):
    model_dir = models.masked_model(tmp_path / name / name)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / name))
    policy = Policy(model_dir)
    policy.warm_up()
    assert policy({"day": 3, "stock": [1, 5]}, [True, False, True])[0].tolist() == [2]
    assert list((tmp_path / name).iterdir()) == [model_dir]


def test_a_newer_format_is_refused_by_name(tmp_path):
    manifest = copy_of(model(), tmp_path) / MANIFEST_FILE
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(BadInput, match="format version 99"):
        Policy(tmp_path / "copy")


def test_finite_weights_with_answers_that_are_not_are_refused(tmp_path):
    weight = tf.Variable(tf.zeros(2))
    models._export(tmp_path / "m", "CartPole-v1", lambda x: x[:, :2] / weight, [weight], {}, {})
    with pytest.raises(BadInput, match="not finite"):
        Policy(tmp_path / "m")
