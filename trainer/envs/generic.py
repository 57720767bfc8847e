"""Any Gymnasium environment with discrete actions, stepped in this process."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from dqn_core.progress import log
from serving.contract import Conditions, Interface
from trainer.envs import spaces
from trainer.envs.batch import Environments, Timestep
from trainer.envs.faults import BadEnvironment, fault
from trainer.envs.instance import Instance


def _looked_at(env: str, arguments: dict[str, Any]) -> tuple[Any, Any, bool]:
    try:
        instance = Instance(env, arguments)
        with instance.env as made:
            instance.reset(0)
            return made.observation_space, made.action_space, instance.mask() is not None
    except (Exception, SystemExit) as error:
        raise BadEnvironment(str(fault(env, error))) from error


def describe(env: str, arguments: dict[str, Any], masks: bool) -> Interface:
    observations, actions, masked = _looked_at(env, arguments)
    interface = spaces.interface_of(env, observations, actions, masked and masks)
    if texts := spaces.text_parts(observations):
        log.warning(f"The model does not see the text in {env}'s observations: {', '.join(texts)}.")
    if not masks and not interface.parts and not interface.observation_shape:
        return interface.model_copy(update={"categories": {}})
    return interface


def restorer(interface: Interface, conditions: Conditions) -> Callable[[Any], Any]:
    space = _looked_at(interface.env, conditions.env_args)[0]
    if not interface.row.names:
        return lambda row: spaces.restored(space, {(): row})
    return lambda row: spaces.restored(space, {one.path: row[one.name] for one in interface.inputs})


class GymnasiumEnvironments(Environments):
    def __init__(self, interface: Interface, conditions: Conditions, count: int) -> None:
        super().__init__(interface, count)
        self._rows = spaces.Rows(interface)
        self._first_action = int(interface.actions[0])
        self._every_action = np.ones(len(interface.actions), np.uint8)
        self._observations = np.zeros(count, interface.row)
        self._instances: list[Instance] = []
        try:
            for _ in range(count):
                instance = Instance(interface.env, conditions.env_args, conditions.max_frames)
                self._instances.append(instance)
        except (Exception, SystemExit) as error:
            self.close()
            raise BadEnvironment(str(fault(interface.env, error))) from error

    def reset(self, seeds: np.ndarray | None = None, which: np.ndarray | None = None) -> np.ndarray:
        started = np.arange(self.count) if which is None else np.flatnonzero(which)
        self._observations = self._observations.copy()  # the caller may still hold the last ones
        try:
            for rank, index in enumerate(started.tolist()):
                instance = self._instances[index]
                instance.reset(None if seeds is None else int(seeds[rank]))
                masks = [instance.mask()] if self.interface.masked else []
                self._observations[index] = self._rows.of([instance.observation], masks)[0]
        except (Exception, SystemExit) as error:
            raise fault(self.interface.env, error) from error
        return self._observations

    def _send(self, actions: np.ndarray) -> None:
        self._actions = (actions + self._first_action).tolist()

    def receive(self) -> Timestep:
        outcomes, masks = [], []
        try:
            for instance, action in zip(self._instances, self._actions, strict=True):
                outcomes.append(instance.step(action))
                if self.interface.masked:
                    masks.append(self._mask(instance, ended=any(outcomes[-1][1:])))
            self._observations = self._rows.of([one.observation for one in self._instances], masks)
        except (Exception, SystemExit) as error:
            raise fault(self.interface.env, error) from error
        reward, terminated, truncated = map(np.array, zip(*outcomes, strict=True))
        life_lost = np.zeros(self.count, bool)
        return Timestep(self._observations, reward, terminated, truncated, life_lost)

    def _mask(self, instance: Instance, ended: bool) -> Any:
        """A last observation may allow nothing. Its row allows everything, so a maximum exists."""
        mask = instance.mask()
        return self._every_action if ended and not np.any(mask) else mask

    def close(self) -> None:
        for instance in self._instances:
            with suppress(Exception, SystemExit):  # it must not hide the fault that led here
                instance.env.close()
