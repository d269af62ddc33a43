"""Where the fields of a protobuf message lie. Protobuf's own parser would copy the weights in them."""

import mmap
from collections.abc import Iterator
from typing import NamedTuple

from pvp.nn.errors import ModelError

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Field(NamedTuple):
    number: int
    start: int  # Of its tag.
    contents: int
    end: int
    integer: int | None  # If it is a varint.


def fields(data: memoryview | mmap.mmap, position: int, end: int) -> Iterator[Field]:
    while position < end:
        tag, contents = varint(data, position)
        number, wire_type = divmod(tag, 8)
        if number == 0 or wire_type not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise ModelError("it is not in protobuf's binary format")
        integer = None
        if wire_type == _VARINT:
            integer, after = varint(data, contents)
        elif wire_type == _DELIMITED:
            size, contents = varint(data, contents)
            after = contents + size
        else:
            after = contents + _FIXED_SIZES[wire_type]
        if after > end:
            raise ModelError(f"it is truncated, by at least {after - end:,} bytes")
        yield Field(number, position, contents, after, integer)
        position = after


def varint(data: memoryview | mmap.mmap, start: int) -> tuple[int, int]:
    """Its value, and the position after it."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise ModelError("it is truncated in the middle of a number")
