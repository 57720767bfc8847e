import sys

import imageio_ffmpeg
import numpy as np
import pytest

from pipeline.play import play
from serving.policy import Policy
from serving.server import Server
from tests import models
from tests.servers import model
from tests.serving.client.stock import PAIRS, Stock, running
from trainer import envs


def test_an_episode_through_the_server_is_the_one_that_the_model_plays_in_process(dqn, tmp_path):
    policy = Policy(model())
    with envs.make_environments(policy.manifest.interface, policy.manifest.conditions, 1) as game:
        steps = [game.step(policy(game.reset(np.array([7])))[0])]
        while not steps[-1].ended[0]:
            steps.append(game.step(policy(steps[-1].observation)[0]))
    with Server(model(), port=0) as server:
        result = dqn("play", "--server", server.address, "--seed", 7)
    assert result["score"] == sum(step.reward[0] for step in steps)
    assert (result["steps"], result["name"], result["version"]) == (len(steps), "pong", 1)
    assert not result["truncated"]
    assert not (tmp_path / "home").exists()


@pytest.fixture(scope="module")
def catch_server(tmp_path_factory):
    with Server(models.catch_model(tmp_path_factory.mktemp("catch") / "model"), port=0) as server:
        yield server


def test_a_video_has_every_screen(catch_server, tmp_path):
    played = play(server=catch_server.address, video=tmp_path / "new é" / "game.mp4")
    assert (played.score, played.steps) == (1, 9)
    assert imageio_ffmpeg.count_frames_and_secs(played.video)[0] == played.steps + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--seed", -1], "seed must be"),
        (["--video", "game.gif"], ".mp4"),
        (["--model", "pong"], "no model 'pong'"),
        (["--env", "CartPole-v1"], "does not fit CartPole-v1"),
        (["--env-arg", "day=2027-01-01"], "env_args.day"),
        (["--timeout", 0], "timeout"),
        (["--ca-file", __file__], "PEM"),
    ],
)
def test_bad_input_is_named(dqn, catch_server, arguments, message):
    assert message in dqn("play", "--server", catch_server.address, *arguments, status=2)["error"]


SHOP = """
import gymnasium as gym
import numpy as np
from gymnasium import spaces

class Shop(gym.Env):
    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(day=spaces.Discrete(7), stock=spaces.Box(0, 9, (2,)))

    def __init__(self, days=2):
        self.days = days

    def show(self):
        return {"day": 6, "stock": np.float32([1, 2])}

    def action_masks(self):
        return [True, True, self.day % 2 == 0]

    def reset(self, *, seed=None, options=None):
        self.day = 0
        return self.show(), {}

    def step(self, action):
        self.day += 1
        return self.show(), float(action), self.day == self.days, False, {}

gym.register("Corner-v0", Shop)
"""


def test_a_users_environment_with_its_arguments_and_its_mask(dqn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corner_shop.py").write_text(SHOP)
    with Server(models.masked_model(tmp_path / "model"), port=0) as server:
        arguments = "--env", "corner_shop:Corner-v0", "--env-arg", "days=5"
        result = dqn("play", "--server", server.address, *arguments)
    assert (result["steps"], result["score"]) == (5, 2 + 1 + 2 + 1 + 2)
    assert result["conditions"]["env_args"] == {"days": 5}


@pytest.mark.parametrize("colon", [":", "\N{FULLWIDTH COLON}"])
def test_nothing_is_imported_on_a_servers_word(dqn, tmp_path, monkeypatch, colon):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "unasked.py").touch()
    interface = PAIRS.model_copy(update={"env": f"unasked{colon}CartPole-v1"})
    with running(Stock(interface)) as stock:
        error = dqn("play", "--server", stock.address, "--model", "pairs", status=2)["error"]
    assert "add: --env" in error
    assert "unasked" not in sys.modules
