import gymnasium
import numpy as np
import pytest

from dqn_core.errors import BadInput
from serving.contract import TODAY, Conditions
from trainer import envs
from trainer.envs.single import seeded_environments


@pytest.mark.parametrize(
    ("spellings", "name"),
    [
        (["pong", " Pong ", "ALE/Pong-v5", "PongNoFrameskip-v4", "ale_py:ALE/Pong-v5"], "pong"),
        (
            ["SpaceInvaders", "space invaders", "space-invaders", "SpaceInvaders-v4"],
            "space_invaders",
        ),
        (["Ms. Pac-Man", "MsPacmanDeterministic-v4"], "ms_pacman"),
        (["Q*bert"], "qbert"),
        (["Montezuma's Revenge", "MontezumaRevenge"], "montezuma_revenge"),
        (["cartpole", "CartPole-v1", "cartpole-v1"], "CartPole-v1"),
    ],
)
def test_any_usual_spelling_is_the_same_game(spellings, name):
    assert {envs.canonical_name(spelling) for spelling in spellings} == {name}


def test_a_step_is_four_frames_and_a_stuck_game_ends_at_the_cap():
    interface = envs.describe("BreakoutNoFrameskip-v4")
    with envs.make_environments(interface, Conditions(max_frames=400), 1) as games:
        games.reset(np.array([0]))
        steps = [games.step(np.array([0])) for _ in range(100)]
    assert [bool(step.truncated[0]) for step in steps] == [False] * 99 + [True]
    assert not steps[-1].terminated[0]


def test_stacks_are_those_of_gymnasiums_own_wrappers():
    env = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1, repeat_action_probability=0)
    env = gymnasium.wrappers.AtariPreprocessing(env, noop_max=0)
    env = gymnasium.wrappers.FrameStackObservation(env, 4, padding_type="zero")
    conditions = Conditions(sticky_actions=0, noop_max=0)
    with envs.make_environments(envs.describe("pong"), conditions, 1) as games:
        ours, theirs = games.reset(np.array([0])), env.reset(seed=0)[0]
        for action in np.random.default_rng(0).integers(6, size=80):
            assert np.array_equal(ours[0], np.moveaxis(theirs, 0, -1))
            ours, theirs = games.step(np.array([action])).observation, env.step(action)[0]


def test_an_action_out_of_range_is_refused_not_sent():
    with envs.make_environments(envs.describe("pong"), TODAY, 1) as games:
        games.reset()
        with pytest.raises(ValueError, match=r"0\.\.5"):
            games.step(np.array([6]))


def test_ram_modes_and_difficulties_are_those_of_ale_pys_own_environment():
    arguments = {"obs_type": "ram", "mode": 8, "difficulty": 1}
    interface = envs.describe("breakout", env_args=arguments)
    conditions = Conditions(sticky_actions=0, noop_max=0, env_args=arguments)
    env = gymnasium.make("ale_py:ALE/Breakout-v5", repeat_action_probability=0, **arguments)
    with envs.make_environments(interface, conditions, 1) as games:
        ours, theirs = games.reset(np.array([0])), env.reset(seed=0)[0]
        for action in np.random.default_rng(0).integers(4, size=80):
            assert np.array_equal(ours[0], theirs)
            ours, theirs = games.step(np.array([action])).observation, env.step(action)[0]
    with pytest.raises(BadInput, match=r"one of \[0, 4, 8"):
        envs.describe("breakout", env_args={"mode": 1})


def test_an_id_registered_on_ale_pys_class_is_taken_as_it_is():
    interface = envs.describe("tests.environments:PongMemory-v0")
    assert not interface.atari and interface.observation_shape == (128,)


def test_a_mode_is_trained_on_the_frames_that_evaluation_sees():
    conditions = Conditions(env_args={"mode": 1})
    interface = envs.describe("pong", env_args=conditions.env_args)
    seeds, actions = np.array([3, 4]), np.array([2, 3])
    with envs.make_environments(interface, conditions, 2) as training:
        evaluation = seeded_environments(interface, conditions, 2)
        assert np.array_equal(training.reset(seeds), evaluation.reset(seeds))
        evaluation.keep(np.array([False, True]))
        for _ in range(20):
            ours, theirs = training.step(actions), evaluation.step(actions[1:])
            assert np.array_equal(ours.observation[1:], theirs.observation)
