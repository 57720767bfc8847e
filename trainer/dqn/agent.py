"""One TF-Agents `DqnAgent` for every variant. Replay supplies the discount, so gamma is 1."""

from collections.abc import Callable
from typing import Any

from trainer.dqn import losses
from trainer.dqn.backend import (
    BoundedTensorSpec,
    DqnAgent,
    LossInfo,
    TFPolicy,
    keras,
    tf,
    time_step_spec,
)
from trainer.experience.replay import Transitions
from trainer.networks.q_network import QNetwork, shifted
from trainer.settings.schema import Optimizer, Settings


class Agent(DqnAgent):
    """`train(transitions, weights)` takes a step. Its `extra` is each sample's priority."""

    def __init__(self, online: QNetwork, target: QNetwork, settings: Settings) -> None:
        self._learning = settings.learning
        self._summed = settings.optimizer.reduction == "sum"
        self.settled = tf.Variable(0.0, trainable=False)  # from 0 to 1, as the loop sets it
        rate, fall = settings.optimizer.learning_rate, 1 - settings.settling.rate_share
        self.optimizer = _optimizer(settings.optimizer, lambda: rate * (1 - fall * self.settled))
        super().__init__(
            time_step_spec(online.input_tensor_spec),
            BoundedTensorSpec((), tf.int64, 0, online.actions - 1),
            online,
            self.optimizer,
            target_q_network=target,
            train_step_counter=tf.Variable(0, dtype=tf.int64),
        )

    def _loss(self, experience: Transitions, weights: tf.Tensor, **_: Any) -> LossInfo:
        learning, online = self._learning, self._q_network
        target = self._target_q_network if learning.target_network else online
        s_tm1, a_tm1, r_t, discount_t, s_t = experience

        inputs_tm1, inputs_t = online.centred(s_tm1), target.centred(s_t)
        if learning.shifted and online.layout.is_image:
            # Seeded by the count of updates, which a checkpoint holds.
            share = learning.shifted * (1 - self.settled)
            inputs_tm1 = shifted(inputs_tm1, share, self.optimizer.iterations.value())
        outputs_tm1 = online.outputs(inputs_tm1, training=True)
        outputs_t = target.outputs(inputs_t, training=True)
        selector_t = online.outputs(inputs_t, training=True) if learning.double else outputs_t
        taken = losses.at(outputs_tm1, a_tm1)
        best_t = losses.at(outputs_t, tf.argmax(online.expectation(selector_t), axis=1))
        if learning.advantage:
            r_t -= learning.advantage * losses.action_gap(online.expectation(outputs_tm1), a_tm1)

        if online.design.atoms > 1:
            support = tf.constant(online.support)
            loss = priority = losses.categorical_loss(taken, r_t, discount_t, best_t, support)
        else:
            error = losses.td_error(taken, r_t, discount_t, best_t)
            loss = losses.huber(error) if learning.loss == "huber" else tf.square(error)
            priority = tf.abs(error)
        return LossInfo(
            (tf.reduce_sum if self._summed else tf.reduce_mean)(weights * loss), priority
        )

    # The stock agent counts target copies in updates and explores by itself. Here the loop does
    # both, by agent steps, and a network's output may be a distribution.

    def _get_target_updater(self, tau: float, period: int) -> Callable[[], Any]:
        return tf.no_op

    def _setup_policy(self, time_step: Any, action: Any, *_: Any) -> tuple[TFPolicy, TFPolicy]:
        specs_only = TFPolicy(time_step, action)
        return specs_only, specs_only

    def _check_network_output(self, net: QNetwork, label: str) -> None:
        pass


def _optimizer(
    chosen: Optimizer, rate: Callable[[], tf.Tensor]
) -> keras.optimizers.legacy.Optimizer:
    # The legacy optimisers have one fused kernel for each variable.
    legacy = keras.optimizers.legacy
    if chosen.name == "adam":
        return legacy.Adam(rate, beta_2=chosen.decay, epsilon=chosen.epsilon)
    return legacy.RMSprop(
        rate,
        rho=chosen.decay,
        # Only with a momentum is RMSProp fused, with epsilon under the root as in the papers.
        momentum=lambda: 0.0,
        epsilon=chosen.epsilon,
        centered=chosen.name == "centred_rmsprop",
    )
