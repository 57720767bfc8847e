from contextlib import closing

import cv2
import numpy as np
import pytest
from ale_py import ALEInterface, roms

from dqn_core.errors import BadInput
from serving.contract import Conditions
from serving.frames import FrameStacker
from trainer import envs


@pytest.mark.parametrize("game", ["pong", "space_invaders", "ms_pacman", "breakout", "carnival"])
def test_raw_screens_become_the_very_stacks_that_training_saw(game):
    interface = envs.describe(game)
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0)
    ale.loadROM(roms.get_rom_path(game))
    ale.reset_game()
    legal, colour, grey = ale.getMinimalActionSet(), FrameStacker(), FrameStacker()
    conditions = Conditions(sticky_actions=0, noop_max=0)
    with closing(envs.make_environments(interface, conditions, count=1)) as training:
        (expected,) = training.reset(np.array([0]))
        np.testing.assert_array_equal(colour.reset(ale.getScreenRGB()), expected, strict=True)
        grey.reset(ale.getScreenGrayscale())
        for action in np.random.default_rng(0).integers(len(legal), size=120):
            screens = []
            for _ in range(interface.frame_skip):
                ale.act(legal[action])
                screens.append((ale.getScreenRGB(), ale.getScreenGrayscale()))
            colours, greys = zip(*screens[-2:], strict=True)
            (expected,) = training.step(np.array([action])).observation
            np.testing.assert_array_equal(colour.step(*colours), expected)
            np.testing.assert_array_equal(grey.step(*greys), expected)


@pytest.mark.parametrize("has_opencv", [True, False])
def test_a_frame_is_opencvs_whatever_screens_came_before_it(has_opencv, monkeypatch):
    monkeypatch.setattr("serving.frames.find_spec", lambda name: has_opencv)
    rng, stacker = np.random.default_rng(0), FrameStacker()
    for height in (210, 250, 214, 230, 210):
        screen = np.zeros((height, 160), np.uint8, order="F")
        stacker.reset(screen)
        for count in rng.integers(80, size=100):
            screen[rng.integers(height, size=count)] = rng.integers(256, size=(count, 160))
            whole = cv2.resize(screen, (84, 84), interpolation=cv2.INTER_AREA)
            np.testing.assert_array_equal(stacker.step(screen, screen)[..., -1], whole)


def test_colours_that_do_not_decide_the_greys_are_refused():
    ale = ALEInterface()
    ale.loadROM(roms.get_rom_path("air_raid"))
    assert FrameStacker().reset(ale.getScreenGrayscale()).shape == (84, 84, 4)
    with pytest.raises(BadInput, match="grey screens"):
        FrameStacker().reset(ale.getScreenRGB())


def test_a_new_episode_forgets_the_last_and_other_images_are_refused():
    stacker, white = FrameStacker(), np.full((210, 160), 255, np.uint8)
    with pytest.raises(BadInput, match="reset"):
        stacker.step(white, white)
    stacker.reset(white)
    stacker.step(white, white)
    assert stacker.reset(white).max(axis=(0, 1)).tolist() == [0, 0, 0, 255]
    for image in (white / 255, white[:84, :84], np.stack([white] * 3)):
        with pytest.raises(BadInput, match="A raw screen is"):
            stacker.step(image, image)
