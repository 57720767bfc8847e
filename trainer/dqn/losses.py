"""Q-learning's targets and losses, one for each transition.

`_tm1` is the state acted in. `_t` is the state bootstrapped from, n steps later, with `r_t` and
`discount_t` folded over those steps.
"""

from trainer.dqn.backend import project_distribution, tf


def at(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Each row's entry for its action."""
    chosen = tf.one_hot(actions, values.shape[1])
    return tf.reduce_sum(values * (chosen if values.shape.rank == 2 else chosen[..., None]), axis=1)


def action_gap(q_tm1: tf.Tensor, a_tm1: tf.Tensor) -> tf.Tensor:
    """How much worse each action taken is than the best one."""
    return tf.stop_gradient(tf.reduce_max(q_tm1, axis=1) - at(q_tm1, a_tm1))


def td_error(
    qa_tm1: tf.Tensor, r_t: tf.Tensor, discount_t: tf.Tensor, qa_t: tf.Tensor
) -> tf.Tensor:
    return tf.stop_gradient(r_t + discount_t * qa_t) - qa_tm1


def huber(error: tf.Tensor) -> tf.Tensor:
    """Half the square up to 1, and linear beyond: the gradient of a clipped error."""
    quadratic = tf.minimum(tf.abs(error), 1.0)
    return 0.5 * tf.square(quadratic) + tf.abs(error) - quadratic


def categorical_loss(
    logits_tm1: tf.Tensor,
    r_t: tf.Tensor,
    discount_t: tf.Tensor,
    logits_t: tf.Tensor,
    support: tf.Tensor,
) -> tf.Tensor:
    """C51: the cross-entropy to the next distribution, shifted and projected onto the atoms."""
    shifted = r_t[:, None] + discount_t[:, None] * support
    target = tf.stop_gradient(project_distribution(shifted, tf.nn.softmax(logits_t), support))
    return -tf.reduce_sum(target * tf.nn.log_softmax(logits_tm1), axis=1)
