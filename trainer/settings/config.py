"""Settings as people give them (a preset, a TOML file, `KEY=VALUE`), and as a run stores them."""

import tomllib
import unicodedata
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import BaseModel, ValidationError

from dqn_core.errors import BadInput, explain, unknown
from dqn_core.records import FORMAT_VERSION, check_format, flatten, nest
from trainer.envs.names import canonical_name, is_atari
from trainer.settings.schema import Settings

PRESETS = ("fast", "nips2013", "nature2015")
MAX_FILE_BYTES = 1_000_000
ENV_ARGS = "conditions.env_args"
ATARI_ONLY = ("full_action_space", "conditions.sticky_actions", "conditions.noop_max")

Changes = dict[str, Any]  # by dotted key


def keys(model: type[BaseModel] = Settings) -> dict[str, Any]:
    """The schema's field for each dotted key."""
    found: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        nested = isinstance(field.default, BaseModel)
        found[name] = keys(type(field.default)) if nested else field
    return flatten(found)


def changes(values: Mapping[str, Any]) -> Changes:
    """Tables or dotted keys, in any letter case, under the schema's own keys."""
    known, found = keys(), {}
    for typed, value in flatten(dict(values)).items():
        key = ".".join("_".join(part.replace("-", " ").split()) for part in typed.split("."))
        key = key.lower()
        if key.startswith(f"{ENV_ARGS}."):
            key = f"{ENV_ARGS}.{typed.split('.', 2)[2].strip()}"  # a name of the user's own
        elif key not in known:
            namesakes = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
            raise unknown("setting", typed, namesakes or known)
        if key in found:
            raise BadInput(f"The setting {key} is given twice.")
        found[key] = value.strip() if isinstance(value, str) else value
    return found


def read(path: Path) -> Changes:
    """The settings in a TOML file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise BadInput(f"{path} is over {MAX_FILE_BYTES:,} bytes, so it is no settings file.")
        # Text pasted from a page has no-break spaces and full-width letters.
        tables = tomllib.loads(unicodedata.normalize("NFKC", text))
    except OSError as error:
        raise BadInput(f"Could not read the settings file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None
    for key in [key for key in tables if key.lower() == "format_version"]:
        check_format(tables.pop(key), str(path))
    return changes(tables)


def resolve(given: Changes) -> Settings:
    """The preset's settings for the game, with `given` on top."""
    env = canonical_name(str(given.get("env", "pong")))
    name = str(given.get("preset", "fast")).lower()
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    preset = tomllib.loads((files(__package__) / "presets" / f"{name}.toml").read_text("utf-8"))
    elsewhere = flatten(preset.pop("gymnasium", {})) | dict.fromkeys(ATARI_ONLY, 0)
    values = flatten(preset) | ({} if is_atari(env) else elsewhere)
    settings = _validate(values | given | {"env": env, "preset": name})
    for key, value in flatten(settings.model_dump()).items():
        if key in ATARI_ONLY and value and not is_atari(env):
            raise BadInput(f"{key} is a setting of Atari games, and {env} is not one.")
    return settings


def load(path: Path) -> Settings:
    """The settings that a run stored. Today's presets play no part."""
    return _validate(read(path))


def dump(settings: Settings) -> str:
    return tomli_w.dumps({"format_version": FORMAT_VERSION} | settings.model_dump())


def _validate(values: Changes) -> Settings:
    try:
        return Settings.model_validate(nest(values))
    except ValidationError as error:
        raise BadInput(f"Bad setting: {explain(error)}.") from None
