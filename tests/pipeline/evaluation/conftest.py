import time
from pathlib import Path

import pytest

from pipeline.evaluation import RandomPolicy
from trainer import envs

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def catcher(tmp_path_factory):
    """Catches seven balls in ten."""
    from tests.models import catch_model

    return catch_model(tmp_path_factory.mktemp("models") / "a catcher é", blind_columns=3)


@pytest.fixture(scope="session")
def dice():
    return RandomPolicy(envs.describe("tests.toys:Dice-v0"))


@pytest.fixture(scope="session")
def shelf():
    return envs.describe("tests.toys:Shelf-v0")


@pytest.fixture(scope="session")
def shopper(shelf, tmp_path_factory):
    """Takes the dearest item that the mask allows."""
    from tests.models import _export, tf

    worth = tf.Variable(tf.range(4.0))

    def q_function(parts):
        return worth + 0 * tf.cast(parts["day"], tf.float32)[:, None]

    folder = tmp_path_factory.mktemp("models") / "shopper"
    return _export(folder, shelf, q_function, [worth], {"shelf": 1}, None)


@pytest.fixture
def started(tmp_path, monkeypatch):
    """A function that lists the process and the seed of each episode of dice started so far."""
    log = tmp_path / "dice.log"
    log.touch()
    monkeypatch.setenv("DICE_LOG", str(log))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return lambda: [tuple(map(int, line.split())) for line in log.read_text().splitlines()]


@pytest.fixture(scope="session")
def until():
    def wait(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    return wait
