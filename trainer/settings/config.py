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
from serving.contract import Interface
from trainer.envs.names import canonical_name, is_atari
from trainer.settings.schema import REVISION, Settings

PRESETS = ("fast", "nips2013", "nature2015")
MAX_FILE_BYTES = 1_000_000
WHITENED = "whitened_adam"
ENV_ARGS = "conditions.env_args"
# Tables whose keys are the user's own.
OPEN_TABLES = (ENV_ARGS, "data.columns")
VALIDATION_PERIOD = 50_000  # agent steps, where a target score needs one and the preset has none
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
        table = ".".join(key.split(".")[:2])
        if table in OPEN_TABLES and key != table:
            key = f"{table}.{typed.split('.', 2)[2].strip()}"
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
    except OSError as error:
        raise BadInput(f"Could not read the settings file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    if len(text) > MAX_FILE_BYTES:
        raise BadInput(f"{path} is over {MAX_FILE_BYTES:,} bytes, so it is no settings file.")
    # Text pasted from a page has no-break spaces and full-width letters.
    return _parse(unicodedata.normalize("NFKC", text), str(path))


def resolve(given: Changes, logged: Interface | None = None) -> Settings:
    """The preset's settings for the environment, with `given` on top.

    With `data.path`, the environment defaults to that of the log, whose interface is `logged`.
    """
    simulated = not logged or names_a_simulator(given)
    if logged and not simulated:
        env, atari = logged.env, logged.atari
    else:
        env = canonical_name(str(given.get("env", "pong")))
        atari = is_atari(env)
    name = str(given.get("preset", "fast")).lower()
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)

    revision = validated({"steps": 1, "revision": given.get("revision", REVISION)}).revision
    unwhitened = str(given.get("optimizer.name", WHITENED)).lower() != WHITENED
    values = _preset(name, revision, unwhitened=unwhitened, gymnasium=not atari)
    if not atari:
        values |= dict.fromkeys(ATARI_ONLY, 0)
    if logged:
        alone = not simulated
        kind = {"gymnasium": alone and not atari, "atari": alone and atari}
        values |= _preset("logs", revision, simulated=simulated, alone=alone, **kind)

    # What is asked for must take effect, whatever the preset has beside it.
    if "learning.loss" in given:
        values["network.head"] = "scalar"
    if "learning.discount" in given or "learning.n_step" in given:
        values["learning.anneal_steps"] = 0
    if given.get("target_score") is not None:
        values.setdefault("validation.period", VALIDATION_PERIOD)

    settings = validated(values | given | {"env": env, "preset": name, "revision": revision})
    for key, value in flatten(settings.model_dump()).items():
        if key in ATARI_ONLY and value and not atari:
            raise BadInput(f"{key} is a setting of Atari games, and {env} is not one.")
    return settings


def names_a_simulator(given: Changes) -> bool:
    """Whether settings with a log also have an environment to play."""
    return "env" in given and given.get("data.steps") != 0


def dump(settings: Settings) -> str:
    return tomli_w.dumps(
        {"format_version": FORMAT_VERSION} | settings.model_dump(exclude_none=True)
    )


def load(text: str, what: str) -> Settings:
    """The settings that were dumped. Today's presets play no part."""
    return validated(_parse(text, what))


def _parse(text: str, what: str) -> Changes:
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{what} is not valid TOML: {error}.") from None
    implied = {}
    for key in [key for key in tables if key.lower() == "format_version"]:
        version = tables.pop(key)
        check_format(version, what)
        if version == 1:
            implied["revision"] = 1
    if not (found := changes(tables)):
        raise BadInput(f"{what} holds no settings.")
    return implied | found


def _preset(name: str, revision: int, **applies: bool) -> Changes:
    """A preset's values, and on top those of each table that applies."""
    # A revision's folder holds only the files that the next one changed.
    folders = [*(f"presets/revision-{number}" for number in range(revision, REVISION)), "presets"]
    candidates = (files(__package__).joinpath(f"{folder}/{name}.toml") for folder in folders)
    tables = tomllib.loads(next(file for file in candidates if file.is_file()).read_text("utf-8"))
    variants = {table: flatten(tables.pop(table, {})) for table in applies}
    values = flatten(tables)
    for table, variant in variants.items():
        if applies[table]:
            values |= variant
    return values


def validated(values: Changes) -> Settings:
    try:
        settings = Settings.model_validate(nest(values))
        dump(settings).encode()
    except ValidationError as error:
        raise BadInput(f"Bad setting: {explain(error)}.") from None
    except (TypeError, UnicodeError) as error:
        raise BadInput(f"Bad setting: it cannot be stored as TOML ({error}).") from None
    return settings
