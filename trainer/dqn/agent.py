"""One TF-Agents `DqnAgent` for every variant. Replay supplies the discount, so gamma is 1."""

from collections.abc import Callable
from typing import Any, NamedTuple

from trainer.dqn import targets
from trainer.dqn.backend import (
    BoundedTensorSpec,
    DqnAgent,
    LossInfo,
    Network,
    TFPolicy,
    tf,
    time_step_spec,
)
from trainer.dqn.whitening import Whitening
from trainer.networks.backend import keras
from trainer.networks.head import Target
from trainer.networks.preprocessing import shifted
from trainer.networks.q_network import PartTensors, QNetwork
from trainer.settings.schema import OptimizerSettings, Settings


class Experience(NamedTuple):
    """A `Minibatch` as tensors. The masks are `[B, A]`, or None where every action is legal."""

    s_tm1: PartTensors
    a_tm1: tf.Tensor
    r_t: tf.Tensor
    discount_t: tf.Tensor
    s_t: PartTensors
    legal_tm1: tf.Tensor | None = None
    legal_t: tf.Tensor | None = None


class Agent(DqnAgent):
    """`train(experience, weights)` takes a step. Its `extra` is each sample's priority."""

    def __init__(self, online: QNetwork, target: QNetwork, settings: Settings) -> None:
        self._learning = settings.learning
        self._online = online
        self._target = target if settings.learning.target_network else online
        self._summed = settings.optimizer.reduction == "sum"
        # The schedules' values, which the learner sets.
        self.decay_progress = tf.Variable(0.0, trainable=False)
        self.conservatism = tf.Variable(0.0, trainable=False)
        rate, fall = settings.optimizer.learning_rate, 1 - settings.settling.rate_share
        self.learning_rate = lambda: rate * (1 - fall * self.decay_progress)
        self.optimizer = _optimizer(settings.optimizer, self.learning_rate)
        whitened = settings.optimizer.name == "whitened_adam"
        self.whitening = Whitening(online.trainable_weights if whitened else [])
        self.optimizer.gradient_transformers = [self.whitening]
        super().__init__(
            time_step_spec(tf.TensorSpec(())),
            BoundedTensorSpec((), tf.int64, 0, online.layout.actions - 1),
            _Weights(online),
            self.optimizer,
            target_q_network=_Weights(target),
            train_step_counter=tf.Variable(0, dtype=tf.int64),
        )

    def _loss(self, experience: Experience, weights: tf.Tensor, **_: Any) -> LossInfo:
        learning, online, a_tm1 = self._learning, self._online, experience.a_tm1
        # Chance is seeded by the count of updates, which a checkpoint holds.
        seed = self.optimizer.iterations.value()
        outputs_tm1 = online.outputs(self._augmented(online.centred(experience.s_tm1), seed), seed)
        q_tm1 = targets.masked(online.head.q_values(outputs_tm1), experience.legal_tm1)
        target = self._bootstrap(experience, q_tm1)
        loss, priority = online.head.loss(outputs_tm1, a_tm1, target, learning)
        if learning.conservative:
            loss += self.conservatism * targets.conservative_penalty(q_tm1, a_tm1)
        reduce = tf.reduce_sum if self._summed else tf.reduce_mean
        return LossInfo(reduce(weights * loss), priority)

    def _augmented(self, centred: PartTensors, seed: tf.Tensor) -> PartTensors:
        if not self._learning.shifted:
            return centred
        share = self._learning.shifted * (1 - self.decay_progress)
        parts = zip(self._online.layout.parts, centred, strict=True)
        return [shifted(x, share, seed) if part.is_image else x for part, x in parts]

    def _bootstrap(self, experience: Experience, q_tm1: tf.Tensor) -> Target:
        learning, online = self._learning, self._online
        a_tm1, r_t, discount_t = experience.a_tm1, experience.r_t, experience.discount_t
        if online.design.scale_rewards:
            r_t = tf.math.divide_no_nan(r_t, online.reward_unit)
        centred_t = self._target.centred(experience.s_t)
        outputs_t = self._target.outputs(centred_t)
        chooser_t = online.outputs(centred_t) if learning.double else outputs_t
        q_t = targets.masked(online.head.q_values(chooser_t), experience.legal_t)

        if learning.advantage:
            r_t -= learning.advantage * targets.action_gap(q_tm1, a_tm1)
        if not learning.munchausen:
            return Target(r_t, discount_t, outputs_t, targets.greedy_policy(q_t))
        policy_t, entropy_t = targets.soft_policy(q_t, learning.temperature)
        bonus = learning.munchausen * targets.munchausen_bonus(q_tm1, a_tm1, learning.temperature)
        return Target(r_t + bonus + discount_t * entropy_t, discount_t, outputs_t, policy_t)

    # The stock agent counts target copies in updates and explores by itself. Here the loop does
    # both, by agent steps, and a network's output may be a distribution.

    def _get_target_updater(self, tau: float, period: int) -> Callable[[], Any]:
        return tf.no_op

    def _setup_policy(self, time_step: Any, action: Any, *_: Any) -> tuple[TFPolicy, TFPolicy]:
        specs_only = TFPolicy(time_step, action)
        return specs_only, specs_only

    def _check_network_output(self, net: Network, label: str) -> None:
        pass


class _Weights(Network):
    """A `QNetwork` as far as the stock agent needs it: the variables that it trains."""

    def __init__(self, network: QNetwork) -> None:
        super().__init__(tf.TensorSpec(()))
        self._trained = network.trainable_weights

    def call(self, inputs: tf.Tensor, **_: Any) -> tuple[tf.Tensor, Any]:
        return inputs, ()

    def create_variables(self, *_: Any) -> None:
        self.built = True


def _optimizer(
    chosen: OptimizerSettings, rate: Callable[[], tf.Tensor]
) -> keras.optimizers.legacy.Optimizer:
    # The legacy optimisers have one fused kernel for each variable.
    legacy = keras.optimizers.legacy
    if chosen.name in ("adam", "whitened_adam"):
        return legacy.Adam(rate, beta_2=chosen.decay, epsilon=chosen.epsilon)
    return legacy.RMSprop(
        rate,
        rho=chosen.decay,
        # Only with a momentum is RMSProp fused, with epsilon under the root as in the papers.
        momentum=lambda: 0.0,
        epsilon=chosen.epsilon,
        centered=chosen.name == "centred_rmsprop",
    )
