"""The history on disk. It cannot be made again from anything else, so it is kept twice."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from dqn_core.errors import BadInput, Damaged
from dqn_core.files import first_whole, write_whole
from dqn_core.progress import log
from serving import model_config, model_files
from serving.contract import MANIFEST_FILE, verify_model
from serving.history import Event, History

FILE_NAME, COPY_NAME = "registry.json", "registry-copy.json"


class HistoryFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = folder / FILE_NAME, folder / COPY_NAME

    def read(self) -> History:
        stored = [file for file in self._files if file.exists()]
        if not (stored or self._versions()):
            return History(serving_root=str(self._folder))
        try:
            return first_whole(stored or self._files, _parse)
        except Damaged as damage:
            raise Damaged(
                f"{str(damage).rstrip('.')}. `dqn repair` rebuilds it from the versions."
            ) from None

    def write(self, history: History) -> None:
        text = history.dump(indent=1, exclude_none=True)
        for file in reversed(self._files):  # after a kill, the copy is never the older one
            write_whole(file, text)

    def damage(self) -> Iterator[str]:
        """What is wrong with either file, where `read` found one that is whole."""
        if not any(file.exists() for file in self._files):
            return
        for file in self._files:
            try:
                if _parse(file).format_version == 1:  # which had no copy
                    return
            except Damaged as fault:
                yield str(fault)
            except OSError as error:
                yield f"The registry {file} cannot be read: {error.strerror}."

    def rebuild(self) -> None:
        """With both files gone, write down what the versions and `models.config` still show."""
        config, root, pins = self._folder / model_config.FILE_NAME, None, None
        with suppress(BadInput):
            root, pins = model_config.serving_root(config), model_config.read(config)
        history = History(serving_root=root or str(self._folder), events=tuple(self._found()))
        for name, lineage in history.lineages().items():
            # Versions above the pin were withdrawn, and must not come back.
            if pins is not None and (pin := pins.get(name, 0)) < (lineage.live or 0):
                version = max((one for one in lineage.published if one <= pin), default=None)
                reason = "Found rolled back when the history was rebuilt."
                event = Event(name=name, action="rollback", version=version, reason=reason)
                history = history.after(event)
        for file in filter(Path.exists, self._files):
            model_config.set_aside(file)
        self.write(history)
        log.warning("The history was rebuilt from the versions, without its scores and reasons.")

    def _found(self) -> Iterator[Event]:
        for folder in self._versions():
            with suppress(Damaged):
                manifest = verify_model(folder)
                yield Event(
                    time=datetime.fromtimestamp(folder.stat().st_mtime, UTC),
                    name=folder.parent.name,
                    action="publish",
                    version=int(folder.name),
                    reason="Found on disk when the history was rebuilt.",
                    model_id=manifest.id,
                    interface=manifest.interface,
                    checksum=model_files.checksum(folder),
                )

    def _versions(self) -> list[Path]:
        return [
            name / str(version)
            for name in sorted(self._folder.glob("[!.]*/"))
            for version in model_config.versions_in(name)
            if (name / str(version) / MANIFEST_FILE).exists()
        ]


def _parse(file: Path) -> History:
    return History.parse(file.read_bytes(), f"The registry {file}")
