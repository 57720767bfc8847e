"""The files are read as an application would read them, and given other observations."""

import shutil
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest

from dqn_core.backend import tf
from dqn_core.errors import DqnError
from pipeline.convert import MANIFEST_KEY, convert, to_onnx
from serving.contract import TODAY, Input, Interface, Manifest, Training
from serving.observations import noise
from serving.policy import Policy
from tests import models
from trainer import classic, envs
from trainer.export import export
from trainer.networks import HEADS, TORSOS
from trainer.networks.q_network import QNetwork
from trainer.settings.schema import NetworkSettings
from trainer.states import StateLayout

# isort: split
from tensorflow.lite.tools import flatbuffer_utils

ROOT = Path(__file__).parents[2]
CAR = gymnasium.make("MountainCar-v0").observation_space


def in_onnx(file, inputs):
    session = onnxruntime.InferenceSession(file)
    manifest = session.get_modelmeta().custom_metadata_map[MANIFEST_KEY]
    return *session.run(["action", "q_values"], inputs), manifest


def in_tflite(file, inputs):
    with warnings.catch_warnings(action="ignore"):  # that it has moved to a package of its own
        interpreter = tf.lite.Interpreter(model_content=file.read_bytes())
    outputs = interpreter.get_signature_runner()(**inputs)
    model = flatbuffer_utils.convert_bytearray_to_object(file.read_bytes())
    [entry] = [entry for entry in model.metadata if entry.name.decode() == MANIFEST_KEY]
    return outputs["action"], outputs["q_values"], model.buffers[entry.buffer].data.tobytes()


def assert_converts(model_dir, folder, batch=None):
    policy = Policy(model_dir, repeatable=False)
    interface = policy.manifest.interface
    batch = noise(interface, 3, high=1) if batch is None else batch
    expected_actions, expected = policy.run(batch)
    for kind, run in ("onnx", in_onnx), ("tflite", in_tflite):
        converted = convert(model_dir, folder / f"policy [é].{kind}")
        actions, q_values, manifest = run(converted.path, interface.split(batch))
        np.testing.assert_allclose(q_values, expected, rtol=1e-4, atol=1e-4, strict=True)
        np.testing.assert_array_equal(actions, expected_actions, strict=True)
        assert Manifest.parse(manifest, "It").id == policy.manifest.id


def export_function(model_dir, q_function, weights, interface):
    about = {"conditions": TODAY, "training": Training(steps=0, discount=1), "settings": {}}
    export(model_dir, q_function, weights, architecture={}, interface=interface, **about)


def test_atari_from_a_path_with_any_character(tmp_path):
    assert_converts(shutil.copytree(ROOT / "examples/pong", tmp_path / "a [1]*\\"), tmp_path)


def test_format_1(tmp_path):
    assert_converts(ROOT / "tests/fixtures/format-1/runs/sample/model", tmp_path)


def test_named_inputs_keep_their_names_and_the_mask_holds(tmp_path):
    parts = (
        Input(name="observation.0", path=(0,), shape=(), dtype="int64"),
        Input(name="Arm.angle", path=(1,), shape=(2,), dtype="float32"),
        Input(name="unused", path=(2,), shape=(1,), dtype="uint8"),
    )
    fields = models.SHOP.model_dump() | {"parts": parts, "categories": {parts[0].name: [(3, 3)]}}
    interface, weight = Interface(**fields), tf.Variable(tf.range(6.0)[None])

    def q_function(inputs):
        turned = inputs["Arm.angle"] @ tf.reshape(weight, [2, 3])
        return turned + tf.one_hot(inputs["observation.0"] - 3, 3)

    export_function(tmp_path / "m", q_function, [weight], interface)
    batch = noise(interface, 3)
    batch["action_mask"] = np.eye(3)
    assert_converts(tmp_path / "m", tmp_path, batch)


def own_torso(inputs):
    layers = tf.keras.layers
    flat = layers.Concatenate()([layers.Flatten()(one) for one in inputs.values()])
    return layers.Dropout(0.5)(layers.BatchNormalization()(layers.Dense(8, "gelu")(flat)))


# Stacked colour images beside a vector, a category and a mask.
CAMERA = Input(name="camera", path=("camera",), shape=(2, 24, 24, 3), dtype="uint8")
ROBOT = Interface(**models.SHOP.model_dump() | {"parts": (CAMERA, *models.SHOP.parts)})
SMALL = {"convolutions": [(4, 3, 2)], "hidden": [16], "normalise": True, "layer_norm": True}


@pytest.mark.parametrize(
    ("env", "design"),
    [
        *((models.SHOP, {"head": head, "dueling": True}) for head in HEADS),
        *((ROBOT, {"torso": torso, "convolution_norm": True}) for torso in TORSOS),
        (models.SHOP, {"torso": "tests.pipeline.test_convert:own_torso"}),
        ("pong", {"downsample": 3, "still_gain": 0.2}),
    ],
    ids=[*HEADS, *TORSOS, "own", "downsampled"],
)
def test_every_head_and_torso(env, design, tmp_path):
    interface = envs.describe(env) if isinstance(env, str) else env
    design = NetworkSettings(**SMALL | design)
    network = QNetwork(StateLayout(interface, design.downsample), design)
    rng = np.random.default_rng(0)
    for weight in network.trainable_weights:  # as after training, no bias is 0
        weight.assign_add(rng.normal(0, 0.1, weight.shape).astype(np.float32))
    export_function(tmp_path / "m", network.serve, network.parameters, interface)
    assert_converts(tmp_path / "m", tmp_path)


def test_q_values_near_zero_that_are_means_of_large_atoms(tmp_path):
    logits = tf.Variable(np.random.default_rng(0).normal(0, 1e-6, (3, 51)), dtype=tf.float32)

    def q_function(inputs):
        chances = tf.nn.softmax(tf.tanh(inputs["stock"][:, :1, None]) * logits)
        return tf.reduce_sum(chances * tf.linspace(-10.0, 10.0, 51), axis=2)

    export_function(tmp_path / "m", q_function, [logits], models.SHOP)
    assert convert(tmp_path / "m", tmp_path / "policy.onnx").max_error > 0


def export_classic(q, model_dir, env="MountainCar-v0"):
    q.weights = np.random.default_rng(0).normal(size=q.weights.size)
    classic.export_policy(classic.Result(q, "TD", discount=1, steps=0), model_dir, env)
    return model_dir


@pytest.mark.parametrize(
    "make",
    [
        lambda: classic.Linear(classic.TileCoding(CAR, 5, [70, 3]), 3),
        lambda: classic.Linear(classic.RadialBases(CAR, 4), 3),
        lambda: classic.Linear(classic.Fourier(CAR, 3), 3),
        lambda: classic.Network.dense(classic.Polynomials(CAR, 2), 3),
    ],
    ids=["tiles", "radial", "fourier", "network"],
)
def test_the_classic_features_within_and_beyond_their_bounds(make, tmp_path):
    states = np.random.default_rng(1).uniform(CAR.low * 1.3, CAR.high * 1.3, (100, 2))
    assert_converts(export_classic(make(), tmp_path / "m"), tmp_path, states.astype(np.float32))


def test_every_state_of_a_table(tmp_path):
    table = classic.Linear(classic.Table(gymnasium.spaces.Discrete(48)), 4)
    assert_converts(export_classic(table, tmp_path / "m", "CliffWalking"), tmp_path, np.arange(48))


def test_a_table_that_does_not_list_its_states_as_in_format_1(tmp_path):
    interface = envs.describe("FrozenLake-v1", masks=False)
    assert not interface.categories
    table = tf.Variable(np.random.default_rng(0).normal(size=(16, 4)), dtype=tf.float32)
    export_function(tmp_path / "m", lambda states: tf.gather(table, states), [table], interface)
    assert_converts(tmp_path / "m", tmp_path, np.arange(16))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return models.masked_model(tmp_path_factory.mktemp("shop") / "model")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda actions, q_values: (actions, q_values * np.float32(0.999)),
        lambda actions, q_values: (np.zeros_like(actions), q_values),
        lambda actions, q_values: (actions, q_values * np.nan),
        lambda actions, q_values: (actions, np.maximum(q_values, -1e9)),
        lambda actions, q_values: (actions, np.r_[q_values[:-1], q_values[-1:] + 1]),
    ],
    ids=["scaled", "actions", "nan", "mask", "one row"],
)
def test_a_file_that_answers_otherwise_is_not_written(shop, tmp_path, monkeypatch, spoil):
    def load_spoilt(content, load=to_onnx.load):
        run = load(content)
        return lambda inputs: spoil(*run(inputs))

    monkeypatch.setattr(to_onnx, "load", load_spoilt)
    (out := tmp_path / "policy.onnx").write_text("the last one")
    with pytest.raises(DqnError, match="differs from the SavedModel"):
        convert(shop, out)
    assert out.read_text() == "the last one"


def test_the_command(dqn, shop, tmp_path):
    result = dqn("convert", shop, "--out", out := tmp_path / "new" / "policy.ONNX")
    assert (result["path"], result["size"]) == (str(out), out.stat().st_size)
    assert [one["name"] for one in result["inputs"]] == ["day", "stock", "action_mask"]
    for model_dir, file, message in [
        (shop, "policy.pt", ".onnx or .tflite"),
        (shop, shop / "policy.onnx", "inside the model"),
        (tmp_path, "policy.onnx", "not an exported model"),
    ]:
        assert message in dqn("convert", model_dir, "--out", file, status=2)["error"]
