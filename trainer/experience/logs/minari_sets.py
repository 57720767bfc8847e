"""A Minari data set on disk. Nothing is downloaded, and no environment is made."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from dqn_core.errors import BadInput
from serving.contract import ACTION_MASK
from serving.observations import as_batch
from trainer.envs.spaces import holds_mask, interface_of
from trainer.experience.logs.decoding import UNNAMED, Steps, episode_keys

METADATA = "metadata.json"


class DataSet:
    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """The data set in a folder, or in its `data`, as Minari lays them out."""
        for data in (folder / "data", folder):
            has_episodes = (data / "main_data.hdf5").exists() or (data / "0").is_dir()
            if has_episodes and (data / METADATA).is_file():
                return cls(data)
        return None

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with self._reading():
            from minari.dataset.minari_storage import MinariStorage

            metadata = MinariStorage.read_raw_metadata(folder)
            # Without them, Minari would import and run whatever the data set names.
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise BadInput(f"Its {METADATA} lacks the spaces. Save it with a newer Minari.")
            storage = self._storage = MinariStorage.read(folder)
            self.rows = int(storage.total_steps)
            [first] = storage.get_episodes([0])
            masked = holds_mask(storage.observation_space) or ACTION_MASK in (first["infos"] or {})
            env = json.loads(metadata.get("env_spec") or "{}").get("id", UNNAMED)
            self.interface = interface_of(
                env.rpartition(":")[2], storage.observation_space, storage.action_space, masked
            )

    def episodes(self) -> Iterator[Steps]:
        done = 0
        with self._reading():
            for episode in self._storage.get_episodes(range(self._storage.total_episodes)):
                count = len(episode["rewards"])
                try:
                    steps = self._steps(episode, count)
                except BadInput as error:
                    raise BadInput(f"In episode {episode['id']}: {error}") from None
                yield steps | {"row": done + 1 + np.arange(count)}
                done += count

    def _steps(self, episode: dict[str, Any], count: int) -> Steps:
        mask = (episode["infos"] or {}).get(ACTION_MASK)
        # The observation after the last step has no action, and its mask may allow none.
        observations, mask = _first(count, (episode["observations"], mask))
        return {
            "episode": episode_keys([str(episode["id"])]).repeat(count),
            "observation": as_batch(observations, self.interface, mask),
            "action": np.reshape(episode["actions"], count) - int(self.interface.actions[0]),
            "reward": episode["rewards"],
            "terminated": episode["terminations"],
            "truncated": episode["truncations"],
        }

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ImportError:
            raise BadInput(
                f"{self._folder} is a Minari data set. To read it: pip install 'dqn[minari]'"
            ) from None
        except Exception as error:  # Minari asserts, and passes on what h5py and Arrow raise
            cause = str(error) or type(error).__name__
            raise BadInput(f"Could not read the Minari data set {self._folder}. {cause}") from None


def _first(count: int, arrays: Any) -> Any:
    if isinstance(arrays, dict):
        return {key: _first(count, part) for key, part in arrays.items()}
    if isinstance(arrays, tuple):
        return tuple(_first(count, part) for part in arrays)
    return None if arrays is None else arrays[:count]
