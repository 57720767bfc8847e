"""C51: the return's distribution on fixed atoms (Bellemare et al. 2017, algorithm 1)."""

import numpy as np

from dqn_core.backend import silenced
from trainer.networks.backend import tf
from trainer.networks.head import Head, Target, at, under
from trainer.settings.schema import LearningSettings

with silenced():
    from tf_agents.agents.categorical_dqn.categorical_dqn_agent import project_distribution

USUAL_ATOMS = 51


class CategoricalHead(Head):
    """Outputs are logits `[B, A, atoms]`."""

    def numbers(self) -> int:
        return self.design.atoms if self.design.atoms > 1 else USUAL_ATOMS

    @property
    def _support(self) -> np.ndarray:
        return np.linspace(self.design.value_min, self.design.value_max, self.numbers(), dtype="f4")

    def q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(outputs) * self._support, axis=-1)

    def loss(
        self, outputs_tm1: tf.Tensor, a_tm1: tf.Tensor, target: Target, learning: LearningSettings
    ) -> tuple[tf.Tensor, tf.Tensor]:
        support = tf.constant(self._support)
        atoms_t = target.r_t[:, None] + target.discount_t[:, None] * support
        chances_t = under(target.policy_t, tf.nn.softmax(target.outputs_t))
        wanted = tf.stop_gradient(project_distribution(atoms_t, chances_t, support))
        cross_entropy = -tf.reduce_sum(wanted * tf.nn.log_softmax(at(outputs_tm1, a_tm1)), axis=1)
        return cross_entropy, cross_entropy

    def reward_unit(self, typical_reward: float, largest_return: float) -> float:
        """Returns must fit on the atoms. A range that the user chose is in the rewards' units."""
        if self.design.model_dump(include={"value_min", "value_max"}, exclude_defaults=True):
            return 1.0
        return largest_return / self.design.value_max


HEAD = CategoricalHead
