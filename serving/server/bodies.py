"""The JSON of TF Serving's predict API: bodies to batches, and answers to bodies.

A body never becomes a tree of Python objects, which can take thirty times its size. Each input
stays text until its brackets and commas are seen to be those of the shape that the model takes.
"""

import codecs
import math
import struct
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from dqn_core.errors import BadInput
from serving.contract import ACTION, MANIFEST_INPUT, Q_VALUES, SIGNATURE, Input, Interface
from serving.observations import joined, mismatch, takes_any_integer
from serving.server.calls import MAX_ROWS, check_rows

# Numbers are read this much text at a time, which bounds the memory and lets other threads run.
CHUNK_BYTES = 256 * 2**10

_NUMBERS_AND_SPACE = b"0123456789+-.eE \t\r\n"
_STRUCT_CODES = {"uint8": "B", "int64": "q", "float32": "f"}


class _Document(msgspec.Struct):
    signature_name: str = ""
    instances: Raw = Raw()
    inputs: Raw = Raw()


class Body(NamedTuple):
    signature: str
    by_row: bool
    """Whether it has `instances`, as against the columns of `inputs`. The answer follows suit."""
    values: bytes


def parse(content: bytes | bytearray) -> Body:
    document = _decode(content.removeprefix(codecs.BOM_UTF8), _Document, "The body")
    if bool(document.instances) == bool(document.inputs):
        raise BadInput("The body must have one of the keys 'instances' and 'inputs'.")
    values = bytes(document.instances or document.inputs)
    return Body(document.signature_name or SIGNATURE, bool(document.instances), values)


def read_batch(body: Body, interface: Interface) -> np.ndarray:
    columns = _columns(body, [one.name for one in interface.inputs])
    arrays = {one.name: _array(columns[one.name], one, interface) for one in interface.inputs}
    return joined(arrays, interface)


def write_answer(by_row: bool, actions: np.ndarray, q_values: np.ndarray) -> bytes:
    if not by_row:
        return _write(by_row, {ACTION: actions.tolist(), Q_VALUES: q_values.tolist()})
    pairs = zip(actions.tolist(), q_values.tolist(), strict=True)
    return _write(by_row, [{ACTION: action, Q_VALUES: values} for action, values in pairs])


def describe(body: Body, manifest_json: bytes) -> bytes:
    """What the graph's manifest signature answers."""
    asked = _columns(body, [MANIFEST_INPUT])[MANIFEST_INPUT]
    check_rows(asked.count(b",") + 1, len(manifest_json))
    rows = len(_decode(asked, list[str], "The input"))
    check_rows(rows, len(manifest_json))
    return _write(body.by_row, [manifest_json.decode()] * rows)


def write_error(reason: str) -> bytes:
    return msgspec.json.encode({"error": reason})


def _write(by_row: bool, values: object) -> bytes:
    return msgspec.json.encode({"predictions" if by_row else "outputs": values})


def _decode(text: bytes | bytearray, kind: Any, what: str) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError as error:
        raise BadInput(f"{what} is not laid out as it must be: {error}.") from None
    except RecursionError:
        raise BadInput(f"{what} is nested too deeply.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadInput(f"{what} must be JSON in UTF-8, without NaN or Infinity: {error}.") from None


def _columns(body: Body, names: Sequence[str]) -> Mapping[str, bytes]:
    """The JSON of each input, with the rows as its first axis."""
    if b"{" not in body.values:
        if len(names) > 1:
            raise BadInput(f"The signature takes the inputs {names}, so each must be named.")
        return {names[0]: body.values}
    # Objects and keys are counted before they are made.
    colons = sum(1 + name.count(":") for name in names)
    if body.values.count(b"{") > MAX_ROWS or body.values.count(b":") > MAX_ROWS * colons:
        raise BadInput(f"A request holds 1 to {MAX_ROWS:,} rows, of the inputs {names}.")
    if body.by_row:
        objects = _decode(body.values, list[dict[str, Raw]], "'instances'")
    else:
        objects = [_decode(body.values, dict[str, Raw], "'inputs'")]
    for named in objects:
        if named.keys() != set(names):
            raise BadInput(f"The signature takes the inputs {names}, and got {sorted(named)}.")
    columns = {name: b",".join([named[name] for named in objects]) for name in names}
    return {name: b"[%b]" % text for name, text in columns.items()} if body.by_row else columns


def _array(text: bytes, wanted: Input, interface: Interface) -> np.ndarray:
    if takes_any_integer(wanted):
        text = text.replace(b"true", b"1").replace(b"false", b"0")
    layout, row = text.translate(None, _NUMBERS_AND_SPACE), _layout(wanted.shape)
    rows = (len(layout) - 1) // (len(row) + 1)
    if rows < 1 or layout != _listed(row, rows):
        raise mismatch(interface, _excerpt(text), wanted)
    check_rows(rows, interface.row.itemsize)
    try:
        packed = _packed(text, wanted.dtype)
    except msgspec.DecodeError, struct.error, OverflowError:
        raise mismatch(interface, f"other values in {_excerpt(text)}", wanted) from None
    array = np.frombuffer(packed, wanted.dtype)
    if len(array) != rows * math.prod(wanted.shape):  # `[]` has the layout of `[1]`
        raise mismatch(interface, _excerpt(text), wanted)
    return array.reshape(rows, *wanted.shape)


@cache
def _layout(shape: tuple[int, ...]) -> bytes:
    """What is left of an array's JSON without its numbers: `[[,],[,]]` for the shape (2, 2)."""
    return _listed(_layout(shape[1:]), shape[0]) if shape else b""


def _listed(item: bytes, count: int) -> bytes:
    return b"[%b%b]" % ((item + b",") * (count - 1), item)


def _packed(text: bytes, dtype: str) -> bytearray:
    """All the numbers in nested lists. `struct` refuses one that does not fit the dtype."""
    kind: Any = list[float] if dtype == "float32" else list[int]
    packed, start = bytearray(), 0
    while start < len(text):
        end = text.find(b",", start + CHUNK_BYTES)
        if end < 0:
            end = len(text)
        numbers = msgspec.json.decode(b"[%b]" % text[start:end].translate(None, b"[]"), type=kind)
        packed += struct.pack(f"={len(numbers)}{_STRUCT_CODES[dtype]}", *numbers)
        start = end + 1
    return packed


def _excerpt(text: bytes) -> str:
    shown = " ".join(text[:400].decode(errors="replace").split())
    return shown if len(shown) <= 60 and len(text) <= 400 else f"{shown[:60]}..."
