"""A block of a table's rows, and its cells as numbers, flags and names. A refusal names the row."""

import ast
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dqn_core.errors import BadInput

TRUE, FALSE = ("true", "t", "yes", "y"), ("false", "f", "no", "n")
MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "<na>")
DECIMAL_COMMA, GROUPED_THOUSANDS = r"^[-+]?\d+,\d+([eE].*)?$", r"^[-+]?[1-9]\d{0,2},\d{3}$"


@dataclass(frozen=True)
class Block:
    path: Path
    columns: dict[str, pa.Array]
    """By our names for them."""
    rows: np.ndarray
    """The number of each row, as a spreadsheet would show it."""

    def require(self, good: np.ndarray, name: str, wanted: str) -> None:
        """Refuse the first row that is not all `good`."""
        if not good.all():
            raise self._refusal(int(np.argmin(good.reshape(len(good), -1).all(1))), name, wanted)

    def is_empty(self, name: str) -> bool:
        return name not in self.columns or self.columns[name].null_count == len(self.rows)

    def labels(self, name: str) -> tuple[list[str], np.ndarray]:
        """The distinct texts of a column, and which of them each row has. `3.0` is `3`."""
        column, wanted = self.columns[name], "a name or a number"
        self.require(_numpy(column.is_valid()), name, wanted)
        if pa.types.is_nested(column.type):
            raise self._refusal(0, name, wanted)
        encoded = column.dictionary_encode()
        if _is_binary(column.type):
            texts = pa.array([value.hex() for value in encoded.dictionary.to_pylist()])
        else:
            texts = pc.utf8_normalize(encoded.dictionary.cast(pa.string()), "NFKC")
        texts = pc.replace_substring_regex(texts, r"^\+?(-?\d+)([.,]00?)?$", r"\1")
        indices = _numpy(encoded.indices)
        missing = pc.is_in(pc.utf8_lower(texts), pa.array(MISSING))
        self.require(~_numpy(missing)[indices], name, wanted)
        return texts.to_pylist(), indices

    def flags(self, name: str) -> np.ndarray:
        values = self._numbers(self.columns[name], name, "true or false")
        self.require((values == 0) | (values == 1), name, "true or false")
        return values.astype(bool)

    def arrays(self, name: str, shape: tuple[int, ...] = (), dtype: str = "float32") -> np.ndarray:
        """`[N, *shape]`, from numbers, lists, or text such as `[0.5, 1]` and `[0.5 1]`."""
        column, size = self.columns[name], math.prod(shape)
        kind = "finite" if dtype == "float32" else "whole"
        wanted = f"a {kind} number" if size == 1 else f"a list of {size:,} {kind} numbers"
        wanted += " from 0 to 255" if dtype == "uint8" else ""
        self.require(_numpy(column.is_valid()), name, wanted)
        values = self._numbers(self._elements(column, name, size, wanted), name, wanted)
        values = values.reshape(len(self.rows), *shape)
        with np.errstate(over="ignore", invalid="ignore"):
            converted = values.astype(dtype, copy=False)
        if dtype == "float32":
            self.require(np.isfinite(converted), name, wanted)
        elif converted is not values:
            self.require(converted == values, name, wanted)
        return converted

    def shape(self, name: str) -> tuple[int, ...]:
        """That of the first cell."""
        column = self.columns[name]
        if isinstance(column.type, pa.FixedShapeTensorType):
            return tuple(column.type.shape)
        cell = column[0].as_py()
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            if isinstance(cell, str) and _is_list(cell):
                zeros = re.sub(r"[^\s,()\[\]]+", "0", cell)
                cell = ast.literal_eval(re.sub(r"(?<=[0)\]])\s+(?=[0(\[])", ",", zeros))
            if 0 not in (shape := np.shape(cell)):
                return shape
        raise self._refusal(0, name, "a number, or a list of numbers with one shape")

    def holds_bytes(self, name: str) -> bool:
        kind = self.columns[name].type
        while hasattr(kind, "value_type"):
            kind = kind.value_type
        return kind == pa.uint8()

    def _elements(self, column: pa.Array, name: str, size: int, wanted: str) -> pa.Array:
        """The values of all the cells, in one run."""
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        if is_text(column.type) and (size > 1 or _is_list(column[0].as_py())):
            for mark in "[](),":
                column = pc.replace_substring(column, mark, " ")
            column = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(column))
        ends = np.arange(len(column) + 1)
        while hasattr(column.type, "value_type"):
            lengths = _numpy(pc.list_value_length(column).fill_null(0))
            ends, column = np.append(0, np.cumsum(lengths))[ends], column.flatten()
        self.require(np.diff(ends) == size, name, wanted)
        return column

    def _numbers(self, values: pa.Array, name: str, wanted: str) -> np.ndarray:
        """`values` has equally many for each row."""
        if is_text(values.type):
            numbers = self._parsed(values, name, wanted)
        elif pa.types.is_decimal(values.type) or pa.types.is_boolean(values.type):
            numbers = _numpy(values.cast(pa.float64()))
        elif pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            numbers = _numpy(values)
        else:
            raise self._refusal(0, name, wanted)
        if numbers.dtype.kind == "f":
            self.require(np.isfinite(numbers).reshape(len(self.rows), -1), name, wanted)
        return numbers

    def _parsed(self, texts: pa.Array, name: str, wanted: str) -> np.ndarray:
        if not self._has_decimal_commas:
            with suppress(pa.ArrowInvalid):
                return _numpy(texts.cast(pa.float64()))
        # Flags have few distinct texts, so this stays quick.
        encoded = texts.fill_null("").dictionary_encode()
        distinct = pc.replace_substring(pc.utf8_lower(encoded.dictionary), "\u2212", "-")
        indices = _numpy(encoded.indices).reshape(len(self.rows), -1)
        for words, number in ((TRUE, "1"), (FALSE, "0")):
            distinct = pc.if_else(pc.is_in(distinct, pa.array(words)), number, distinct)
        # `1,234` and `1.234` can each mean two things, so a file must keep to one decimal mark.
        mark, other = (",", ".") if self._has_decimal_commas else (".", ",")
        advice = f"written without {other!r}, since {mark!r} marks this file's decimals"
        self.require(~_numpy(pc.match_substring(distinct, other))[indices], name, advice)
        distinct = pc.replace_substring(distinct, ",", ".")
        valid = pc.match_substring_regex(distinct, r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$")
        self.require(_numpy(valid)[indices], name, wanted)
        return _numpy(distinct.cast(pa.float64()))[indices.ravel()]

    @cached_property
    def _has_decimal_commas(self) -> bool:
        for name, column in self.columns.items():
            if is_text(column.type) and name not in ("episode", "action"):
                suspects = column.filter(pc.match_substring(column, ","))
                suspects = suspects.filter(pc.match_substring_regex(suspects, DECIMAL_COMMA))
                if pc.match_substring_regex(suspects, GROUPED_THOUSANDS).false_count:
                    return True
        return False

    def _refusal(self, index: int, name: str, wanted: str) -> BadInput:
        cell = self.columns[name][index].as_py()
        shown = "empty" if cell is None else f"{cell!r:.80}"
        return at_row(self.path, self.rows[index], f"{name} is {shown}, and must be {wanted}.")


def at_row(path: Path, row: int, problem: str) -> BadInput:
    return BadInput(f"{path}, row {row}: {problem}")


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def _is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)


def _is_list(text: str) -> bool:
    return text.startswith(("[", "("))


def _numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)
