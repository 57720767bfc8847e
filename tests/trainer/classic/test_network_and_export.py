import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from dqn_core.backend import tf
from dqn_core.errors import BadInput
from serving.policy import Policy
from trainer import classic
from trainer.classic import Linear, Network, Polynomials, Result, export_policy, problems

CAR, LAKE = "MountainCar-v0", "FrozenLake-v1"
SPACE = gymnasium.make(CAR).observation_space


def untrained(q, **more):
    q.weights = np.random.default_rng(0).normal(size=q.weights.size)
    return Result(q, "TD", discount=1, steps=0, **more)


@pytest.mark.parametrize("rule", [classic.TD(0.1, 0.7), classic.MonteCarlo(0.1), classic.TDC(0.02)])
def test_a_network_of_one_linear_layer_learns_as_linear_does(rule):
    chain, features = problems.boyan_chain(), problems.boyan_features()
    layer = tf.keras.layers.Dense(2, use_bias=False, kernel_initializer="zeros")
    network = Network(tf.keras.Sequential([tf.keras.Input([4]), layer]), features, actions=2)
    log, linear = classic.collect(chain, episodes=5), Linear(features, 2)
    for q in network, linear:
        classic.learn(log, q, rule, discount=1)
    assert abs(linear(chain.states)).max() > 0.1
    assert_allclose(network(chain.states), linear(chain.states), atol=1e-4)


def test_a_networks_derivatives_are_its_finite_differences():
    q = Network.dense(Polynomials(SPACE, 1), actions=3, hidden=[5])
    x, start = q.encode([[0.1, 0.02]])[0], q.weights.copy()
    direction = np.random.default_rng(0).normal(size=start.size)
    slope, bend, ends = q.gradient(x, 1)[1] @ direction, q.curvature(x, 1, direction)[1], []
    for step in 1e-3, -1e-3:
        q.weights = start + step * direction
        ends.append(np.r_[q.value(x, 1), q.gradient(x, 1)[1]])
    assert_allclose((ends[0] - ends[1]) / 2e-3, np.r_[slope, bend], atol=2e-3)


def test_a_network_learns_what_its_features_cannot_say_linearly():
    states, v = [0, 1, 2], Network.dense(Polynomials(gymnasium.spaces.Discrete(3), 1), hidden=[16])
    pairs = classic.Transitions.from_pairs(states, [0.5, -0.5, 0.5])
    classic.replay(pairs, v, classic.MonteCarlo(0.05), updates=1000, discount=1)
    assert_allclose(v(states), [0.5, -0.5, 0.5], atol=0.1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Linear(classic.TileCoding(SPACE, 5, [7, 3]), 3),
        lambda: Linear(classic.RadialBases(SPACE, 4), 3),
        lambda: Linear(Polynomials(SPACE, 3), 3),
        lambda: Linear(classic.Fourier(SPACE, 3), 3),
        lambda: Network.dense(classic.Aggregation(SPACE, 4), 3),
        lambda: Network(
            tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(3)]), None, 3
        ),
    ],
)
def test_an_export_gives_the_values_that_were_learnt(make, tmp_path):
    q = make()
    export_policy(untrained(q), tmp_path / "model", "mountain car")
    states = np.random.default_rng(0).uniform(SPACE.low * 1.1, SPACE.high * 1.1, (300, 2))
    states = np.vstack([states, SPACE.low, SPACE.high]).astype(np.float32)
    actions, q_values = Policy(tmp_path / "model")(states)
    assert_allclose(q_values, q(states), atol=1e-4)
    assert (actions == q(states).argmax(axis=1)).all()


def test_an_exported_table_refuses_what_is_no_state(tmp_path):
    q = Linear(classic.Table(gymnasium.make(LAKE).observation_space), 4)
    export_policy(untrained(q), tmp_path, LAKE)
    policy = Policy(tmp_path)
    assert_allclose(policy(np.arange(16))[1], q(range(16)), atol=1e-6)
    with pytest.raises((tf.errors.InvalidArgumentError, BadInput), match="outside the environment"):
        policy(np.array([3, 16]))


def test_the_id_follows_the_features_and_not_kerass_layer_names(tmp_path):
    def model_id(features):
        return export_policy(untrained(Network.dense(features, 3)), tmp_path, CAR).id

    narrow, wide = classic.RadialBases(SPACE, 2, 0.1), classic.RadialBases(SPACE, 2, 0.2)
    assert model_id(narrow) == model_id(narrow) != model_id(wide)


def test_refused_exports_write_nothing(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    fourier, own = classic.Fourier(SPACE, 1), classic.Custom(np.sin, 2)
    for result, folder, env, cause in [
        (untrained(Linear(fourier, 3), diverged=True), "model", CAR, "Not exported"),
        (untrained(Linear(own, 3)), "model", CAR, "built-in"),
        (untrained(Linear(fourier)), "model", CAR, "action values"),
        (untrained(Linear(fourier, 3)), "model", "Acrobot-v1", "2 inputs"),
        (untrained(Linear(fourier, 3)), ".", CAR, "not a model"),
    ]:
        with pytest.raises(BadInput, match=cause):
            export_policy(result, tmp_path / folder, env)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
