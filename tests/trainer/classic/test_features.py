import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence
from numpy.testing import assert_allclose

from dqn_core.errors import BadInput
from trainer import classic
from trainer.classic import (
    Aggregation,
    Custom,
    Fourier,
    Linear,
    Polynomials,
    RadialBases,
    Table,
    TileCoding,
)

PLANE = Box(np.array([0, -2]), np.array([4, 2]), dtype=np.float64)


def test_values_worked_by_hand():
    assert_allclose(Polynomials(PLANE, 2)([[3, -2]]), [[1, 0.5, -1, 0.25, -0.5, 1]])
    assert_allclose(Polynomials(PLANE, 0)([[3, -2]]), [[1]])
    assert_allclose(Fourier(PLANE, 1)([[2, 2]]), [[1, -1, 0, 0]], atol=1e-12)
    assert_allclose(RadialBases(Discrete(9), 3, 2)([2]), [np.exp([0, -0.5, -0.5, -4.5])])


def test_tables_and_groups():
    assert_allclose(Table(Discrete(49, start=-3))(range(-3, 46)), np.eye(49))
    assert Table(MultiDiscrete([2, 3])).encode([[1, 0], [0, 2]]).tolist() == [[3], [2]]
    groups = Aggregation(Discrete(1000), 10).encode(np.arange(1000))[:, 0]
    assert groups.tolist() == (np.arange(1000) // 100).tolist()


def test_tiles_are_shared_in_proportion_to_nearness():
    tiles = TileCoding(PLANE, tilings=8, tiles=4)
    x = tiles([[1.01, 0.01], [1.26, 0.01], [1.51, 0.01], [2.01, 0.01], [4, 2], [9, 9]])
    assert (x[:4] @ x[0]).tolist() == [8, 6, 4, 0]
    assert x[4].tolist() == x[5].tolist()  # beyond the box is on its edge
    points = np.random.default_rng(0).uniform(-3, 5, (500, 2))
    assert (tiles.encode(points) // 25 == np.arange(8)).all()
    assert (tiles.encode(points) == tiles.formula(np, points)).all()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: TileCoding(gymnasium.make("CartPole-v1").observation_space), "unbounded"),
        (lambda: Table(PLANE), "discrete"),
        (lambda: Table(Dict(a=Sequence(PLANE))), "Custom"),
        (lambda: TileCoding(PLANE, tiles=[1, 2, 3]), "tiles needs"),
        (lambda: TileCoding(PLANE, tilings=0), "tilings"),
        (lambda: TileCoding(Box(0, 1, (20,))), "limit"),
        (lambda: Fourier(Box(0, 255, (84, 84)), 3), "limit"),
        (lambda: RadialBases(PLANE, 3, 0), "width"),
        (lambda: Table(Discrete(3))([3]), "not in"),
        (lambda: TileCoding(PLANE)([[np.nan, 0]]), "not in"),
        (lambda: Fourier(PLANE, 2)([[np.inf, 0]]), "not in"),
        (lambda: TileCoding(PLANE)([1.0, 0.0]), "batch of states"),
        (lambda: Custom(lambda state: [1, 2], 3)([0]), "3 finite"),
    ],
)
def test_refusals(make, cause):
    with pytest.raises(BadInput, match=cause):
        make()


def test_a_copy_learns_apart_from_its_original():
    q = Linear(Table(Discrete(2)), 2)
    twin = copy.deepcopy(q)
    twin.weights = [1, 2, 3, 4]
    assert twin([0, 1]).tolist() == [[1, 3], [2, 4]] and not q([0, 1]).any()


def test_tuples_of_numbers_as_states():
    env = gymnasium.make("Blackjack-v1")
    q = Linear(Table(env.observation_space), 2)
    classic.control(env, q, classic.MonteCarlo(0.1), episodes=1500, discount=1, epsilon=0.5)
    stick, hit = q([(20, 10, 0)])[0]
    assert stick > 0 > hit


class Lever(gymnasium.Env):
    """Dictionaries as states, and actions that start at -1. Action 1 pays."""

    observation_space, action_space = Dict(lit=Discrete(2)), Discrete(3, start=-1)

    def reset(self, seed=None, options=None):
        return {"lit": 1}, {}

    def step(self, action):
        return {"lit": 0}, float(action == 1), True, False, {}


def test_any_states_with_ones_own_features():
    q = Linear(Custom(lambda state: [state["lit"]], 1), 3)
    classic.control(Lever(), q, classic.QLearning(1), episodes=30, discount=1, epsilon=1)
    assert q.weights.tolist() == [0, 0, 1]
    q.weights = 0
    classic.lspi(classic.collect(Lever(), episodes=30), q, discount=1)
    assert_allclose(q.weights, [0, 0, 1])
