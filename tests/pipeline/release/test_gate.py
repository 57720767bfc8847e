"""The gate on real exports, real episodes and a real server."""

import shutil
import signal

import numpy as np
import psutil
import pytest

from dqn_core.backend import tf
from dqn_core.errors import DqnError, Stopped
from pipeline.evaluation import Evaluation
from pipeline.release import gate
from pipeline.release.gate import publish
from pipeline.release.probe import Probe
from serving.contract import MANIFEST_FILE, WARMUP_FILE, Manifest
from serving.history import Score
from serving.registry import Registry
from serving.server import Server
from tests.homes import NoProbe, add_version, contents, seal
from tests.models import catch_model, linear_model


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """At Catch, `good` and `twin` score 1, `weak` 0.4, `bad` -1 or so."""
    folder = tmp_path_factory.mktemp("models")
    recipes = {"good": (0, 0), "twin": (0, 1), "weak": (3, 0), "bad": (10, 0)}
    return {name: catch_model(folder / name, *recipe) for name, recipe in recipes.items()}


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path / "home")


@pytest.fixture(autouse=True)
def no_probe(monkeypatch):
    monkeypatch.setattr(gate, "Probe", NoProbe)


@pytest.fixture
def real_probe(no_probe, monkeypatch):
    monkeypatch.setattr(gate, "Probe", Probe)


@pytest.fixture
def no_episodes(monkeypatch):
    monkeypatch.setattr(gate, "evaluate", lambda *_, **__: pytest.fail("No episode is needed."))


def served(registry):
    """All that a server reads."""
    files = contents(registry.dir)
    return {path: files[path] for path in files if not path.name.startswith("registry")}


def test_a_first_version_must_beat_random_play(dqn, registry, models, real_probe):
    refusal = dqn("publish", models["bad"], "--name", "catch", status=3)
    assert (refusal["version"], refusal["changed"]) == (None, False)
    assert refusal["reason"].startswith("Refused. Not shown to be better than random play")
    assert served(registry) == {}
    result = dqn("publish", models["good"])
    assert (result["name"], result["version"], result["changed"]) == ("catch-v0", 1, True)
    assert "1.00 against -0." in result["reason"]
    assert "over 20 episodes" in result["reason"]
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

    # A retry gets the same answer, without an episode.
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(gate, "evaluate")
        assert dqn("publish", models["weak"], "--name", "catch", status=3) == refusal


def flip_a_bit(model):
    weights = bytearray((file := next(model.glob("variables/*.data-*"))).read_bytes())
    weights[0] ^= 1
    file.write_bytes(weights)


def test_few_episodes_or_a_damaged_reference_never_lower_the_bar(dqn, registry, models):
    score = Score(model_id=Manifest.read(models["good"]).id, seed=0, games=20, mean=1)
    add_version(registry, models["good"], "catch-v0", scores=[score])
    assert "over 5 episodes" in dqn("publish", models["twin"], "--episodes=5", status=3)["reason"]
    flip_a_bit(registry.path("catch-v0", 1))
    assert "live version 1 are missing or damaged" in dqn("status")["damage"][0]
    refusal = publish(models["weak"], home=registry.dir.parent)
    assert str(refusal).startswith("Refused. Not shown to be no worse than version 1, which is dam")
    assert str(refusal).endswith("Version 1 stays live as catch-v0.")
    assert dqn("publish", models["twin"])["version"] == 2
    assert dqn("status")["damage"] == []


def test_a_damaged_reference_with_no_score_is_refused_with_a_way_out(
    dqn, registry, models, no_episodes
):
    add_version(registry, models["good"], "catch-v0")
    flip_a_bit(registry.path("catch-v0", 1))
    assert "--force" in dqn("publish", models["weak"], status=3)["reason"]


def test_a_stopped_gate_resumes_and_its_verdict_keeps_the_episodes(registry, models):
    home, seen = registry.dir.parent, []
    add_version(registry, models["good"], "catch-v0")

    def stop(done, total, detail):
        if done == total == 300:
            raise Stopped("Stopped.", signal.SIGTERM)

    with pytest.raises(Stopped):
        publish(models["twin"], home=home, progress=stop)
    publish(models["twin"], home=home, progress=lambda *counts: seen.append(counts[:2]))
    assert [done for done, total in seen if done < total <= 300] == []
    verdict = registry.read().events[-1]
    kept = map(Evaluation.read, (home / verdict.evidence).iterdir())
    assert sorted((one.episodes, one.mean) for one in kept) == sorted(
        (score.games, score.mean) for score in verdict.scores
    )
    assert [score.games for score in verdict.scores] == [200, 200, 100]


RULE = """
import numpy as np

def follow(screen):
    ball = np.argwhere(screen[..., 0] == 255)[0][1]
    return int(np.sign(ball - np.flatnonzero(screen[-1, :, 0] == 128).mean())) + 1
"""


def test_a_first_version_can_be_given_a_higher_bar(dqn, registry, models, tmp_path, monkeypatch):
    (tmp_path / "catch_rules.py").write_text(RULE)
    monkeypatch.chdir(tmp_path)
    add_version(registry, models["good"], "other")
    bars = {
        "--min-score=0.9": "at or above the minimum of 0.9",
        "--against=other": "no worse than version 1 of other",
        f"--against={models['twin']}": "no worse than the model",
        "--against=catch_rules:follow": "no worse than the rule catch_rules:follow",
    }
    for option in list(bars)[::3]:
        refusal = dqn("publish", models["weak"], option, "--workers=1", status=3)
        assert f"Not shown to be {bars[option]}" in refusal["reason"]
    reason = dqn("publish", models["good"], *bars, "--workers=1")["reason"]
    assert all(f"Shown to be {claim}" in reason for claim in bars.values())


PAYING = """
import gymnasium
import numpy as np

class Paying(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(self.pay * (action == PAID)), True, False, {}

gymnasium.register("Paying-v0", Paying)
PAID = """


def test_it_plays_with_the_candidates_arguments_and_anew_in_an_edited_simulator(
    dqn, registry, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (simulator := tmp_path / "paying.py").write_text(PAYING + "0")
    model = linear_model(tmp_path / "model", "paying:Paying-v0", bias=[0, 9])
    manifest = Manifest.read(model)
    conditions = manifest.conditions.model_copy(update={"env_args": {"pay": 7}})
    (model / MANIFEST_FILE).write_text(
        manifest.model_copy(update={"conditions": conditions}).dump()
    )
    seal(model)
    assert "0.00 against" in dqn("publish", model, status=3)["reason"]
    simulator.write_text(PAYING + "2 - 1")
    assert "7.00 against" in dqn("publish", model)["reason"]
    assert len(registry.read().lineage("paying-v0").simulators()) == 2


def test_no_model_but_the_evaluated_one_goes_live(registry, models, no_episodes):
    with pytest.raises(DqnError, match="which was evaluated"):
        publish(models["weak"], home=registry.dir.parent, model_id=Manifest.read(models["good"]).id)
    assert registry.read().events == ()


def test_the_probe_keeps_the_callers_path_but_not_its_onednn(models, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/their/packages")
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    others = set(psutil.Process().children())
    with pytest.raises(KeyboardInterrupt), Probe(models["good"]):
        [probe] = set(psutil.Process().children()) - others
        environment = probe.environ()
        raise KeyboardInterrupt
    assert environment["PYTHONPATH"].endswith(":/their/packages")
    assert environment["TF_ENABLE_ONEDNN_OPTS"] == "0"


def test_episodes_are_played_outside_the_lock_and_judged_again_if_overtaken(registry, models):
    add_version(registry, models["bad"], "catch")

    def overtake(done, total, detail):
        if registry.pins() == {"catch": 1}:
            add_version(registry, models["good"], "catch")

    result = publish(models["twin"], home=registry.dir.parent, name="catch", progress=overtake)
    assert (result.version, result.refused) == (3, False)
    assert "no worse than version 2: 1.00 against 1.00" in result.reason
    assert "over 200 episodes" in result.reason
    assert not list(registry.dir.glob(".staging-*"))


def test_a_rollback_during_the_episodes_wins(registry, models):
    for name in ("bad", "weak"):
        add_version(registry, models[name], "catch")

    def roll_back(done, total, detail):
        registry.rollback("catch", 1)

    home = registry.dir.parent
    result = publish(models["good"], home=home, name="catch", force=True, progress=roll_back)
    assert (result.version, result.refused) == (1, True)
    assert registry.on_disk("catch") == {1, 2}


def test_the_same_model_saved_again_makes_no_version(dqn, registry, models, tmp_path, no_episodes):
    add_version(registry, models["good"], "catch")
    again = catch_model(tmp_path / "again", settings={"seed": 7})
    assert contents(again) != contents(models["good"])
    for live in (1, 2):
        result = dqn("publish", again, "--name", "catch")
        assert (result["version"], result["changed"]) == (live, False)
        assert registry.on_disk("catch") == set(range(1, live + 1))
        add_version(registry, models["twin"], "catch")


def test_force_overrides_no_hold_withdrawal_or_interface(
    dqn, registry, models, tmp_path, no_episodes
):
    def refusal(model):
        result = dqn("publish", model, "--name", "catch", "--force", status=3)
        assert registry.pins() == {"catch": result["version"]} == {"catch": 1}
        return result["reason"]

    add_version(registry, models["weak"], "catch")
    add_version(registry, models["good"], "catch")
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
    dqn, registry, models, tmp_path, real_probe, spoil, cause
):
    spoil(model := shutil.copytree(models["good"], tmp_path / "spoilt"))
    seal(model)  # so that the checksums do not give it away
    reason = dqn("publish", model, "--force", status=3)["reason"]
    assert cause in reason
    assert ".staging" not in reason
    assert served(registry) == {}


@pytest.mark.parametrize("ending", [signal.SIGSEGV, signal.SIGKILL])
def test_a_crash_condemns_the_model_but_a_kill_does_not(models, ending):
    others = set(psutil.Process().children())
    with (
        pytest.raises(gate.Unfit if ending == signal.SIGSEGV else DqnError),
        Probe(models["good"]),
    ):
        [probe] = set(psutil.Process().children()) - others
        probe.send_signal(ending)


def test_bad_input_is_refused_before_any_work(dqn, registry, models, tmp_path, no_episodes):
    assert "not an exported model" in dqn("publish", tmp_path, status=2)["error"]
    causes = {"--episodes=1": "at least 2", "--episodes=1e7": "1,000,000", "--workers=0": "workers"}
    causes |= {"--min-score=nan": "finite", "--against=nobody": "nothing called 'nobody'"}
    causes |= {"--against=no_module:act": "no_module", f"--against={tmp_path}": "not an exported"}
    for option, cause in causes.items():
        assert cause in dqn("publish", models["good"], option, status=2)["error"]
    assert (
        "--force" in dqn("publish", models["good"], "--force", "--min-score=0", status=2)["error"]
    )
    assert not registry.dir.exists()


def test_status_tells_what_the_server_has_really_loaded(dqn, registry, models):
    add_version(registry, models["good"], "catch")
    with Server(registry.config_file, port=0, poll_seconds=3600) as server:
        assert dqn("status", "--server", server.address)["problems"] == [
            "No run has succeeded yet."
        ]
        add_version(registry, models["twin"], "catch")
        add_version(registry, models["twin"], "new")
        found = dqn("status", "--server", server.address)
    assert [(model["version"], model["loaded"]) for model in found["models"]] == [(2, 1), (1, None)]
    assert "with version 1, but the live one is 2" in found["problems"][1]
    assert "not available" in dqn("status", "--server", server.address)["problems"][1]
