"""Methods that must agree, on random logs. The references here use none of the library's rules."""

import itertools

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from trainer import classic
from trainer.classic import (
    TD,
    Custom,
    ForwardTD,
    Linear,
    MonteCarlo,
    Table,
    Transitions,
    approximators,
    learn,
    lsmc,
    lstd,
)

STATES = 6
seeds, shares = st.integers(0, 10**6), st.floats(0, 1)
v_or_q = st.sampled_from([None, 2])
some = settings(max_examples=25)


def random_log(seed, episodes=8, cut=False):
    rng, rows = np.random.default_rng(seed), []
    for _ in range(episodes):
        path = rng.integers(STATES, size=rng.integers(3, 12))
        really = not (cut and rng.random() < 0.5)
        for t in range(len(path) - 1):
            last = t == len(path) - 2
            step = path[t], rng.integers(2), rng.normal(), path[t + 1]
            rows.append((*step, last and really, last and not really, 0.5))
    return Transitions(*zip(*rows, strict=True))


def random_linear(seed, actions):
    rng = np.random.default_rng(seed + 1)
    features = Custom(rng.normal(size=(STATES, 3)).__getitem__, 3)
    return Linear(features, actions, rng.normal(size=3 * (actions or 1)))


def design(v, log):
    """x(S) or x(S, A), a row for each step, and the same for the step after."""
    now, after = v.features(log.states), v.features(log.next_states)
    if v.actions:
        now = np.array([np.kron(np.eye(2)[a], x) for a, x in zip(log.actions, now, strict=True)])
        after = np.roll(now, -1, axis=0)
    return now, after * ~log.terminated[:, None]


def plain_returns(log, discount):
    ends = np.flatnonzero(log.ends)
    tails = [log.rewards[t : ends[ends >= t][0] + 1] for t in range(len(log))]
    return np.array([tail @ discount ** np.arange(len(tail)) for tail in tails])


@some
@given(seeds, v_or_q, shares, shares, st.sampled_from([None, (0.3, 0.7), (0, 1)]))
def test_offline_forward_and_backward_views_agree(seed, actions, lam, discount, target):
    log, weights = random_log(seed, cut=True), []
    for kind in TD, ForwardTD:
        v = random_linear(seed, actions)
        learn(log, v, kind(0.01, lam, offline=True), discount=discount, target=target)
        weights.append(v.weights)
    assert_allclose(*weights, atol=1e-10)
    assert not np.allclose(weights[0], random_linear(seed, actions).weights)


@some
@given(seeds, v_or_q, shares)
def test_lambda_0_is_td_0(seed, actions, discount):
    log, v = random_log(seed), random_linear(seed, actions)
    w = v.weights.copy()
    for x, next_x, reward in zip(*design(v, log), log.rewards, strict=True):
        w += 0.02 * (reward + discount * next_x @ w - x @ w) * x
    learn(log, v, TD(0.02, lam=0), discount=discount)
    assert_allclose(v.weights, w, atol=1e-10)


@some
@given(seeds, v_or_q, shares)
def test_offline_lambda_1_is_monte_carlo(seed, actions, discount):
    log = random_log(seed, episodes=1)
    for rule in TD(0.1, 1, offline=True), ForwardTD(0.1, 1, True), MonteCarlo(0.1, offline=True):
        v = random_linear(seed, actions)
        x = design(v, log)[0]
        expected = v.weights + 0.1 * (plain_returns(log, discount) - x @ v.weights) @ x
        learn(log, v, rule, discount=discount)
        assert_allclose(v.weights, expected, atol=1e-10)


@some
@given(seeds, v_or_q, shares)
def test_lstd_1_is_lsmc_is_least_squares_on_returns(seed, actions, discount):
    log, v = random_log(seed), random_linear(seed, actions)
    expected = np.linalg.lstsq(design(v, log)[0], plain_returns(log, discount))[0]
    assert_allclose(lsmc(log, v, discount=discount).approximator.weights, expected, atol=1e-7)
    v.weights = 0
    assert_allclose(
        lstd(log, v, discount=discount, lam=1).approximator.weights, expected, atol=1e-7
    )


@some
@given(seeds, v_or_q, shares, st.sampled_from([0, 0.5]), st.booleans())
def test_sherman_morrison_equals_the_direct_solve(seed, actions, lam, ridge, table):
    log, v = random_log(seed), random_linear(seed, actions)
    v = Linear(Table(Discrete(STATES)), actions) if table else v
    methods = [(lsmc, {}), (lstd, {}), (lstd, {"lam": lam})]
    methods += [(classic.lstdq, {"target": (0.2, 0.8)})] if actions else []
    for method, options in methods:
        found = [
            method(
                log, v, discount=0.9, solver=solver, ridge=ridge, **options
            ).approximator.weights.copy()
            for solver in ("direct", "sherman-morrison")
        ]
        assert_allclose(*found, atol=1e-7)


@some
@given(seeds, v_or_q, shares, st.sampled_from([None, (0.3, 0.7)]))
def test_lstd_is_where_the_updates_of_td_sum_to_zero(seed, actions, lam, target):
    target = None if actions else target  # for q, TD samples what LSTD averages
    log, v = random_log(seed, cut=True), random_linear(seed, actions)
    solution = lstd(log, v, discount=0.8, lam=lam, target=target).approximator.weights.copy()
    learn(log, v, TD(1e-6, lam, offline=True), discount=0.8, target=target)
    assert_allclose(v.weights, solution, atol=1e-8 * max(1, abs(solution).max()))


@settings(max_examples=3)
@given(seeds)
def test_sgd_over_replayed_pairs_approaches_least_squares(seed):
    rng = np.random.default_rng(seed)
    states, values = rng.integers(STATES, size=60), rng.normal(3, 1, 60)
    v = Linear(classic.Fourier(Discrete(STATES), 2))
    best = np.linalg.lstsq(v.features(states), values)[0]
    rule = MonteCarlo(lambda t: 4 / (t + 20))
    classic.replay(Transitions.from_pairs(states, values), v, rule, updates=8000, discount=1)
    assert_allclose(v.weights, best, atol=0.07)


@some
@given(seeds, shares, st.sampled_from(["accumulating", "replacing"]))
def test_one_hot_features_give_the_tables_answer(seed, lam, traces):
    log, table, trace = random_log(seed, cut=True), np.zeros(STATES), np.zeros(STATES)
    for t, (state, reached) in enumerate(zip(log.states, log.next_states, strict=True)):
        trace *= 0.9 * lam
        trace[state] = 1 + trace[state] * (traces == "accumulating")
        error = log.rewards[t] + 0.9 * table[reached] * (not log.terminated[t]) - table[state]
        table += 0.1 * error * trace
        trace *= not log.ends[t]
    kinds = [Table(Discrete(STATES)), Custom(np.eye(STATES).__getitem__, STATES)]
    for features in kinds[: 1 if traces == "replacing" else 2]:
        v = learn(log, Linear(features), TD(0.1, lam, traces), discount=0.9).approximator
        assert_allclose(v(range(STATES)), table, atol=1e-10)


@some
@given(seeds)
def test_q_learning_is_the_tabular_rule(seed):
    log, table = random_log(seed, cut=True), np.zeros((STATES, 2))
    for t, pair in enumerate(zip(log.states, log.actions, strict=True)):
        best = table[log.next_states[t]].max() * (not log.terminated[t])
        table[pair] += 0.3 * (log.rewards[t] + 0.9 * best - table[pair])
    q = Linear(Table(Discrete(STATES)), 2)
    learn(log, q, classic.QLearning(0.3), discount=0.9)
    assert_allclose(q(range(STATES)), table, atol=1e-12)


@some
@given(seeds, st.sampled_from([classic.GTD2, classic.TDC]))
def test_gradient_td_is_its_formula(seed, kind):
    log, v = random_log(seed), random_linear(seed, None)
    w, u, ratios = v.weights.copy(), np.zeros(3), np.array([0.6, 1.4])[log.actions]
    for x, next_x, reward, rho in zip(*design(v, log), log.rewards, ratios, strict=True):
        delta = reward + 0.9 * next_x @ w - x @ w
        if kind is classic.GTD2:
            w += 0.01 * rho * (x - 0.9 * next_x) * (x @ u)
        else:
            w += 0.01 * rho * (delta * x - 0.9 * next_x * (x @ u))
        u += 0.05 * rho * (delta - x @ u) * x
    learn(log, v, kind(0.01, 0.05), discount=0.9, target=(0.3, 0.7))
    assert_allclose(v.weights, w, atol=1e-10)


@pytest.mark.parametrize("actions", [None, 2])
def test_blocks_change_nothing(actions, monkeypatch):
    def fits():
        log, v = random_log(0, cut=True), Linear(Table(Discrete(STATES)), actions)
        learnt = learn(log, v, TD(0.1, 0.7), discount=0.9).approximator(range(STATES))
        return learnt, lstd(log, v, discount=0.9, lam=0.7).approximator.weights

    whole = fits()
    monkeypatch.setattr(approximators, "BLOCK_NUMBERS", 5)
    for ours, theirs in zip(fits(), whole, strict=True):
        assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.parametrize("actions", [None, 2])
def test_off_policy_methods_find_the_targets_values(actions):
    # Three steps, where action 1 pays 1, 2 and 4. The log holds every episode once.
    rows = [
        (t, action, action * 2**t, t + 1, t == 2, False, 0.5)
        for episode in itertools.product([0, 1], repeat=3)
        for t, action in enumerate(episode)
    ]
    log, options = Transitions(*zip(*rows, strict=True)), {"discount": 0.5, "target": (0.2, 0.8)}
    truth = [[1.6, 2.6], [1.6, 3.6], [0, 4]] if actions else [2.4, 3.2, 3.2]

    def size(step):
        return 20 / (step + 100)

    for fit, tolerance in [
        (lambda v: lsmc(log, v, **options), 1e-9),
        (lambda v: lstd(log, v, lam=0.5, **options), 1e-9),
        (lambda v: learn(log, v, TD(size, 0.5), passes=150, **options), 0.1),
        (lambda v: learn(log, v, MonteCarlo(size), passes=150, **options), 0.1),
        (lambda v: classic.replay(log, v, MonteCarlo(size), updates=8000, **options), 0.2),
    ]:
        v = fit(Linear(Table(Discrete(4)), actions)).approximator
        assert_allclose(v(range(3)), truth, atol=tolerance)
