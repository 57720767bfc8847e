"""The gate on real exports, real games and a real server."""

import shutil
import signal

import numpy as np
import psutil
import pytest

from dqn_core.backend import tf
from dqn_core.errors import DqnError
from pipeline.release import gate
from pipeline.release.gate import publish
from serving.contract import WARMUP_FILE
from serving.registry import Registry
from serving.server import Server
from tests.homes import contents
from tests.models import catch_model, linear_model


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Players of Catch. `good` and `twin` score 1, `weak` about 0.4, `bad` worse than random."""
    folder = tmp_path_factory.mktemp("models")
    recipes = {"good": (0, 0), "twin": (0, 1), "weak": (3, 0), "bad": (10, 0)}
    return {name: catch_model(folder / name, *recipe) for name, recipe in recipes.items()}


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path / "home")


@pytest.fixture
def no_games(monkeypatch):
    monkeypatch.setattr(gate, "evaluate", lambda *_, **__: pytest.fail("No game is needed."))


def served(registry):
    """All that a server reads."""
    return {
        path: data for path, data in contents(registry.dir).items() if path.name != "registry.json"
    }


def test_a_first_version_must_beat_random_play(dqn, registry, models):
    refusal = dqn("publish", models["bad"], "--name", "catch", status=3)
    assert (refusal["version"], refusal["changed"]) == (None, False)
    assert "Not shown to be better than random play" in refusal["reason"]
    assert served(registry) == {}
    result = dqn("publish", models["good"])
    assert (result["name"], result["version"], result["changed"]) == ("catch-v0", 1, True)
    assert "1.00 against -0." in result["reason"]
    assert "over 20 games" in result["reason"]
    assert contents(registry.path("catch-v0", 1)) == contents(models["good"])


def test_the_reference_is_the_best_version_and_not_the_live_one(dqn, registry, models, tmp_path):
    dqn("publish", models["good"], "--name", "catch", "--force")
    assert dqn("publish", models["bad"], "--name", "catch", "--force")["version"] == 2
    assert [each["forced"] for each in dqn("status")["models"][0]["versions"]] == [True, True]
    before = served(registry)

    refusal = dqn("publish", models["weak"], "--name", "catch", status=3)
    assert "Not shown to be no worse than version 1" in refusal["reason"]
    assert "against 1.00 (random play: -0." in refusal["reason"]
    assert (refusal["version"], refusal["changed"]) == (2, False)
    assert served(registry) == before

    # A retry gets the same answer, without a game.
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(gate, "evaluate")
        assert dqn("publish", models["weak"], "--name", "catch", status=3) == refusal


def test_games_are_played_outside_the_lock_and_judged_again_if_overtaken(registry, models):
    registry.add(models["bad"], "catch")

    def overtake(done, total, detail):
        if registry.pins() == {"catch": 1}:
            registry.add(models["good"], "catch")

    result = publish(models["twin"], home=registry.dir.parent, name="catch", progress=overtake)
    assert (result.version, result.refused) == (3, False)
    assert "no worse than version 2: 1.00 against 1.00" in result.reason
    assert "over 100 games" in result.reason
    assert not list(registry.dir.glob(".staging-*"))


def test_a_rollback_during_the_games_wins(registry, models):
    for name in ("bad", "weak"):
        registry.add(models[name], "catch")

    def roll_back(done, total, detail):
        registry.rollback("catch", 1)

    home = registry.dir.parent
    result = publish(models["good"], home=home, name="catch", force=True, progress=roll_back)
    assert (result.version, result.refused) == (1, True)
    assert registry.on_disk("catch") == {1, 2}


def test_the_same_model_saved_again_makes_no_version(dqn, registry, models, tmp_path, no_games):
    registry.add(models["good"], "catch")
    again = catch_model(tmp_path / "again", settings={"seed": 7})
    assert contents(again) != contents(models["good"])
    for live in (1, 2):
        result = dqn("publish", again, "--name", "catch")
        assert (result["version"], result["changed"]) == (live, False)
        assert registry.on_disk("catch") == set(range(1, live + 1))
        registry.add(models["twin"], "catch")


def test_force_overrides_no_hold_withdrawal_or_interface(dqn, registry, models, tmp_path, no_games):
    def refusal(model):
        result = dqn("publish", model, "--name", "catch", "--force", status=3)
        assert registry.pins() == {"catch": result["version"]} == {"catch": 1}
        return result["reason"]

    registry.add(models["weak"], "catch")
    registry.add(models["good"], "catch")
    dqn("rollback", "catch")
    assert "dqn release catch" in refusal(models["twin"])
    dqn("release", "catch")
    assert "withdrew" in refusal(models["good"])
    assert "env: CartPole-v1 vs" in refusal(linear_model(tmp_path / "pole", "CartPole-v1"))


def spoil_weights(model):
    """NaN weights, in a checkpoint that is otherwise sound."""
    prefix = str(model / "variables" / "variables")
    reader = tf.train.load_checkpoint(prefix)
    names = list(reader.get_variable_to_shape_map())
    values = [reader.get_tensor(name) for name in names]
    values = [value if isinstance(value, bytes) else value * np.nan for value in values]
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=values
    )


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (spoil_weights, "not finite"),
        # This one plays well, but TF Serving would not load it.
        (lambda model: (model / WARMUP_FILE).write_bytes(b"torn" * 9), "warm-up"),
    ],
    ids=["NaN weights", "torn warm-up"],
)
def test_a_model_that_cannot_be_served_is_refused_even_by_force(
    dqn, registry, models, tmp_path, spoil, cause
):
    spoil(model := shutil.copytree(models["good"], tmp_path / "spoilt"))
    reason = dqn("publish", model, "--force", status=3)["reason"]
    assert cause in reason
    assert ".staging" not in reason
    assert served(registry) == {}


@pytest.mark.parametrize("ending", [signal.SIGSEGV, signal.SIGKILL])
def test_a_crash_condemns_the_model_but_a_kill_does_not(models, ending):
    others = set(psutil.Process().children())
    with (
        pytest.raises(gate.Unfit if ending == signal.SIGSEGV else DqnError),
        gate.Probe(models["good"]),
    ):
        [probe] = set(psutil.Process().children()) - others
        probe.send_signal(ending)


def test_bad_input_is_refused_before_any_work(dqn, registry, models, tmp_path, no_games):
    assert "not an exported model" in dqn("publish", tmp_path, status=2)["error"]
    causes = {"--episodes=1": "at least 2", "--episodes=1e7": "1,000,000", "--workers=0": "workers"}
    for option, cause in causes.items():
        assert cause in dqn("publish", models["good"], option, status=2)["error"]
    assert not registry.dir.exists()


def test_status_tells_what_the_server_has_really_loaded(dqn, registry, models):
    registry.add(models["good"], "catch")
    with Server(registry.config_file, port=0, poll_seconds=3600) as server:
        assert dqn("status", "--server", server.address)["problems"] == [
            "No run has succeeded yet."
        ]
        registry.add(models["twin"], "catch")
        registry.add(models["twin"], "new")
        found = dqn("status", "--server", server.address)
    assert [(model["version"], model["loaded"]) for model in found["models"]] == [(2, 1), (1, None)]
    assert "with version 1, but the live one is 2" in found["problems"][1]
    assert "not available" in dqn("status", "--server", server.address)["problems"][1]
