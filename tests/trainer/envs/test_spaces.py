"""Observations and masks, from an environment to a batch's rows and back."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from dqn_core.errors import BadInput
from serving.contract import TODAY, Conditions
from serving.observations import as_batch
from tests.trainer.envs.playing import make, own, play
from trainer import envs
from trainer.envs.faults import Misfit
from trainer.envs.screens import replay
from trainer.envs.spaces import Rows, interface_of

ACTIONS = spaces.Discrete(2)


def test_parts_have_safe_names_and_text_is_left_out(caplog):
    interface = envs.describe(own("Dashboard"))
    assert [(one.name, one.path, one.dtype) for one in interface.parts] == [
        ("camera", ("camera",), "uint8"),
        ("fuel_level", ("fuel level",), "float32"),
        ("fuel_level_2", ("fuel/level",), "float32"),
        ("gears.0", ("gears", 0), "int64"),
        ("gears.1", ("gears", 1), "int64"),
    ]
    assert interface.categories == {"gears.0": ((-1, 3),), "gears.1": ((0, 2), (0, 5))}
    assert "text" in caplog.text and "radio" in caplog.text


def test_a_row_turns_back_into_an_observation_that_a_client_could_send():
    with make(own("Dashboard"), 2) as environments:
        interface, rows = environments.interface, environments.reset(np.array([1, 2]))
        assert environments.reset(np.array([1, 2])).tobytes() == rows.tobytes()
    observation = envs.restorer(interface, TODAY)(rows[1])
    assert observation["fuel level"].dtype == np.float64 and observation["radio"] == ""
    assert as_batch(observation, interface).tobytes() == rows[1:].tobytes()


@pytest.mark.parametrize("env", ["Blackjack-v1", "Taxi-v4", "CartPole-v1"])
def test_a_seed_gives_gymnasiums_own_observation(env):
    with make(env) as environments:
        [row] = environments.reset(np.array([5]))
    restored = envs.restorer(environments.interface, TODAY)(row)
    assert data_equivalence(restored, gymnasium.make(env).reset(seed=5)[0], exact=True)


def test_format_1_knew_no_masks_and_no_categories():
    old, new = envs.describe("Taxi-v4", masks=False), envs.describe("Taxi-v4")
    assert new.masked and new.categories == {"observation": ((0, 500),)}
    assert {"masked", "categories", "parts"}.isdisjoint(old.model_dump())
    with envs.make_environments(old, TODAY, 2) as environments:
        assert environments.reset().dtype == np.int64


@pytest.mark.parametrize("source", ["observation", "info", "method"])
def test_a_mask_is_found_wherever_it_is_kept(source):
    with make(own("Closed"), 3, {"mask": source}) as environments:
        steps = play(environments)[1::2]  # a closed road would raise
    allowed = [environments.interface.legal(step.observation).sum(axis=1)[0] for step in steps]
    assert allowed[:10] == [2] * 9 + [3]  # the last observation allows nothing, its row everything


@pytest.mark.parametrize(
    ("space", "observation", "mask", "message"),
    [
        (spaces.Discrete(3), 3, [1, 1], "3 in 'observation', outside its space"),
        (spaces.Discrete(3), 1.5, [1, 1], "float64 value 1.5"),
        (spaces.Box(0, 255, (2,), np.uint8), [0, 256], [1, 1], "value 256"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), [1, 1], r"shape \(3, 2\)"),
        (spaces.Box(-np.inf, np.inf), [1e300], [1, 1], "not finite"),
        (spaces.Box(0, 1), None, [1, 1], "None"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}, [1, 1], "without its part 'a'"),
        (spaces.Discrete(3), 1, [0, 0], "allows no action"),
        (spaces.Discrete(3), 1, [0, -np.inf], "other than 0 and 1"),
        (spaces.Discrete(3), 1, [1, 1, 1], "shape"),
    ],
)
def test_what_does_not_fit_its_space_is_named(space, observation, mask, message):
    rows = Rows(interface_of("Mine", space, ACTIONS, masked=True), space, ACTIONS)
    with pytest.raises(Misfit, match=message):
        rows.of([observation], [mask])


def test_harmless_differences_pass_and_loose_bounds_get_one_notice(caplog):
    space = spaces.Box(0, 1, (1,))
    rows = Rows(interface_of("Loose", space, ACTIONS, masked=False), space, ACTIONS)
    for _ in range(2):
        assert rows.of([0.5, [True], np.array([[7]])], []).tolist() == [[0.5], [1], [7]]
    assert caplog.text.count("Loose returned 7.0") == 1


def test_spaces_that_no_model_fits_are_refused():
    with pytest.raises(BadInput, match="fixed size"):
        interface_of("Mine", spaces.Sequence(ACTIONS), ACTIONS, masked=False)
    with pytest.raises(BadInput, match="Discrete"):
        envs.describe("Pendulum-v1")
    with pytest.raises(BadInput, match="does not have the model's spaces"):
        envs.make_environments(
            envs.describe("CartPole-v1").model_copy(update={"env": "Acrobot-v1"}), TODAY, 1
        )


def test_floats_are_drawn_as_the_colours_they_mean():
    screens = [screen for screen, _ in replay(envs.describe(own("Painted")), TODAY, 0, [0] * 10)]
    assert np.array_equal(screens, np.tile(np.uint8([204, 51, 0]), (11, 16, 16, 1)))


def test_arguments_reach_the_constructor():
    with make(own("Signpost"), 1, {"forks": 2}) as environments:
        assert [step.terminated[0] for step in play(environments, 4)[1::2]] == [0, 1, 0, 1]
    with pytest.raises(BadInput, match="unexpected keyword argument 'frks'"):
        envs.describe("CartPole-v1", env_args={"frks": 2})
    cartpole = envs.describe("CartPole-v1")
    assert envs.fingerprint(cartpole, TODAY) == ""
    assert envs.fingerprint(cartpole, Conditions(env_args={"sutton_barto_reward": True}))
