"""An export in the C++ loader, with none of our code."""

from pathlib import Path

import numpy as np
import pytest
from grpc import StatusCode

from dqn_core.backend import tf
from serving.policy import Policy
from tests import models
from tests.serving.stock_loader import in_c
from trainer.runs.training import train

ROOT = Path(__file__).parents[2]
EXAMPLES = [path.parent for path in ROOT.glob("examples/*/saved_model.pb")]


@pytest.mark.parametrize(
    ("source", "onednn"),
    [("2015", "0"), ("2015", "1"), ("trained", "0"), *((example, "0") for example in EXAMPLES)],
)
def test_it_answers_as_in_python_and_refuses_other_shapes(tmp_path, source, onednn):
    if source == "trained":
        overrides = {"replay.warmup_steps": 200, "replay.capacity": 1000}
        model_dir = train(home=tmp_path, env="catch", steps=600, overrides=overrides).model_dir
    else:
        model_dir = models.nature_model(tmp_path / "model") if source == "2015" else source
    policy = Policy(model_dir)
    height, width, depth = policy.manifest.interface.observation_shape
    shapes = [
        (3, height, width, depth),
        # Without a check in the graph, convolutions answer the next two with an action.
        (1, height + 1, width + 1, depth),
        (1, height, width, 2 * depth),
        (1, depth, height, width),
        (height, width, depth),
    ]
    batches = [np.random.default_rng(0).integers(0, 256, shape, np.uint8) for shape in shapes]
    (code, q_values), *refusals = in_c(policy, batches, tmp_path, onednn)
    assert code == 0, q_values
    assert np.ptp(q_values) > 0.01
    np.testing.assert_allclose(q_values, policy(batches[0])[1].ravel(), atol=1e-4)
    for code, message in refusals:
        assert code == StatusCode.INVALID_ARGUMENT.value[0]
        assert f"expected shape [?,{height},{width},{depth}]" in message


def test_it_gives_no_q_value_that_is_not_finite(tmp_path):
    weights = tf.Variable(tf.fill([4, 2], 2.0))
    models._export(tmp_path / "model", "CartPole-v1", lambda x: x @ weights, [weights], {}, {})
    batches = [np.float32([[0, value, 0, 0]]) for value in (1, 3.4e38, np.nan)]
    fine, overflows, undefined = in_c(Policy(tmp_path / "model"), batches, tmp_path)
    assert fine == [0, [2, 2]]
    assert overflows[0] == undefined[0] == StatusCode.INVALID_ARGUMENT.value[0]
    assert "A Q-value is not finite" in overflows[1]
    assert "observation is not finite" in undefined[1]
