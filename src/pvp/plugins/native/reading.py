"""Takes Python values out of the pvp_value structs that a plug-in has filled.

A reader is given a buffer and the offset of a value's `kind` field. It adopts the arrays that own their
elements and copies all else, so the plug-in's `pvp_finish` can then free what is left.
"""

import ctypes
import json
from collections.abc import Callable, Iterator
from functools import cache
from struct import Struct
from typing import Any

import numpy as np

from pvp.datatypes import ANY, DataType
from pvp.detections import Detections
from pvp.plugins.native import abi
from pvp.plugins.native.abi import KIND_OFFSET, NUMBER, POINTER, VALUE_BYTES, WITH_DIMS, Memory
from pvp.values import SKIP, Rect, Size

type Reader = Callable[[Any, int], Any]

_ARRAY = Struct(f"=ii16xQq{8 * abi.MAX_RANK}x2Q")  # kind, dtype, data, count, release, owner
_SHAPES = tuple(Struct(f"={abi.Value.dims.offset - KIND_OFFSET}x{rank}q") for rank in range(abi.MAX_RANK + 1))
_RELEASE_FROM_KIND = abi.Value.release.offset - KIND_OFFSET
_NOTHING = ctypes.c_double()  # Where an empty array lies.
_release_function = cache(abi.Release)


class Adopted(Memory):  # type: ignore[misc]
    """A plug-in's memory, which goes back to it with the last array that uses it."""

    __slots__ = ("owner", "release")

    def __del__(self) -> None:
        self.release(self.owner)

    def __reduce__(self) -> Any:
        raise TypeError("Copy the array, not its base.")


@cache
def reader_for(wanted: DataType) -> Reader:
    """The reader of a type's values, and of skips. It raises ValueError for those of another type."""
    readers: dict[int, Reader] = {abi.SKIP: lambda buffer, at: SKIP, **_READERS_BY_TYPE.get(wanted.name, {})}

    def read(buffer: Any, at: int) -> Any:
        kind = buffer[at]  # Its low byte.
        if kind in readers:
            return readers[kind](buffer, at)
        if kind == abi.UNSET:
            raise ValueError("was not set")
        raise ValueError(f"is declared as {wanted}, but was set to {abi.KIND_NAMES[kind]}")

    nested = wanted.name in ("json", "any")
    if nested or wanted.element:
        read_item = reader_for(wanted.element) if wanted.element else read
        readers[abi.LIST] = lambda buffer, at: [read_item(*child) for child in _children(buffer, at)]
    if nested:
        readers[abi.RECORD] = lambda buffer, at: _read_fields(buffer, at, read)
    return read


def _read_string(buffer: Any, at: int) -> str:
    *_, data, length = WITH_DIMS[0].unpack_from(buffer, at)
    return ctypes.string_at(data, length).decode(errors="surrogateescape") if length else ""


def _read_json_text(buffer: Any, at: int) -> Any:
    try:
        return json.loads(_read_string(buffer, at))
    except ValueError as error:
        raise ValueError(f"is not valid JSON: {error}") from None


def _read_array(buffer: Any, at: int) -> Any:
    kind, code, data, rank, release, owner = _ARRAY.unpack_from(buffer, at)
    if kind == abi.IMAGE and rank not in (2, 3):
        raise ValueError(f"has {rank} axes, but an image has 2 or 3")
    shape, dtype = _SHAPES[rank].unpack_from(buffer, at), abi.DTYPES[code]
    if not data:
        if 0 not in shape:
            raise ValueError("has no data")
        data = ctypes.addressof(_NOTHING)
    if release:
        memory = Adopted.from_address(data)
        memory.release, memory.owner = _release_function(release), owner
        POINTER.pack_into(buffer, at + _RELEASE_FROM_KIND, 0)
        array: Any = np.ndarray(shape, dtype, memory)
    else:
        array = np.ndarray(shape, dtype, Memory.from_address(data)).copy()
    array.setflags(False)  # Read-only, which tells a pipeline that it need not make its own copy.
    return array


def _read_detections(buffer: Any, at: int) -> Detections:
    columns = _read_fields(buffer, at, reader_for(ANY))
    try:
        return Detections(**columns)
    except ValueError as error:
        raise ValueError(f"has columns that do not fit: {str(error).rstrip('.')}") from None


def _children(buffer: Any, at: int) -> Iterator[tuple[Any, int]]:
    *_, data, count = WITH_DIMS[0].unpack_from(buffer, at)
    values = Memory.from_address(data)
    return ((values, index * VALUE_BYTES + KIND_OFFSET) for index in range(count))


def _read_fields(buffer: Any, at: int, read: Reader) -> dict[str, Any]:
    fields = {}
    for values, offset in _children(buffer, at):
        (name,) = POINTER.unpack_from(values, offset - KIND_OFFSET)
        if not name:
            raise ValueError("has a field without a name")
        fields[ctypes.string_at(name).decode(errors="surrogateescape")] = read(values, offset)
    return fields


_JSON_READERS: dict[int, Reader] = {
    abi.NULL: lambda buffer, at: None,
    abi.BOOL: lambda buffer, at: bool(NUMBER.unpack_from(buffer, at)[2]),
    abi.INT: lambda buffer, at: NUMBER.unpack_from(buffer, at)[2],
    abi.FLOAT: lambda buffer, at: NUMBER.unpack_from(buffer, at)[3],
    abi.SIZE: lambda buffer, at: Size(*_SHAPES[2].unpack_from(buffer, at)),
    abi.RECT: lambda buffer, at: Rect(*_SHAPES[4].unpack_from(buffer, at)),
    abi.STRING: _read_string,
    abi.JSON_TEXT: _read_json_text,
}
_ARRAY_READERS: dict[int, Reader] = {abi.IMAGE: _read_array, abi.TENSOR: _read_array}
_READERS_BY_TYPE: dict[str, dict[int, Reader]] = {
    "bool": {abi.BOOL: _JSON_READERS[abi.BOOL]},
    "int": {abi.INT: _JSON_READERS[abi.INT]},
    "float": dict.fromkeys((abi.INT, abi.FLOAT), _JSON_READERS[abi.FLOAT]),
    "size": {abi.SIZE: _JSON_READERS[abi.SIZE]},
    "rect": {abi.RECT: _JSON_READERS[abi.RECT]},
    "string": {abi.STRING: _read_string},
    "image": {abi.IMAGE: _read_array},
    "tensor": _ARRAY_READERS,
    "detections": {abi.DETECTIONS: _read_detections},
    "json": _JSON_READERS,
    "any": {**_JSON_READERS, **_ARRAY_READERS, abi.DETECTIONS: _read_detections},
}
