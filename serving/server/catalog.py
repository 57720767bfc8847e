"""The loaded models, kept in step with `models.config`."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dqn_core.errors import DqnError
from serving import model_config
from serving.contract import Manifest

if TYPE_CHECKING:
    from serving.policy import Policy

log = logging.getLogger("dqn")

# A version that failed to load is tried again at every so many readings: its files may be mended.
READINGS_BETWEEN_RETRIES = 5


class Loaded(NamedTuple):
    version: int
    policy: "Policy"


class Status(NamedTuple):
    state: str  # as TF Serving names it: LOADING, AVAILABLE or END
    error: str = ""


class Catalog:
    """One thread changes it while others read, so each table is replaced whole, never edited.

    A retired policy is freed when the last request that holds it has been answered.
    """

    def __init__(self) -> None:
        self.loaded: Mapping[str, Loaded] = {}
        self.statuses: Mapping[str, Mapping[int, Status]] = {}
        self._failed: dict[str, tuple[int, int]] = {}  # a version, and the reading to retry it at
        self._readings = 0

    def load(self, name: str, version: int, model_dir: Path) -> None:
        """Load and warm up a version. Only then does it replace the one that was serving."""
        from serving.policy import Policy  # slow, so it waits until the port is ours

        old = self.loaded.get(name)
        if not old or old.version != version:
            self._set_status(name, {version: Status("LOADING")})
        # One thread a call: the batcher spreads the work over the cores.
        policy = Policy(model_dir, threads=1, repeatable=False)
        policy.warm_up()
        self.loaded = {**self.loaded, name: Loaded(version, policy)}
        retired = {old.version: Status("END")} if old else {}
        self._set_status(name, retired | {version: Status("AVAILABLE")})
        log.info("Serving %s, version %d.", name, version)

    def follow(self, config_file: Path) -> None:
        """Serve what the file pins. One model's failure does not hold up the others."""
        pins = model_config.read(config_file)
        self._readings += 1
        for name in self.loaded.keys() - pins.keys():
            self._set_status(name, {self.loaded[name].version: Status("END")})
            self.loaded = {key: value for key, value in self.loaded.items() if key != name}
            log.info("No longer serving %s.", name)
        for name, version in pins.items():
            model_dir = config_file.parent / name / str(version)
            failed, retry_at = self._failed.get(name, (None, 0))
            if self._is_loaded(name, version, model_dir):
                self._failed.pop(name, None)
            elif failed != version or self._readings >= retry_at:
                try:
                    self.load(name, version, model_dir)
                except (DqnError, OSError) as error:
                    self._note_failure(name, version, error, again=failed == version)

    def _is_loaded(self, name: str, version: int, model_dir: Path) -> bool:
        loaded = self.loaded.get(name)
        if not loaded or loaded.version != version:
            return False
        # A home that was deleted and filled again has other models under the same numbers.
        with suppress(DqnError, OSError):
            return Manifest.read(model_dir).id == loaded.policy.manifest.id
        return True

    def _note_failure(self, name: str, version: int, error: Exception, again: bool) -> None:
        self._failed[name] = version, self._readings + READINGS_BETWEEN_RETRIES
        old = self.loaded.get(name)
        if not old or old.version != version:
            self._set_status(name, {version: Status("END", str(error))})
        if not again:
            kept = f" Version {old.version} goes on serving." if old else ""
            log.warning("Could not load %s, version %d. %s%s", name, version, error, kept)

    def _set_status(self, name: str, changes: Mapping[int, Status]) -> None:
        self.statuses = {**self.statuses, name: {**self.statuses.get(name, {}), **changes}}
