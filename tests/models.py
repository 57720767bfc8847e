"""Exported models whose behaviour is known, made without training."""

import numpy as np

from dqn_core.backend import tf
from serving.contract import TODAY, Input, Interface, Training
from trainer import envs
from trainer.export import export


def _export(model_dir, env, q_function, weights, architecture, settings):
    interface = env if isinstance(env, Interface) else envs.describe(env)
    export(
        model_dir,
        q_function,
        weights,
        architecture=architecture,
        interface=interface,
        conditions=TODAY.on(interface),
        training=Training(steps=0, discount=0.99),
        settings={"env": interface.env, "seed": 0} | (settings or {}),
    )
    return model_dir


def linear_model(model_dir, env="pong", seed=0, bias=None, settings=None):
    """Small random weights, in integers so that no rounding depends on the batch.

    A large `bias` fixes the action.
    """
    interface = envs.describe(env)
    size, actions = int(np.prod(interface.observation_shape)), len(interface.actions)
    kernel = np.random.default_rng(seed).integers(-1, 2, (size, actions))
    weights = [
        tf.Variable(kernel, dtype=tf.float32),
        tf.Variable(np.zeros(actions) if bias is None else bias, dtype=tf.float32),
    ]

    def q_function(observation):
        return (
            tf.reshape(tf.cast(observation, tf.float32), [-1, size]) @ weights[0] / 4096
            + weights[1]
        )

    return _export(
        model_dir, env, q_function, weights, {"linear": size}, {"seed": seed} | (settings or {})
    )


def catch_model(model_dir, blind_columns=0, salt=0, settings=None):
    """Follows the ball, but flees it in the first `blind_columns` of ten. With none it scores 1.

    `salt` changes the model's id and not its play.
    """
    sight = tf.Variable([-1.0] * blind_columns + [1.0] * (10 - blind_columns))
    offset = tf.Variable(float(salt))

    def q_function(observation):
        screen = observation[..., 0]
        columns = tf.range(10.0)
        ball = tf.reduce_sum(tf.cast(screen[:, :-1] == 255, tf.float32), axis=1)
        paddle = tf.reduce_sum(tf.cast(screen[:, -1] == 128, tf.float32) * columns, axis=1) / 3
        gap = tf.reduce_sum(ball * columns, axis=1) - paddle
        towards = (gap + 0.1) * tf.reduce_sum(ball * sight, axis=1)
        return tf.stack([-towards, tf.fill(tf.shape(gap), 0.5), towards], axis=1) + offset

    return _export(model_dir, "catch", q_function, [sight, offset], {"catch": 1}, settings)


SHOP = Interface(
    env="Shop-v0",
    atari=False,
    frame_skip=1,
    full_action_space=False,
    actions=("0", "1", "2"),
    observation_shape=(),
    observation_dtype="float32",
    parts=(
        Input(name="day", path=("day",), shape=(), dtype="int64"),
        Input(name="stock", path=("stock",), shape=(2,), dtype="float32"),
    ),
    masked=True,
    categories={"day": ((0, 7),)},
)


def masked_model(model_dir, scale=2.0):
    """Takes `{"day": 0..6, "stock": [a, b]}` and a mask. Its Q-values are `scale * [a, b, day]`.

    No such environment is registered, so it can be served and not played.
    """
    weight = tf.Variable(float(scale))

    def q_function(parts):
        return weight * tf.concat([parts["stock"], tf.cast(parts["day"], tf.float32)[:, None]], 1)

    return _export(model_dir, SHOP, q_function, [weight], {"shop": 1}, None)


def vector_model(model_dir):
    """Two hidden layers of 128 for CartPole, untrained."""
    rng = np.random.default_rng(0)
    shapes = (4, 128), (128, 128), (128, 2)
    kernels = [tf.Variable(rng.normal(0, 0.1, shape), dtype=tf.float32) for shape in shapes]

    def q_function(observation):
        return tf.nn.relu(tf.nn.relu(observation @ kernels[0]) @ kernels[1]) @ kernels[2]

    return _export(model_dir, "CartPole-v1", q_function, kernels, {"vector": 1}, None)


def nature_model(model_dir, env="pong", seed=0):
    """The 2015 network, untrained."""
    rng = np.random.default_rng(seed)
    shapes = [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (3136, 512)]
    shapes.append((512, len(envs.describe(env).actions)))
    kernels = [
        tf.Variable(rng.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape), dtype=tf.float32)
        for shape in shapes
    ]
    biases = [tf.Variable(tf.zeros(shape[-1])) for shape in shapes]

    def q_function(observation):
        x = tf.cast(observation, tf.float32) / 255
        for kernel, bias, stride in zip(kernels, biases, (4, 2, 1), strict=False):
            x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, "VALID"), bias))
        x = tf.nn.relu(tf.nn.bias_add(tf.reshape(x, [-1, 3136]) @ kernels[3], biases[3]))
        return tf.nn.bias_add(x @ kernels[4], biases[4])

    return _export(model_dir, env, q_function, kernels + biases, {"nature": 1}, {"seed": seed})
