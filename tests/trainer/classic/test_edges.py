"""Episode ends, divergence, singular systems and bad input."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose

from dqn_core.errors import BadInput
from trainer import classic
from trainer.classic import (
    TD,
    Custom,
    Linear,
    MonteCarlo,
    Table,
    Transitions,
    control,
    learn,
    lsmc,
    lstd,
    problems,
)

SOLVERS = ["direct", "sherman-morrison"]
LOOP = Transitions([0, 1], [0, 1], [1, 1], [1, 0], [False, False])


def table(states=2, actions=None, weights=0.0):
    return Linear(Table(Discrete(states)), actions, weights)


@pytest.mark.parametrize("rule", [TD(1), TD(1, 1), classic.ForwardTD(1, 0.5), MonteCarlo(1)])
@pytest.mark.parametrize(("terminated", "value"), [(True, 1), (False, 6)])
def test_a_time_limit_bootstraps_and_an_ending_does_not(rule, terminated, value):
    log = Transitions([0, 2], [0, 0], [1, 100], [1, 2], [terminated, True])
    v = learn(log, table(3, weights=[0, 10, 0]), rule, discount=0.5).approximator
    assert v.weights.tolist() == [value, 10, 100]  # and nothing crosses between the episodes


def test_control_bootstraps_past_a_time_limit():
    ring = problems.FiniteMDP(np.ones((1, 1, 1)), 1.0, 0.5)
    q = table(1, actions=1)
    result = control(ring, q, classic.Sarsa(1), steps=61, discount=0.5, max_steps=2)
    assert q.weights == pytest.approx(2)
    assert result.lengths.tolist() == [2] * 30 + [1] and result.scores.sum() == result.steps == 61


def test_a_seed_fixes_a_run():
    walk = problems.random_walk(5)
    runs = [
        control(walk, table(7, 2), TD(0.1), episodes=20, discount=1, seed=seed).lengths.tolist()
        for seed in (0, 0, 1)
    ]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [TD, MonteCarlo, classic.TDC, classic.QLearning])
@pytest.mark.parametrize("step_size", [50, 1e307])
def test_divergence_is_a_result_with_finite_weights(kind, step_size):
    chain = problems.boyan_chain()
    q = Linear(classic.Polynomials(chain.observation_space, 2), 2)
    result = control(chain, q, kind(step_size), episodes=200, discount=1)
    assert result.diverged and np.isfinite(q.weights).all()


def test_large_rewards_are_not_divergence():
    log = Transitions.from_pairs([0, 1], [1e15, -1e15])
    assert not learn(log, table(), TD(0.5), discount=1, passes=50).diverged


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_singular_system_with_solutions_is_regularised(solver):
    result = lstd(LOOP, table(5), discount=0.5, solver=solver)
    assert_allclose(result.approximator.weights, [2, 2, 0, 0, 0])
    assert "never uses 3 of 5" in result.note
    twins = Linear(Custom(lambda state: [1, 1], 2))
    assert_allclose(lstd(LOOP, twins, discount=0.5, solver=solver).approximator([0]), [2])


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_singular_system_without_one_is_refused(solver):
    v = table(weights=7)
    with pytest.raises(BadInput, match="never reach the end"):
        lstd(LOOP, v, discount=1, solver=solver)
    assert v.weights.tolist() == [7, 7]
    assert_allclose(lstd(LOOP, v, discount=1, solver=solver, ridge=0.5).approximator.weights, 2)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_units_of_a_feature_do_not_matter(unit):
    v = Linear(Custom(lambda state: [1, unit * state], 2))
    lsmc(Transitions.from_pairs([0, 1, 2], [5, 7, 9]), v, discount=1)
    assert_allclose(v([0, 1, 2]), [5, 7, 9])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: TD(-1), "step_size"),
        (lambda: TD(0.1, 2), "lam"),
        (lambda: TD(0.1, traces="replace"), "Did you mean 'replacing'"),
        (lambda: learn(LOOP, table(), TD(0.1), discount=1.1), "discount"),
        (lambda: learn(LOOP, table(), TD(0.1), discount=1, target=(1, 0)), "probabilities"),
        (lambda: learn(LOOP, table(actions=1), TD(0.1), discount=1), "action 1"),
        (lambda: learn(LOOP, table(), classic.QLearning(0.1), discount=1), "action values"),
        (lambda: learn(LOOP[:1], table(actions=2), TD(0.1), discount=1), "target policy"),
        (lambda: learn(LOOP, problems.Spiral(), TD(1, 1, "replacing"), discount=1), "Replacing"),
        (lambda: classic.replay(LOOP, table(), TD(1, 0.5), updates=1, discount=1), "lam must be"),
        (lambda: lsmc(LOOP, table(), discount=0.9), "cut off"),
        (lambda: lstd(LOOP, table(), discount=0.9, solver="sherman"), "sherman-morrison"),
        (lambda: lstd(LOOP, table(100_000), discount=0.9), "limit"),
        (lambda: lstd(LOOP, problems.Spiral(), discount=0.9), "Linear"),
        (lambda: Transitions([0, 1], [0], [0, 0], [1, 0], [0, 0]), "actions needs"),
        (lambda: Transitions([0], [0], [np.nan], [1], [0]), r"rewards\[0\]"),
        (lambda: Transitions([0], [-1], [0], [1], [0]), r"actions\[0\]"),
        (lambda: Transitions([], [], [], [], []), "at least one"),
        (lambda: classic.collect(problems.baird(), (0.5, 0.6), steps=1), "sum to 1"),
        (lambda: classic.collect(problems.baird()), "episodes, steps"),
        (lambda: classic.collect(gymnasium.make("Pendulum-v1"), steps=1), "Discrete"),
        (lambda: control(problems.baird(), table(7, 3), TD(1), steps=1, discount=1), "2 actions"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(BadInput, match=cause):
        call()


def test_the_library_loads_no_tensorflow():
    code = "import sys, trainer.classic; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
