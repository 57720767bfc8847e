"""The networks and the optimiser, as compiled functions on NumPy arrays."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from trainer.dqn import schedules
from trainer.dqn.agent import Agent, Experience
from trainer.dqn.backend import tf
from trainer.dqn.compiled import Compiled
from trainer.dqn.player import NetworkPlayer, copier
from trainer.experience.replay import Minibatch
from trainer.networks.q_network import QNetwork
from trainer.settings.schema import Settings

AVERAGE_PERIOD = 200  # agent steps between two additions to the weights' average
DECAY_PERIOD = 100  # updates whose weight decay is applied at once
PROBE_STATES = 128


class Update(NamedTuple):
    """Tensors, so that a GPU can still be at work on them while the next batch is drawn."""

    loss: tf.Tensor
    priorities: tf.Tensor


class Learner:
    def __init__(
        self, online: QNetwork, target: QNetwork, average: QNetwork, settings: Settings
    ) -> None:
        """The three networks start equal. `average` follows `online`, and is what is exported."""
        self._networks = {"online": online, "target": target, "average": average}
        self._online, self._layout, self._settings = online, online.layout, settings
        self._agent = Agent(online, target, settings)
        self._agent.optimizer._create_all_weights(online.trainable_weights)
        self._train = Compiled(self._train_on)
        self._decay_weights = Compiled(self._shrink_kernels)
        self._fit_whitening = Compiled(self._agent.whitening.fit)
        self._blend = Compiled(self._blend_into_average)
        self.copy_to_target = copier(online, target)
        self._player = NetworkPlayer(online)
        self._probe = np.zeros(0, self._layout.row)  # fixed states to watch the Q-values on
        self._scheduled = (0.0, 0.0)
        self._updates = 0
        self.needs_reward_unit = online.design.scale_rewards

    def calibrate(self, states: np.ndarray) -> None:
        """Fit the input's normalisation to a sample of states."""
        if not len(self._probe):
            self._probe = states[:PROBE_STATES].copy()
        for network in self._networks.values():
            network.calibrate(self._layout.split(states))

    def fit_reward_unit(self, rewards: np.ndarray) -> None:
        """Until a reward is not 0 all values are, so the unit can be chosen this late."""
        learning = self._settings.learning
        sizes = np.abs(np.sign(rewards) if learning.clip_rewards else rewards).astype(np.float64)
        largest_return = max(sizes.max(), sizes.mean() / max(1 - learning.discount, 1e-3))
        unit = self._online.head.reward_unit(sizes[sizes > 0].mean(), largest_return)
        for network in self._networks.values():
            network.reward_unit.assign(unit)
        self.needs_reward_unit = False

    def update(self, batch: Minibatch, weights: np.ndarray, step: int) -> Update:
        """One gradient step, with the schedules' values at this agent step."""
        self._follow_schedules(step)
        layout = self._layout
        states = [*layout.split(batch.s_tm1), *layout.split(batch.s_t)]
        masks = [layout.interface.legal(batch.s_tm1), layout.interface.legal(batch.s_t)]
        states += [mask for mask in masks if mask is not None]
        try:
            update = self._train(weights, batch.a_tm1, batch.r_t, batch.discount_t, *states)
        except tf.errors.InvalidArgumentError as error:
            if "Loss is inf or nan" in error.message:
                raise FloatingPointError("the loss is not finite") from None
            raise
        self._updates += 1
        if self._settings.optimizer.weight_decay and self._updates % DECAY_PERIOD == 0:
            self._decay_weights()
        if self._agent.whitening.due(self._updates):
            self._fit_whitening()
        return update

    def track_average(self, step: int) -> None:
        """Move the average towards the weights, if this agent step is one to do so."""
        average_steps = self._settings.learning.average_steps
        if average_steps and step % AVERAGE_PERIOD == 0:
            self._blend(np.float32(min(AVERAGE_PERIOD / min(average_steps, step / 10), 1)))

    def weights_to_export(self) -> list[np.ndarray]:
        averaged = self._settings.learning.average_steps
        return self._networks["average" if averaged else "online"].get_weights()

    def mean_max_q(self) -> float | None:
        if not len(self._probe):
            return None
        q_values, legal = (
            self._player.q_values(self._probe),
            self._layout.interface.legal(self._probe),
        )
        best = q_values.max(axis=1, initial=-np.inf, where=True if legal is None else legal)
        return float(best.mean() * self._online.reward_unit.numpy())

    def get_state(self) -> dict[str, np.ndarray]:
        self._networks["average"].set_weights(self.weights_to_export())
        state = {name: variable.numpy() for name, variable in self._variables().items()}
        if not all(np.isfinite(values).all() for values in state.values()):
            raise FloatingPointError("the weights are not finite")
        return state | {"probe": self._probe}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        for name, variable in self._variables().items():
            variable.assign(state[name])
        self._probe = state["probe"]
        self._updates = int(self._agent.optimizer.iterations)
        self.needs_reward_unit = not self._online.reward_unit.numpy()

    def _follow_schedules(self, step: int) -> None:
        progress = schedules.decay_progress(self._settings, step)
        conservatism = schedules.conservatism(self._settings, step)
        if progress != self._scheduled[0]:
            self._agent.decay_progress.assign(progress, read_value=False)
        if conservatism != self._scheduled[1]:
            self._agent.conservatism.assign(conservatism, read_value=False)
        self._scheduled = progress, conservatism

    def _variables(self) -> dict[str, tf.Variable]:
        optimizer, trained = self._agent.optimizer, self._online.trainable_weights
        groups = {name: network.parameters for name, network in self._networks.items()}
        for slot in optimizer.get_slot_names():
            groups[f"optimizer.{slot}"] = [optimizer.get_slot(weight, slot) for weight in trained]
        groups["optimizer.iterations"] = [optimizer.iterations]
        groups["optimizer.whitening"] = self._agent.whitening.variables
        return {
            f"{name}.{index}": variable
            for name, variables in groups.items()
            for index, variable in enumerate(variables)
        }

    def _train_on(
        self,
        weights: tf.Tensor,
        a_tm1: tf.Tensor,
        r_t: tf.Tensor,
        discount_t: tf.Tensor,
        *rest: tf.Tensor,
    ) -> Update:
        count = len(self._layout.parts)
        s_tm1, s_t, masks = rest[:count], rest[count : 2 * count], rest[2 * count :]
        experience = Experience(s_tm1, a_tm1, r_t, discount_t, s_t, *masks)
        return Update(*self._agent.train(experience, weights=weights))

    def _shrink_kernels(self) -> None:
        share = self._agent.learning_rate() * self._settings.optimizer.weight_decay
        for weight in self._online.trainable_weights:
            if weight.shape.rank > 1:
                weight.assign(weight * (1 - share) ** DECAY_PERIOD)

    def _blend_into_average(self, share: tf.Tensor) -> None:
        pairs = zip(self._networks["average"].parameters, self._online.parameters, strict=True)
        for mean, weight in pairs:
            mean.assign_add(share * (weight - mean))
