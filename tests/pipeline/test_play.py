import imageio_ffmpeg
import numpy as np
import pytest

from pipeline.play import play
from serving.policy import Policy
from serving.server import Server
from tests import models
from tests.servers import model
from trainer import envs


def test_a_game_through_the_server_is_the_game_that_the_model_plays_in_process(dqn, tmp_path):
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
        (["--timeout", 0], "timeout"),
        (["--ca-file", __file__], "PEM"),
    ],
)
def test_bad_input_is_named(dqn, catch_server, arguments, message):
    assert message in dqn("play", "--server", catch_server.address, *arguments, status=2)["error"]
