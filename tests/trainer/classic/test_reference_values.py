"""The known results of the reference problems."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from trainer import classic
from trainer.classic import TD, Linear, Polynomials, Table, collect, learn, lspi, lstd, problems
from trainer.classic.problems import BAIRD_BEHAVIOUR, BAIRD_TARGET, BAIRD_WEIGHTS, rms


def test_the_19_state_walk():
    walk = problems.random_walk()
    truth, v = (np.arange(1, 20) - 10) / 10, Linear(Table(walk.observation_space))
    assert_allclose(walk.values()[1:20], truth, atol=1e-12)
    assert_allclose(
        lstd(walk.sample(38), v, discount=1).approximator(walk.states), truth, atol=1e-9
    )


def test_the_error_over_lambda_is_u_shaped():
    walk = problems.random_walk()
    logs = [collect(walk, episodes=10, seed=seed) for seed in range(6)]
    table, truth = Table(walk.observation_space), walk.values()[walk.states]

    def error(lam, size):
        fits = [learn(log, Linear(table), TD(size, lam), discount=1) for log in logs]
        return np.mean([rms(fit.approximator(walk.states) - truth) for fit in fits])

    none, middle, all_ = (min(error(lam, a) for a in (0.02, 0.1, 0.2, 0.5)) for lam in (0, 0.8, 1))
    assert middle < 0.9 * min(none, all_)


def test_the_1000_state_walk():
    walk = problems.random_walk(1000, jump=100)
    truth = walk.values()
    assert truth[1] == pytest.approx(-0.92196, abs=5e-6)
    v = Linear(classic.Fourier(walk.observation_space, 20))
    lstd(walk.sample(40_000), v, discount=1)
    assert rms(v(walk.states) - truth[walk.states]) < 0.04


@pytest.mark.parametrize("solver", ["direct", "sherman-morrison"])
def test_boyans_chain(solver):
    chain, v = problems.boyan_chain(), Linear(problems.boyan_features())
    assert_allclose(chain.values(), -2 * np.arange(13), atol=1e-12)
    lstd(chain.sample(24), v, discount=1, solver=solver)
    assert_allclose(v.weights, [-24, -16, -8, 0], atol=1e-9)


def test_replayed_transitions_approach_lstd():
    chain, v = problems.boyan_chain(), Linear(problems.boyan_features())
    classic.replay(chain.sample(24), v, TD(lambda t: 60 / (t + 200)), updates=10_000, discount=1)
    assert_allclose(v.weights, [-24, -16, -8, 0], atol=0.5)


def on_baird(rule, steps):
    baird, v = problems.baird(), Linear(problems.baird_features(), weights=BAIRD_WEIGHTS)
    assert baird.discount == 0.99
    assert_allclose(v(baird.states), [3] * 6 + [12])
    log = collect(baird, BAIRD_BEHAVIOUR, steps=steps)
    result = learn(log, v, rule, discount=0.99, target=BAIRD_TARGET)
    return result, baird.projected_error(v, BAIRD_TARGET)


def test_td_diverges_on_baird_and_says_so():
    result, error = on_baird(TD(0.01), 15_000)
    assert result.diverged and result.steps < 15_000 and "TD diverged by step" in result.note
    assert 1e6 < error < np.inf


@pytest.mark.parametrize("kind", [classic.TDC, classic.GTD2])
def test_gradient_td_takes_bairds_projected_error_to_zero(kind):
    result, error = on_baird(kind(0.005, 0.05), 5000)
    assert not result.diverged and error < 0.01  # from 8.2


def drive(lam, step_size, episodes, seed):
    env = problems.mountain_car()
    q = Linear(classic.TileCoding(env.observation_space, tilings=8), actions=3)
    rule = classic.Sarsa(step_size / 8, lam, "replacing")
    return classic.control(
        env, q, rule, episodes=episodes, discount=1, epsilon=0, seed=seed
    ).lengths


@pytest.mark.parametrize(("lam", "step_size", "steps"), [(0, 1.2, 228), (0.95, 0.8, 180)])
def test_mountain_cars_first_50_episodes(lam, step_size, steps):
    mean = np.mean([drive(lam, step_size, 50, seed) for seed in range(3)])
    assert mean == pytest.approx(steps, rel=0.08)


def test_one_step_sarsa_is_near_120_steps_by_episode_500():
    assert drive(0, 0.5, 500, 0)[-50:].mean() == pytest.approx(120, rel=0.12)


def letters(q):
    return "".join("LR"[action] for action in q.argmax(axis=1))


@pytest.mark.parametrize(
    ("states", "rewarded", "degree", "policy"),
    [(4, (2, 3), 2, "RRLL"), (20, (1, 20), 4, "L" * 10 + "R" * 10)],
)
@pytest.mark.parametrize("solver", ["direct", "sherman-morrison"])
def test_lspi_on_the_short_chains(states, rewarded, degree, policy, solver):
    chain = problems.chain(states, rewarded)
    q = Linear(Polynomials(chain.observation_space, degree), 2)
    result = lspi(chain.sample(5000), q, discount=0.9, solver=solver)
    assert result.converged and len(result.iterations) < 10
    assert letters(q(chain.states)) == letters(chain.optimal_q()) == policy


def test_lspi_on_the_50_state_chain():
    chain = problems.chain(50, (10, 41))
    q, best = Linear(classic.RadialBases(chain.observation_space, 10, 4), 2), chain.optimal_q()
    assert lspi(chain.sample(10_000), q, discount=0.9).converged
    assert np.flatnonzero(abs(best[:, 0] - best[:, 1]) < 1e-6).tolist() == [9, 40]
    for found in letters(q(chain.states)), letters(best):
        assert (found[:9], found[10:40], found[41:]) == ("R" * 9, "L" * 15 + "R" * 15, "L" * 9)


@pytest.mark.parametrize(
    "rule",
    [
        classic.MonteCarlo(0.02),
        classic.Sarsa(0.1),
        classic.Sarsa(0.05, 0.5),
        classic.ForwardSarsa(0.05, 0.5),
        classic.QLearning(0.1),
        classic.GradientQ(0.2, 0.002),
    ],
    ids=lambda rule: f"{type(rule).__name__}({rule.lam})",
)
def test_every_control_method_solves_the_corridor(rule):
    corridor = problems.corridor()
    q = Linear(Table(corridor.observation_space), 2)
    classic.control(corridor, q, rule, episodes=800, discount=0.9, epsilon=0.4)
    assert letters(q(corridor.states)) == "RLR"
    # Only the off-policy methods learn the greedy policy's values, unspoilt by exploration.
    gap = abs(q(corridor.states) - corridor.optimal_q()[:3]).max()
    assert gap < 0.1 if rule.greedy else gap > 0.3, gap
