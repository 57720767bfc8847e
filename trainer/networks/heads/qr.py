"""QR-DQN: evenly spaced quantiles of the return (Dabney et al. 2018, algorithm 1)."""

import numpy as np

from trainer.networks.backend import tf
from trainer.networks.head import Head, Target, at, huber, under
from trainer.settings.schema import LearningSettings


def midpoints(count: int) -> np.ndarray:
    return (np.arange(count, dtype="f4") + 0.5) / count


def quantile_loss(
    quantiles_tm1: tf.Tensor, taus: tf.Tensor, quantiles_t: tf.Tensor, target: Target
) -> tuple[tf.Tensor, tf.Tensor]:
    """The quantile Huber loss `[B]`, and the error of the mean `[B]`.

    `quantiles_tm1` `[B, N]` lie at the fractions `taus`, `[B, N]` or `[N]`. `quantiles_t` are
    `[B, A, M]`.
    """
    returns = target.r_t[:, None] + target.discount_t[:, None] * under(target.policy_t, quantiles_t)
    errors = tf.stop_gradient(returns)[:, None, :] - quantiles_tm1[:, :, None]
    weights = tf.abs(taus[..., None] - tf.cast(errors < 0, tf.float32))
    loss = tf.reduce_sum(tf.reduce_mean(weights * huber(errors), axis=2), axis=1)
    return loss, tf.abs(tf.reduce_mean(errors, axis=[1, 2]))


class QuantileHead(Head):
    """Outputs are quantiles `[B, A, N]`."""

    def numbers(self) -> int:
        return self.design.quantiles

    def q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(outputs, axis=-1)

    def loss(
        self, outputs_tm1: tf.Tensor, a_tm1: tf.Tensor, target: Target, learning: LearningSettings
    ) -> tuple[tf.Tensor, tf.Tensor]:
        taus = midpoints(self.numbers())
        return quantile_loss(at(outputs_tm1, a_tm1), taus, target.outputs_t, target)


HEAD = QuantileHead
