"""A user's files: where they are found, what stands for them, and how their faults are named."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from dqn_core.errors import BadInput
from serving.contract import TODAY, Conditions
from tests.trainer.envs.playing import make, own, play
from trainer import envs
from trainer.envs import links
from trainer.envs.generic import GymnasiumEnvironments

SIMULATOR = """
import gymnasium

class Shop(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        from shop_parts.prices import PRICE
        with open("demand.txt") as demand, open("sales.log", "a") as sales:
            sales.write("sold")
            return 0, PRICE * int(demand.read()), False, False, {}

gymnasium.register("Shop-v0", Shop)
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "shop", raising=False)
    Path("shop_parts").mkdir()
    Path("shop_parts/prices.py").write_text("PRICE = 2")
    Path("demand.txt").write_text("3")
    Path("shop.py").write_text(SIMULATOR)


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_an_edit_changes_the_fingerprint_and_what_is_played(shop, monkeypatch):
    def now(name="shop.py:shop"):
        with make(name) as environments:
            reward = play(environments, 1)[1].reward[0]
        return reward, envs.fingerprint(environments.interface, TODAY)

    first = now()
    Path("shop_parts/prices.py").write_text("PRICE = 2  # in euros")
    assert now() == first
    Path("shop_parts/prices.py").write_text("PRICE = 10")
    second = now()
    Path("demand.txt").write_text("40")
    third = now()
    monkeypatch.chdir("shop_parts")
    Path("demand.txt").write_text("500")
    rewards, fingerprints = zip(first, second, third, now("shop:Shop-v0"), strict=True)
    assert rewards == (6, 30, 400, 5000) and len(set(fingerprints)) == 4


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_the_fingerprint_is_the_one_that_was_stored_under_python_3_11(shop):
    assert envs.fingerprint(envs.describe("shop.py:shop"), TODAY) == "2b1633837d13bf1f"


def test_a_worker_plays_an_environment_that_only_a_script_registered(shop):
    worker = (
        "import sys, numpy; from trainer import envs; from serving.contract import TODAY\n"
        "envs.unpack(sys.argv[1])\n"
        "with envs.make_environments(envs.describe('Shop-v0'), TODAY, 1) as shop:\n"
        "    shop.reset(); print(shop.step(numpy.array([0])).reward)"
    )
    Path("script.py").write_text(
        f"{SIMULATOR}\n"
        "import shutil, subprocess, sys; from trainer import envs\n"
        "from serving.contract import TODAY\n"
        "parcel = envs.pack(envs.describe('Shop-v0'), TODAY)\n"
        "shutil.rmtree('shop_parts')\n"
        f"subprocess.run([sys.executable, '-c', {worker!r}, parcel], check=True)"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout == "[6.]\n", done.stderr


def test_a_file_that_starts_work_on_itself_is_refused_and_starts_no_endless_chain(shop):
    Path("eager.py").write_text(
        SIMULATOR.replace("Shop-v0", "Eager-v0")
        + "from trainer import envs\nenvs.describe('eager:Eager-v0')"
    )
    with pytest.raises(BadInput, match="starts work on it when it is imported"):
        envs.describe("eager:Eager-v0")


def test_a_file_that_is_missing_or_hidden_is_named(shop):
    Path("json.py").write_text(SIMULATOR)
    with pytest.raises(BadInput, match=r"json\.py has the name of an installed module"):
        envs.describe("json:Hidden-v0")
    with pytest.raises(BadInput, match="no file in"):
        envs.describe("shpo:Shop-v0")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("bare reset", "old Gym API"),
        ("four values", "old Gym API"),
        ("dtype", "float32 value 0.5 in 'observation', and its space has the dtype uint8"),
        ("late mask", "must from reset too"),
        ("crash", "was lost"),
    ],
)
def test_a_fault_that_shows_at_once_is_refused_before_any_work(fault, message):
    with pytest.raises(BadInput, match=f"{own('Broken')}.*{message}"):
        envs.describe(own("Broken"), env_args={"fault": fault})


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan", "returned nan in 'observation'"),
        ("nan reward", "returned the reward nan"),
        ("one number", r"returned the shape \(\) .* the shape \(3,\)"),
        ("connection", r"raised ConnectionResetError in step \(environments.py, line \d+\)"),
        ("exit", r"called sys.exit\(0\)"),
    ],
)
def test_a_later_fault_is_the_environments_own(fault, message):
    interface = envs.describe(own("Signpost")).model_copy(update={"env": own("Broken")})
    conditions = Conditions(env_args={"fault": fault, "after": 3})
    with (
        GymnasiumEnvironments(interface, conditions, 2) as environments,
        pytest.raises(envs.EnvironmentFault, match=f"{own('Broken')} {message}") as raised,
    ):
        play(environments)
    assert not isinstance(raised.value, OSError | BadInput)


@pytest.mark.parametrize("actors", [0, 1])
def test_a_hang_is_named_and_a_signals_handler_can_end_the_wait(actors, monkeypatch):
    monkeypatch.setattr("trainer.envs.actors.SECONDS_TO_CLOSE", 0.1)
    monkeypatch.setattr(links, "_GLANCE", 0.05)
    with make(own("Broken"), 1, {"fault": "hang", "after": 200}, actors=actors) as environments:
        play(environments, 200)
        threading.Timer(0.1, environments.hurry).start()
        with pytest.raises(envs.EnvironmentFault, match=f"{own('Broken')} hangs"):
            environments.step(np.array([0]))
