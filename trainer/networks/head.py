"""What every head has. A head owns its outputs, the Q-values that they stand for, and its loss.

Shapes: B samples, A actions, and N numbers for each action. `_tm1` is the state acted in. `_t` is
the state bootstrapped from, n steps later.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from trainer.networks.backend import keras, tf
from trainer.networks.layers import Initializers
from trainer.settings.schema import LearningSettings, NetworkSettings


class Target(NamedTuple):
    """The return to learn: `r_t + discount_t * (the return of policy_t in outputs_t)`."""

    r_t: tf.Tensor  # [B]
    discount_t: tf.Tensor  # [B]
    outputs_t: Any  # the target network's
    policy_t: tf.Tensor  # [B, A], the chance of each action: one-hot where it is greedy


class Head(ABC):
    def __init__(
        self, actions: int, features: int, design: NetworkSettings, initializers: Initializers
    ) -> None:
        self.design, self._actions, self._dueling = design, actions, design.dueling
        self._numbers = numbers = self.numbers()
        # Zeros start with no preference for any action, and no error to unlearn.
        self.dense = keras.layers.Dense(
            (actions + design.dueling) * numbers, kernel_initializer="zeros"
        )
        self.layers = [self.dense]

    def numbers(self) -> int:
        """N."""
        return 1

    def outputs(self, features: tf.Tensor, seed: tf.Tensor | None = None) -> Any:
        """`[B, A, N]` from features `[B, F]`. Only the pass that learns is given a `seed`."""
        x = tf.reshape(self.dense(features), [-1, self._actions + self._dueling, self._numbers])
        if not self._dueling:
            return x
        # Wang et al. 2016, equation 9.
        value, advantages = tf.split(x, [1, self._actions], axis=1)
        return value + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)

    @abstractmethod
    def q_values(self, outputs: Any) -> tf.Tensor:
        """`[B, A]`."""

    @abstractmethod
    def loss(
        self, outputs_tm1: Any, a_tm1: tf.Tensor, target: Target, learning: LearningSettings
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each sample's loss `[B]`, and its priority in the replay `[B]`."""

    def reward_unit(self, typical_reward: float, largest_return: float) -> float:
        """The reward that this head should see as 1."""
        return typical_reward

    def td_target(self, target: Target) -> tf.Tensor:
        """The target's mean `[B]`."""
        v_t = under(target.policy_t, self.q_values(target.outputs_t))
        return tf.stop_gradient(target.r_t + target.discount_t * v_t)


def under(policy: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """The mean of `values` `[B, A]` or `[B, A, N]` over the actions, weighted by `policy`."""
    return tf.reduce_sum(values * (policy if values.shape.rank == 2 else policy[..., None]), axis=1)


def at(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Each row's entry for its action."""
    return under(tf.one_hot(actions, values.shape[1]), values)


def huber(error: tf.Tensor) -> tf.Tensor:
    """Half the square up to 1, and linear beyond: the gradient of a clipped error."""
    quadratic = tf.minimum(tf.abs(error), 1.0)
    return 0.5 * tf.square(quadratic) + tf.abs(error) - quadratic
