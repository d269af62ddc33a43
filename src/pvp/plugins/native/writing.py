"""Lends Python values to a plug-in, as the pvp_value structs of pvp.h.

A writer fills the value whose `kind` field is at an offset in a buffer. Whatever that value points to goes
into `lent`, which the caller holds for as long as the plug-in may look.
"""

import ctypes
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from pvp.datatypes import DataType
from pvp.detections import Detections
from pvp.plugins.native import abi
from pvp.plugins.native.abi import KIND_OFFSET, NUMBER, POINTER, VALUE_BYTES, WITH_DIMS
from pvp.values import SKIP, Item, Rect, Size, Skip

type Writer = Callable[[Any, int, Any, list[Any]], None]

_DTYPE_CODES = {dtype: code for code, dtype in enumerate(abi.DTYPES)}
# NumPy's C ABI puts the address of the elements right after the object's header. `.ctypes.data` takes 1 µs.
_ARRAY_DATA_OFFSET = object.__basicsize__
_pointer_at = ctypes.c_size_t.from_address


@cache
def writer_for(kind: DataType) -> Writer:
    """The writer of a type's values. It raises an error for those of another type."""
    if kind.element is None:
        return _WRITERS.get(kind.name, write_any)
    write_element = writer_for(kind.element)

    def write_list(buffer: Any, at: int, items: Any, lent: list[Any]) -> None:
        if isinstance(items, str | bytes | Mapping):
            raise TypeError("it is not a list")
        write_children(buffer, at, abi.LIST, [(None, write_element, item) for item in items], lent)

    return write_list


def write_children(
    buffer: Any, at: int, kind: int, children: Sequence[tuple[str | None, Writer, Any]], lent: list[Any]
) -> Any:
    """Write a list or record from each child's name, writer and value. Returns the children's buffer."""
    values: Any = np.zeros(len(children) * VALUE_BYTES + 1, np.uint8)
    lent.append(values)
    for index, (name, write, value) in enumerate(children):
        if name is not None:
            POINTER.pack_into(values, index * VALUE_BYTES, _lend_text(name, lent)[0])
        chosen = write_any if value is None or value is SKIP else write
        chosen(values, index * VALUE_BYTES + KIND_OFFSET, value, lent)
    WITH_DIMS[0].pack_into(buffer, at, kind, 0, 0, 0, _address(values), len(children))
    return values


def write_any(buffer: Any, at: int, value: Any, lent: list[Any]) -> None:
    _writer_of_class(value.__class__)(buffer, at, value, lent)


@cache
def _writer_of_class(cls: type) -> Writer:
    for classes, write in _WRITERS_BY_CLASS:
        if issubclass(cls, classes):
            return write
    raise TypeError(f"a {cls.__name__} has no form in C")


def _write_missing(buffer: Any, at: int, value: Any, lent: list[Any]) -> None:
    NUMBER.pack_into(buffer, at, abi.NULL if value is None else abi.SKIP, 0, 0, 0)


def _write_bool(buffer: Any, at: int, value: Any, lent: list[Any]) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError("it is not a bool")
    NUMBER.pack_into(buffer, at, abi.BOOL, 0, bool(value), 0)


def _write_int(buffer: Any, at: int, value: Any, lent: list[Any]) -> None:
    NUMBER.pack_into(buffer, at, abi.INT, 0, value, value)


def _write_float(buffer: Any, at: int, value: Any, lent: list[Any]) -> None:
    NUMBER.pack_into(buffer, at, abi.FLOAT, 0, 0, value)


def _write_size(buffer: Any, at: int, value: Any, lent: list[Any]) -> None:
    WITH_DIMS[2].pack_into(buffer, at, abi.SIZE, 0, 0, 0, 0, 0, *value)


def _write_rect(buffer: Any, at: int, value: Any, lent: list[Any]) -> None:
    WITH_DIMS[4].pack_into(buffer, at, abi.RECT, 0, 0, 0, 0, 0, *value)


def _write_string(buffer: Any, at: int, value: Any, lent: list[Any]) -> None:
    WITH_DIMS[0].pack_into(buffer, at, abi.STRING, 0, 0, 0, *_lend_text(os.fspath(value), lent))


def _array_writer(kind: int, ranks: range) -> Writer:
    def write_array(buffer: Any, at: int, array: Any, lent: list[Any]) -> None:
        if type(array) is not np.ndarray:
            array = np.asarray(array)
        code, flags, rank = _DTYPE_CODES.get(array.dtype), array.flags, array.ndim
        if code is None or not (flags.c_contiguous and flags.aligned):
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
            if (code := _DTYPE_CODES.get(array.dtype)) is None:
                raise TypeError(f"its elements are {array.dtype}, not real numbers")
        if rank not in ranks:
            raise TypeError(f"it has {rank} axes, not {ranks[0]} to {ranks[-1]}")
        lent.append(array)
        WITH_DIMS[rank].pack_into(buffer, at, kind, code, 0, 0, _address(array), rank, *array.shape)

    return write_array


_write_image = _array_writer(abi.IMAGE, range(2, 4))
_write_tensor = _array_writer(abi.TENSOR, range(abi.MAX_RANK + 1))


def _write_untyped_array(buffer: Any, at: int, array: Any, lent: list[Any]) -> None:
    (_write_image if array.ndim in (2, 3) else _write_tensor)(buffer, at, array, lent)


def _write_detections(buffer: Any, at: int, found: Any, lent: list[Any]) -> None:
    columns = [
        (name, _write_tensor, cells) if cells.dtype.kind in "biuf" else (name, write_any, cells.tolist())
        for name, cells in found.columns.items()
    ]
    write_children(buffer, at, abi.DETECTIONS, columns, lent)


def _write_record(buffer: Any, at: int, record: Any, lent: list[Any]) -> None:
    fields: Iterable[tuple[Any, Any]] = (record._asdict() if isinstance(record, Item) else record).items()
    write_children(buffer, at, abi.RECORD, [(str(key), write_any, value) for key, value in fields], lent)


def _write_untyped_list(buffer: Any, at: int, items: Any, lent: list[Any]) -> None:
    write_children(buffer, at, abi.LIST, [(None, write_any, item) for item in items], lent)


def _lend_text(text: str, lent: list[Any]) -> tuple[int, int]:
    """The address and length of the text as a C string. File names that are not UTF-8 keep their bytes."""
    encoded = text.encode(errors="surrogateescape")
    pointer = ctypes.c_char_p(encoded)
    lent.append(pointer)
    return POINTER.unpack(pointer)[0], len(encoded)


def _address(array: Any) -> int:
    return _pointer_at(id(array) + _ARRAY_DATA_OFFSET).value


_WRITERS: dict[str, Writer] = {
    "bool": _write_bool,
    "int": _write_int,
    "float": _write_float,
    "size": _write_size,
    "rect": _write_rect,
    "string": _write_string,
    "image": _write_image,
    "tensor": _write_tensor,
    "detections": _write_detections,
}
_WRITERS_BY_CLASS: tuple[tuple[Any, Writer], ...] = (
    ((type(None), Skip), _write_missing),
    (bool | np.bool_, _write_bool),
    (int | np.integer, _write_int),
    (float | np.floating, _write_float),
    (str | os.PathLike, _write_string),
    (Size, _write_size),
    (Rect, _write_rect),
    (np.ndarray, _write_untyped_array),
    (Detections, _write_detections),
    (Item | Mapping, _write_record),
    (list | tuple, _write_untyped_list),
)
