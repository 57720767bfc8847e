"""IQN: the return's quantile at any fraction (Dabney et al. 2018, equations 3 and 4).

Only the pass that learns draws its fractions. Targets and actions use evenly spaced ones, so that
a served answer has no chance in it.
"""

from typing import NamedTuple

import numpy as np

from trainer.networks.backend import keras, tf
from trainer.networks.head import Head, Target, at
from trainer.networks.heads.qr import midpoints, quantile_loss
from trainer.networks.layers import Initializers
from trainer.settings.schema import LearningSettings, NetworkSettings

COSINES = 64


class Quantiles(NamedTuple):
    values: tf.Tensor  # [B, A, N]
    taus: tf.Tensor  # [B, N], or [1, N] where all rows share them


class ImplicitQuantileHead(Head):
    def __init__(
        self, actions: int, features: int, design: NetworkSettings, initializers: Initializers
    ) -> None:
        super().__init__(actions, features, design, initializers)
        self.embedding = keras.layers.Dense(features, "relu", kernel_initializer=initializers())
        self.layers.append(self.embedding)

    def outputs(self, features: tf.Tensor, seed: tf.Tensor | None = None) -> Quantiles:
        count, width = self.design.quantiles, features.shape[1]
        if seed is None:
            taus = tf.constant(midpoints(count)[None])
        else:
            taus = tf.random.stateless_uniform([tf.shape(features)[0], count], [seed, 2])
        cosines = tf.cos(tf.reshape(taus, [-1, 1]) * (np.pi * np.arange(COSINES, dtype="f4")))
        embedded = tf.reshape(self.embedding(cosines), [-1, count, width])
        values = super().outputs(tf.reshape(features[:, None] * embedded, [-1, width]))
        values = tf.reshape(values, [-1, count, values.shape[1]])
        return Quantiles(tf.transpose(values, [0, 2, 1]), taus)

    def q_values(self, outputs: Quantiles) -> tf.Tensor:
        return tf.reduce_mean(outputs.values, axis=-1)

    def loss(
        self, outputs_tm1: Quantiles, a_tm1: tf.Tensor, target: Target, learning: LearningSettings
    ) -> tuple[tf.Tensor, tf.Tensor]:
        taken = at(outputs_tm1.values, a_tm1)
        return quantile_loss(taken, outputs_tm1.taus, target.outputs_t.values, target)


HEAD = ImplicitQuantileHead
