"""One number for each action: Q-learning as in Mnih et al. 2013 and 2015."""

from trainer.networks.backend import tf
from trainer.networks.head import Head, Target, at, huber
from trainer.settings.schema import LearningSettings


class ScalarHead(Head):
    """Outputs are `[B, A, 1]`."""

    def q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(outputs, 2)

    def loss(
        self, outputs_tm1: tf.Tensor, a_tm1: tf.Tensor, target: Target, learning: LearningSettings
    ) -> tuple[tf.Tensor, tf.Tensor]:
        error = self.td_target(target) - at(self.q_values(outputs_tm1), a_tm1)
        return huber(error) if learning.loss == "huber" else tf.square(error), tf.abs(error)


HEAD = ScalarHead
