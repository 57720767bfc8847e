"""Validated data, and how it is stored: as JSON with a format version and a checksum."""

import hashlib
import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from dqn_core.errors import BadInput, Damaged, explain

FORMAT_VERSION = 2
CHECKSUM = "checksum"


class NewerFormat(BadInput):
    """Stored by a later release. It is not damaged, so nothing may replace it."""


def whole_number(text: object) -> int:
    """A number as people type it: `1000000`, `1_000_000`, `1,000,000`, `1e6`, `1M` or `200k`."""
    typed = str(text).strip().lower()
    digits = re.sub(r"(?<=\d),(?=\d{3}(,|$))", "", typed)
    with suppress(ArithmeticError):
        number = Decimal(re.sub("k$", "e3", re.sub("m$", "e6", digits)))
        if abs(number) < 2**63 and number == int(number):
            return int(number)
    raise ValueError(f"{text!r} is not a whole number")


# Numbers in settings, however they were typed. As text, `true` is no number.
Count = Annotated[int, BeforeValidator(whole_number)]
Real = Annotated[float, BeforeValidator(str)]


class Record(BaseModel):
    """Immutable, validated data."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    def differences(self, other: Self) -> list[str]:
        """A 'key: ours vs theirs' for each value that differs."""
        ours, theirs = flatten(self.model_dump()), flatten(other.model_dump())
        return [
            f"{key}: {ours.get(key)} vs {theirs.get(key)}"
            for key in ours | theirs
            if ours.get(key) != theirs.get(key)
        ]


class Stored(Record):
    """A record that is kept as JSON, and that every later release must open."""

    format_version: int = FORMAT_VERSION
    """That of the text which this was read from. `dump` always writes the current one."""

    def dump(self, indent: int | None = None, **options: Any) -> str:
        """The text to store. The `options` are those of `model_dump`."""
        fields = self.model_dump(mode="json", **options) | {"format_version": FORMAT_VERSION}
        return json.dumps(fields | {CHECKSUM: digest(fields)}, indent=indent)

    @classmethod
    def parse(cls, text: str | bytes, what: str) -> Self:
        """`what` is the subject of an error's sentence, such as "The manifest of models/pong"."""
        try:
            return cls.model_validate(_verified(json.loads(text), what))
        except ValidationError as error:
            raise Damaged(f"{what} is damaged: {explain(error)}") from None
        except (ValueError, RecursionError) as error:
            raise Damaged(f"{what} is damaged: {error}") from None


def _verified(fields: Any, what: str) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise ValueError("it is no JSON object")
    checksum, version = fields.pop(CHECKSUM, None), fields.get("format_version")
    # One flipped bit can turn our version into a later one. The checksum then still fits ours.
    one_bit_off = type(version) is int and (version ^ FORMAT_VERSION).bit_count() == 1
    if one_bit_off and checksum == digest(fields | {"format_version": FORMAT_VERSION}):
        raise ValueError(f"it says format version {version}, and was written in {FORMAT_VERSION}")
    check_format(version, what)
    unchecked = version == 1 and checksum is None  # format 1 has no checksums
    if not unchecked and checksum != digest(fields):
        raise ValueError("its checksum does not fit")
    return fields


def check_format(version: object, what: str) -> None:
    """Refuse stored data that this release cannot read."""
    if type(version) is not int or version < 1:
        raise Damaged(f"{what} is damaged: its format_version is {version!r}.")
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"{what} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade dqn to open it."
        )


def digest(value: Any) -> str:
    """16 hexadecimal digits that stand for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def flatten(tables: dict[str, Any], depth: int = 3) -> dict[str, Any]:
    """Nested tables as one, with dotted keys of up to `depth` parts. Deeper tables are values."""
    flat: dict[str, Any] = {}
    for key, value in tables.items():
        if isinstance(value, dict) and depth > 1:
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value, depth - 1).items()}
        else:
            flat[key] = value
    return flat


def nest(flat: dict[str, Any]) -> dict[str, Any]:
    """The tables that `flatten` was given."""
    tables: dict[str, Any] = {}
    for key, value in flat.items():
        *path, name = key.split(".", 2)
        table = tables
        for part in path:
            table = table.setdefault(part, {})
        table[name] = value
    return tables
