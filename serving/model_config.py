"""`models.config`, TF Serving's own file, which pins the live version of each name."""

from collections.abc import Mapping
from pathlib import Path

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from dqn_core.errors import BadInput
from dqn_core.files import check_name, write_whole

FILE_NAME = "models.config"


def read(path: Path | str) -> dict[str, int]:
    """The version that answers for each name. Its files are in `NAME/VERSION` beside `path`.

    As in TF Serving, an entry that was written without a pin means the highest version on disk.
    """
    path = Path(path)
    pins = {}
    for entry in _parse(path).model_config_list.config:
        folder = path.parent / check_name(entry.name, f"model name in {path}")
        if versions := entry.model_version_policy.specific.versions or versions_in(folder):
            pins[entry.name] = max(versions)
    return pins


def versions_in(folder: Path) -> list[int]:
    """What TF Serving takes for the versions of a model: every entry with a number for a name."""
    return sorted(int(path.name) for path in folder.glob("[0-9]*") if path.name.isdecimal())


def write(path: Path, serving_root: str, pins: Mapping[str, int | None]) -> None:
    """Pin these names, in one rename. None drops a name. Other names' entries stay as they are."""
    old = _parse(path).model_config_list.config if path.exists() else []
    config = ModelServerConfig(
        model_config_list={"config": [entry for entry in old if entry.name not in pins]}
    )
    for name, version in sorted(pins.items()):
        if version is not None:
            config.model_config_list.config.add(
                name=name,
                base_path=f"{serving_root.rstrip('/')}/{name}",
                model_platform="tensorflow",
                model_version_policy={"specific": {"versions": [version]}},
            )
    write_whole(path, text_format.MessageToString(config))


def _parse(path: Path) -> ModelServerConfig:
    remedy = "Mend it, or delete it and rebuild it with `dqn init`."
    try:
        config = text_format.Parse(path.read_text("utf-8"), ModelServerConfig())
    except FileNotFoundError:
        raise BadInput(f"There is no {path}. `dqn run` or `dqn publish` makes it.") from None
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise BadInput(f"{path} is damaged: {str(error)[:200]}. {remedy}") from None
    if not config.HasField("model_config_list"):
        raise BadInput(f"{path} is damaged: it has no model_config_list. {remedy}")
    return config
