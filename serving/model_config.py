"""`models.config`, TF Serving's own file, which pins the live version of each name."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig, ModelServerConfig

from dqn_core.errors import BadInput, Damaged
from dqn_core.files import check_name, write_whole
from dqn_core.progress import log

FILE_NAME = "models.config"


def read(path: Path | str) -> dict[str, int]:
    """The version that answers for each name. Its files are in `NAME/VERSION` beside `path`.

    As in TF Serving, an entry that was written without a pin means the highest version on disk.
    """
    path = Path(path)
    pins = {}
    for entry in _entries(path):
        folder = path.parent / entry.name
        if versions := entry.model_version_policy.specific.versions or versions_in(folder):
            pins[entry.name] = max(versions)
    return pins


def versions_in(folder: Path) -> list[int]:
    """What TF Serving takes for the versions of a model: every entry with a number for a name."""
    return sorted(int(path.name) for path in folder.glob("[0-9]*") if path.name.isdecimal())


def write(path: Path, serving_root: str, pins: Mapping[str, int | None]) -> None:
    """Pin these names, in one rename. None drops a name. Other names' entries stay, if they can."""
    old: Sequence[ModelConfig] = []
    try:
        old = _entries(path) if path.exists() else []
    except Damaged:
        log.warning(f"{path} was damaged, and is written anew. The old text is {set_aside(path)}.")
    entries = _pinned(old, path.parent, serving_root, pins)
    for name in {entry.name for entry in old} - {entry.name for entry in entries} - pins.keys():
        log.warning(f"The entry {name!r} is dropped from {path}: it has no model of its own.")
    config = ModelServerConfig(model_config_list={"config": entries})
    write_whole(path, text_format.MessageToString(config))


def wrong_entries(path: Path, serving_root: str, pins: Mapping[str, int | None]) -> set[str]:
    """The names whose entries `write` would change."""
    old = list(_entries(path))
    new = _pinned(old, path.parent, serving_root, pins)
    return {entry.name for entry in old + new if entry not in old or entry not in new}


def serving_root(path: Path) -> str | None:
    """The root that the file was written for, if an entry shows it."""
    paths = [(entry.name, *entry.base_path.rpartition("/")) for entry in _entries(path)]
    return next((root for name, root, _, last in paths if last == name), None)


def set_aside(path: Path) -> Path:
    """Keep a damaged file's bytes where nothing reads them, before it is written anew."""
    aside = path.with_name(f".damaged-{path.name}")
    write_whole(aside, path.read_bytes())
    return aside


def _pinned(
    old: Sequence[ModelConfig], folder: Path, serving_root: str, pins: Mapping[str, int | None]
) -> list[ModelConfig]:
    root = serving_root.rstrip("/")
    ours = [
        ModelConfig(
            name=name,
            base_path=f"{root}/{name}",
            model_platform="tensorflow",
            model_version_policy={"specific": {"versions": [version]}},
        )
        for name, version in sorted(pins.items())
        if version is not None
    ]
    absent = {entry.name for entry in ours} - {entry.name for entry in old}

    def can_stay(entry: ModelConfig) -> bool:
        parent, _, last = entry.base_path.rpartition("/")
        # TF Serving updates no model while one base path is missing. And where an entry of ours
        # is gone and another has its path, damage has changed that entry's name.
        return parent != root or (last not in absent and bool(versions_in(folder / last)))

    return [entry for entry in old if entry.name not in pins and can_stay(entry)] + ours


def _entries(path: Path) -> Sequence[ModelConfig]:
    remedy = "`dqn repair` writes it again."
    try:
        config = text_format.Parse(path.read_text("utf-8"), ModelServerConfig())
        for entry in config.model_config_list.config:
            check_name(entry.name, "model name")
    except FileNotFoundError:
        raise BadInput(f"There is no {path}. `dqn run` or `dqn publish` makes it.") from None
    except (text_format.ParseError, UnicodeDecodeError, BadInput) as error:
        raise Damaged(f"{path} is damaged: {str(error)[:200].rstrip('.')}. {remedy}") from None
    if not config.HasField("model_config_list"):
        raise Damaged(f"{path} is damaged: it has no model_config_list. {remedy}")
    return config.model_config_list.config
