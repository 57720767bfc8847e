"""What the variants of Q-learning change in a target, whatever the head.

Q-values are `[B, A]`, with those of illegal actions far below the rest. Results are `[B]`.
"""

from trainer.dqn.backend import tf
from trainer.networks.head import at

ILLEGAL = -1e20  # below any value, and still finite over a small temperature


def masked(q_values: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
    return q_values if legal is None else tf.where(legal, q_values, ILLEGAL)


def greedy_policy(q_t: tf.Tensor) -> tf.Tensor:
    """`[B, A]`. Given the online network's Q-values, this is Double (van Hasselt et al. 2016)."""
    return tf.one_hot(tf.argmax(q_t, axis=1), q_t.shape[1])


def action_gap(q_tm1: tf.Tensor, a_tm1: tf.Tensor) -> tf.Tensor:
    """How much worse each action taken is than the best (Baird 1999; Bellemare et al. 2016)."""
    return tf.stop_gradient(tf.reduce_max(q_tm1, axis=1) - at(q_tm1, a_tm1))


def soft_policy(q_t: tf.Tensor, temperature: float) -> tuple[tf.Tensor, tf.Tensor]:
    """A softmax policy `[B, A]`, and its entropy times the temperature."""
    log_policy = tf.stop_gradient(tf.nn.log_softmax(q_t / temperature))
    policy = tf.exp(log_policy)
    return policy, -temperature * tf.reduce_sum(policy * log_policy, axis=1)


def munchausen_bonus(q_tm1: tf.Tensor, a_tm1: tf.Tensor, temperature: float) -> tf.Tensor:
    """The scaled log-chance of the action taken, clipped at -1 (Vieillard et al. 2020, eq. 2).

    The paper takes the target network's Q-values. The online network's save a pass.
    """
    log_chance = at(tf.nn.log_softmax(q_tm1 / temperature), a_tm1)
    return tf.stop_gradient(tf.maximum(temperature * log_chance, -1.0))


def conservative_penalty(q_tm1: tf.Tensor, a_tm1: tf.Tensor) -> tf.Tensor:
    """Discrete CQL's penalty on valuing other actions than the log's (Kumar et al. 2020, eq. 4)."""
    return -at(tf.nn.log_softmax(q_tm1), a_tm1)
