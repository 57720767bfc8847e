"""The loaded models, kept in step with `models.config`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dqn_core.errors import DqnError
from dqn_core.progress import log
from serving import model_config
from serving.contract import Manifest

if TYPE_CHECKING:
    from serving.policy import Policy

# A version that failed to load is tried again at every so many readings: its files may be mended.
READINGS_BETWEEN_RETRIES = 5


class Loaded(NamedTuple):
    name: str
    version: int
    policy: Policy


class LoadStatus(NamedTuple):
    state: str  # as TF Serving names it: LOADING, AVAILABLE or END
    error: str = ""


class Catalog:
    """One thread changes it while others read, so each table is replaced whole, never edited.

    A retired policy is freed when the last request that holds it has been answered.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.loaded: Mapping[str, Loaded] = {}
        self.statuses: Mapping[str, Mapping[int, LoadStatus]] = {}
        self.failed: Mapping[str, int] = {}  # the pinned versions that did not load
        self._retry_at: dict[str, int] = {}  # by the count of readings
        self._readings = 0

    def load(self, name: str, version: int, model_dir: Path) -> None:
        """Load and warm up a version. Only then does it replace the one that was serving."""
        from serving.policy import Policy  # slow, so it waits until the ports are ours

        old = self.loaded.get(name)
        if not old or old.version != version:
            self._set_status(name, {version: LoadStatus("LOADING")})
        # One thread a call: the batcher spreads the work over the cores.
        policy = Policy(model_dir, threads=1, repeatable=False)
        policy.warm_up()
        self.loaded = {**self.loaded, name: Loaded(name, version, policy)}
        retired = {old.version: LoadStatus("END")} if old else {}
        self._set_status(name, retired | {version: LoadStatus("AVAILABLE")})
        log.info("Serving %s, version %d.", name, version)

    def follow(self, config_file: Path) -> None:
        """Serve what the file pins. One model's failure does not hold up the others."""
        pins = model_config.read(config_file)
        self._readings += 1
        for name in self.loaded.keys() - pins.keys():
            self._set_status(name, {self.loaded[name].version: LoadStatus("END")})
            self.loaded = _without(self.loaded, name)
            log.info("No longer serving %s.", name)
        self.failed = {name: v for name, v in self.failed.items() if pins.get(name) == v}
        for name, version in pins.items():
            model_dir = config_file.parent / name / str(version)
            if name in self.failed and self._readings < self._retry_at[name]:
                continue
            try:
                if not self._is_loaded(name, version, model_dir):
                    self.load(name, version, model_dir)
            except (DqnError, OSError) as error:
                self._note_failure(name, version, error)
            else:
                self.failed = _without(self.failed, name)

    def _is_loaded(self, name: str, version: int, model_dir: Path) -> bool:
        loaded = self.loaded.get(name)
        if not loaded or loaded.version != version:
            return False
        # A home that was deleted and filled again has other models under the same numbers.
        with suppress(DqnError, OSError):
            return Manifest.read(model_dir).id == loaded.policy.manifest.id
        return True

    def _note_failure(self, name: str, version: int, error: Exception) -> None:
        old = self.loaded.get(name)
        if not old or old.version != version:
            self._set_status(name, {version: LoadStatus("END", str(error))})
        if name not in self.failed:
            kept = f" Version {old.version} goes on serving." if old else ""
            log.warning("Could not load %s, version %d. %s%s", name, version, error, kept)
        self._retry_at[name] = self._readings + READINGS_BETWEEN_RETRIES
        self.failed = {**self.failed, name: version}

    def _set_status(self, name: str, changes: Mapping[int, LoadStatus]) -> None:
        self.statuses = {**self.statuses, name: {**self.statuses.get(name, {}), **changes}}


def _without[T](table: Mapping[str, T], name: str) -> Mapping[str, T]:
    return {key: value for key, value in table.items() if key != name}
