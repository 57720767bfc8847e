import subprocess
import sys

import pytest

from dqn_core.errors import BadInput
from trainer.envs import describe
from trainer.runs import capacity
from trainer.runs.plan import plan
from trainer.settings import config

CLEAN = 'env = "breakout"\nsteps = 1000000\n\n[learning]\nloss = "huber"\ndouble = true\n'


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.upper().replace("TRUE", "true").encode(),
        ("# Réglages de Zoë\n" + CLEAN.replace("\n", "  \n\t").replace('"h', '" h')).encode(),
        CLEAN.replace(" = ", "\u00a0= ").replace("break", "\uff42reak").encode(),
        CLEAN.replace("1000000", "1e6").replace("breakout", "ALE/Breakout-v5").encode(),
        CLEAN.replace("1000000", '"1,000,000"').replace("true", '"True"').encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_run(tmp_path, saved):
    (tmp_path / "clean.toml").write_text(CLEAN)
    (tmp_path / "saved.toml").write_bytes(saved)
    clean, typed = (plan(tmp_path / f"{name}.toml", home=tmp_path) for name in ("clean", "saved"))
    assert (typed.settings, typed.run.id) == (clean.settings, clean.run.id)
    assert (clean.settings.steps, clean.settings.learning.double) == (10**6, True)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"steps = 1\nSTEPS = 2\n", "steps is given twice"),
        (b"[learning]\ndiscount = 0,99\n", "line 2"),
        (b"format_version = 9\n", "format version 9"),
        (b"#" * 1_000_001, "no settings file"),
        (b"# nothing yet\n", "holds no settings"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, saved, cause):
    (tmp_path / "run.toml").write_bytes(saved)
    with pytest.raises(BadInput, match=cause):
        plan(tmp_path / "run.toml", home=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--env pnog", ["'pong'"]),
        ("--env=", ["empty"]),
        ("--preset natur", ["'nature2015'"]),
        ("--set replay.capcity=5", ["'replay.capacity'"]),
        ("--set learning_rate=0.1", ["'optimizer.learning_rate'"]),
        ("--set learning.discount=true", ["learning.discount"]),
        ("--set learning.discount=nan", ["learning.discount"]),
        ("--set learning.batch_size=1.5", ["learning.batch_size"]),
        ("--set emulators=2000", ["emulators", "1024"]),
        ("--set double", ["KEY=VALUE"]),
        ("--set replay.capacity=100", ["replay.warmup_steps", "replay.capacity"]),
        ("--steps 100", ["replay.warmup_steps", "steps (100)"]),
        ("--steps 1e4 --set steps=2e4", ["steps is given twice"]),
        ("--set seed=1 --set seed=2", ["seed is given twice"]),
        ("--set network.value_min=10", ["network.value_min", "network.value_max"]),
        ("--env CartPole-v1 --set conditions.sticky_actions=0.25", ["conditions.sticky_actions"]),
        ("--env Pendulum-v1", ["Discrete"]),
        ("--set network.pixel_gain=1e300", ["network.pixel_gain"]),
        ("--set network.head=quantiles", ["network.head", "qr"]),
        ("--set network.torso=no_such_file:torso", ["no_such_file"]),
        ("--target-score 5 --set validation.period=0", ["validation.period"]),
        ("--data missing.csv", ["missing.csv"]),
        ("--env no_such_package:Game-v0", ["no_such_package"]),
        ("--set replay.capacity=1e9", ["GB", "replay.capacity"]),
        ("--run-id ../outside", ["run id"]),
        ("--continue-from nothing", ["nothing"]),
        ("missing.toml", ["missing.toml"]),
    ],
)
def test_bad_input_is_refused_before_any_work(dqn, tmp_path, arguments, named):
    error = dqn("train", *arguments.split(), status=2)["error"]
    assert all(name in error for name in named), error
    assert not list(tmp_path.iterdir())


def test_a_replay_past_the_memory_limit_is_refused_with_one_that_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "memory_bytes", lambda: 4 * 10**9)
    with pytest.raises(BadInput, match=r"needs 8\.\d GB .* 4\.0 GB") as refusal:
        plan(home=tmp_path, preset="nature2015")
    fits = int(str(refusal.value).split("replay.capacity=")[-1].split()[0])
    plan(home=tmp_path, preset="nature2015", overrides={"replay.capacity": fits})
    with pytest.raises(BadInput):
        plan(home=tmp_path, preset="nature2015", overrides={"replay.capacity": fits + 1000})


def test_the_default_run_id_follows_the_recipe_alone(tmp_path):
    def run_id(**options):
        return plan(home=tmp_path, **options).run.id

    same = {"evaluation.episodes": 7, "checkpoint.seconds": 1}
    assert run_id() == run_id(env="PongNoFrameskip-v4", steps=1e6, overrides=same)
    others = [run_id(seed=1), run_id(env="boxing"), run_id(overrides={"learning.double": True})]
    assert len({run_id(), *others}) == 4


@pytest.mark.parametrize("preset", config.PRESETS)
@pytest.mark.parametrize("env", ["pong", "CartPole-v1"])
def test_stored_settings_read_back_and_serve_as_a_settings_file(tmp_path, preset, env):
    settings = config.resolve({"env": env, "preset": preset})
    (tmp_path / "config.toml").write_text(config.dump(settings))
    assert config.load(config.dump(settings), "It") == settings
    assert config.resolve(config.read(tmp_path / "config.toml")) == settings


def test_a_setting_takes_effect_whatever_the_preset_has_beside_it():
    def resolved(key, value):
        return config.resolve({key: value})

    assert resolved("network.atoms", 51).network.head_name == "c51"
    assert resolved("learning.loss", "huber").network.head_name == "scalar"
    assert resolved("optimizer.name", "RMSProp").optimizer.learning_rate == 5e-4
    assert resolved("optimizer.name", "Whitened_Adam").optimizer.learning_rate == 2e-3
    logged = {"data.path": "log.csv", "revision": 2}, describe("catch")
    assert config.resolve(*logged).learning.anneal_steps
    assert not config.resolve(logged[0] | {"learning.n_step": 2}, logged[1]).learning.anneal_steps


def test_arguments_keep_their_spelling_and_make_another_run(tmp_path):
    plain = plan(home=tmp_path, env="FrozenLake-v1")
    other = plan(home=tmp_path, env="FrozenLake-v1", env_args={"map_name": "8x8"})
    assert other.run.id != plain.run.id
    assert other.layout.parts[0].encoded_shape == (64,)
    typed = {"Conditions": {"Env-Args": {"maxSpeed": {"a.b": 1}}}}
    assert config.changes(typed) == {"conditions.env_args.maxSpeed": {"a.b": 1}}


def test_help_and_refusals_load_no_tensorflow(tmp_path):
    program = """
import sys
from pipeline.cli import main
for arguments in ["--help"], ["status"], ["run", "--set", "x=1"], ["train", "--steps", "1"]:
    try:
        main(arguments)
    except SystemExit as ended:
        print(ended.code, file=sys.stderr)
import dqn
assert not {"tensorflow", "apache_beam", "numba", "matplotlib"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stderr.split(b"\n") if line.isdigit()] == b"0 0 2 2".split()
