"""Refuses a gRPC message that would grow as it is parsed.

Two bytes on the wire can make an object of fifty. So a large message is first skimmed, to see
that its bulk is the values of tensors.
"""

from collections.abc import Iterator

from grpc import StatusCode

from serving.server.calls import Refusal

# Everything but tensors' values: names, shapes, filters.
MAX_STRUCTURE_BYTES = 256 * 2**10
# A listed integer takes one byte or more on the wire, and up to eight in memory.
MAX_LISTED_BYTES = 32 * 2**20

_VARINT, _FIXED64, _SIZED = 0, 1, 2  # protobuf's wire types; the only other in use has 4 bytes
# Field numbers. The path is PredictRequest.inputs, then the map entry's value.
_PATH_TO_TENSORS = (2, 2)
_FIXED_WIDTH = {4, 5, 6}  # tensor_content, float_val, double_val
_LISTED = {7, 10, 11, 16, 17}  # int_val, int64_val, bool_val, uint32_val, uint64_val


def check_size(content: bytes, holds_tensors: bool = False) -> None:
    """`holds_tensors` is for a PredictRequest. Raises IndexError if the message is cut short."""
    if len(content) <= MAX_STRUCTURE_BYTES:
        return
    structure, listed = (0, 0) if holds_tensors else (len(content), 0)
    for number, header, size in _fields(memoryview(content), _PATH_TO_TENSORS):
        structure += header
        if number in _LISTED:
            listed += size
        elif number not in _FIXED_WIDTH:
            structure += size
        if structure > MAX_STRUCTURE_BYTES or listed > MAX_LISTED_BYTES:
            raise Refusal(
                StatusCode.RESOURCE_EXHAUSTED,
                f"A request may have {MAX_LISTED_BYTES >> 20} MiB of packed lists of integers, and "
                f"{MAX_STRUCTURE_BYTES >> 10} KiB that are not values. Send tensor_content.",
            )


def _fields(message: memoryview, path: tuple[int, ...]) -> Iterator[tuple[int, int, int]]:
    """Each field's number (0 outside the end of `path`), and its header's and content's bytes."""
    start = 0
    while start < len(message):
        tag, content = _varint(message, start)
        number, kind = divmod(tag, 8)
        if kind == _SIZED:
            size, content = _varint(message, content)
        elif kind == _VARINT:
            size = _varint(message, content)[1] - content
        else:
            size = 8 if kind == _FIXED64 else 4
        if kind == _SIZED and path and number == path[0]:
            yield 0, content - start, 0
            yield from _fields(message[content : content + size], path[1:])
        else:
            yield number if kind == _SIZED and not path else 0, content - start, size
        start = content + size


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """A number, and where it ends."""
    value = 0
    for count in range(10):
        value |= (message[start + count] & 127) << 7 * count
        if message[start + count] < 128:
            break
    return value, start + count + 1
