"""Regression as classification: HL-Gauss (Farebrother et al. 2024), on a squashed scale.

The scale is that of Pohlen et al. 2018, without its linear term.
"""

import math

import numpy as np

from trainer.networks.backend import tf
from trainer.networks.head import Head, Target, at
from trainer.settings.schema import LearningSettings

SIGMA = 0.75  # of the Gaussian around a target, in bins


def squash(x: tf.Tensor) -> tf.Tensor:
    return tf.sign(x) * (tf.sqrt(tf.abs(x) + 1) - 1)


def unsquash(x: tf.Tensor) -> tf.Tensor:
    return x * (tf.abs(x) + 2)


class HistogramHead(Head):
    """Outputs are logits `[B, A, bins]`."""

    def numbers(self) -> int:
        return self.design.bins

    @property
    def _centres(self) -> np.ndarray:
        limit = math.sqrt(self.design.histogram_max + 1) - 1
        return np.linspace(-limit, limit, self.design.bins)

    def q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return unsquash(tf.reduce_sum(tf.nn.softmax(outputs) * self._centres, axis=-1))

    def loss(
        self, outputs_tm1: tf.Tensor, a_tm1: tf.Tensor, target: Target, learning: LearningSettings
    ) -> tuple[tf.Tensor, tf.Tensor]:
        td_target, centres = self.td_target(target), self._centres
        width = centres[1] - centres[0]
        edges = np.append(centres, centres[-1] + width) - width / 2
        peak = tf.clip_by_value(squash(td_target), centres[0], centres[-1])
        below = tf.math.erf((edges - peak[:, None]) / (SIGMA * width * math.sqrt(2)))
        wanted = (below[:, 1:] - below[:, :-1]) / (below[:, -1:] - below[:, :1])
        logits = at(outputs_tm1, a_tm1)
        cross_entropy = -tf.reduce_sum(wanted * tf.nn.log_softmax(logits), axis=1)
        return cross_entropy, tf.abs(td_target - self.q_values(logits))

    def reward_unit(self, typical_reward: float, largest_return: float) -> float:
        """Returns must fit in the bins."""
        return max(typical_reward, largest_return / self.design.histogram_max)


HEAD = HistogramHead
