"""Any Gymnasium environment with discrete actions, stepped on the caller's thread."""

from contextlib import nullcontext, suppress
from itertools import compress
from typing import Any

import numpy as np

from serving.contract import Conditions, Interface
from trainer.envs import spaces
from trainer.envs.batch import IDLE, Environments, Timestep
from trainer.envs.chance import callers_chance_kept
from trainer.envs.faults import BadEnvironment, Misfit, fault
from trainer.envs.instance import Instance, InstanceWithChance

_NOTHING = 0.0, False, False


class GymnasiumEnvironments(Environments):
    """With `own_chance`, each has global generators of its own, for some microseconds a step."""

    def __init__(
        self, interface: Interface, conditions: Conditions, count: int, own_chance: bool = False
    ) -> None:
        super().__init__(interface, count)
        self._first_action = int(interface.actions[0])
        self._every_action = np.ones(len(interface.actions), np.uint8)
        self._observations = np.zeros(count, interface.row)
        self._lending = callers_chance_kept if own_chance else nullcontext
        self._instances: list[Instance] = []
        self._retired: list[Instance] = []
        make = InstanceWithChance if own_chance else Instance
        try:
            with self._lending():
                for _ in range(count):
                    made = make(interface.env, conditions.env_args, conditions.max_frames)
                    self._instances.append(made)
            self._rows = spaces.Rows(interface, made.env.observation_space, made.env.action_space)
        except (Exception, SystemExit) as error:
            self.close()
            raise fault(interface.env, error, BadEnvironment) from error

    def reset(self, seeds: np.ndarray | None = None, which: np.ndarray | None = None) -> np.ndarray:
        starts = self._starts(seeds, which)
        self._observations = self._observations.copy()  # the caller may still hold the last ones
        try:
            with self._lending():
                for index, seed in starts:
                    instance = self._instances[index]
                    instance.reset(seed)
                    masks = [instance.mask()] if self.interface.masked else []
                    self._observations[index] = self._rows.of([instance.observation], masks)[0]
        except (Exception, SystemExit) as error:
            raise fault(self.interface.env, error) from error
        return self._observations

    def _send(self, actions: np.ndarray) -> None:
        self._actions = actions.tolist()

    def receive(self) -> Timestep:
        outcomes, masks, masked = [], [], self.interface.masked
        try:
            with self._lending():
                for instance, action in zip(self._instances, self._actions, strict=True):
                    idle = action == IDLE
                    outcome = _NOTHING if idle else instance.step(self._first_action + action)
                    outcomes.append(outcome)
                    if masked:
                        masks.append(self._mask(instance, ended=idle or outcome[1] or outcome[2]))
            self._observations = self._rows.of([one.observation for one in self._instances], masks)
        except (Exception, SystemExit) as error:
            raise fault(self.interface.env, error) from error
        reward, terminated, truncated = map(np.array, zip(*outcomes, strict=True))
        life_lost = np.zeros(self.count, bool)
        return Timestep(self._observations, reward, terminated, truncated, life_lost)

    def keep(self, which: np.ndarray) -> None:
        self._retired += compress(self._instances, ~which)
        self._instances = list(compress(self._instances, which))
        self._observations, self.count = self._observations[which], len(self._instances)

    def _mask(self, instance: Instance, ended: bool) -> Any:
        """A last observation may allow nothing. Its row allows everything, so a maximum exists."""
        mask = instance.mask()
        return self._every_action if ended and not np.any(mask) else mask

    def screen(self) -> np.ndarray:
        """What the first environment draws, as uint8 `[height, width, 3]`."""
        try:
            return _picture(self._instances[0].env.render())
        except (Exception, SystemExit) as error:
            raise fault(self.interface.env, error) from error

    def close(self) -> None:
        for instance in self._instances + self._retired:
            with suppress(Exception, SystemExit):  # it must not hide the fault that led here
                instance.env.close()


def _picture(drawn: Any) -> np.ndarray:
    """Grey, colour or with alpha; whole numbers in 0..255, or floats in that range or in 0..1."""
    picture = np.asarray(drawn)
    if picture.ndim not in (2, 3) or picture.dtype.kind not in "biuf":
        raise Misfit("has no render mode 'rgb_array'.")
    picture = np.atleast_3d(picture)
    if picture.shape[2] not in (1, 3, 4):
        picture = np.moveaxis(picture, 0, -1)
    if picture.shape[2] not in (1, 3, 4):
        raise Misfit(f"draws an array of the shape {np.shape(drawn)}, which is no picture.")
    picture = picture[..., :3] if picture.shape[2] > 1 else picture.repeat(3, axis=2)
    if picture.dtype.kind in "bf":
        picture = np.nan_to_num(picture.astype(float))
        picture = np.rint(picture * 255 if picture.max() < 2 else picture)
    return picture.clip(0, 255).astype(np.uint8)
