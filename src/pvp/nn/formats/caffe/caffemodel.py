"""The blobs in a .caffemodel, by layer name. Forks reuse the other fields' numbers, so none is read."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pvp.nn.errors import ModelError
from pvp.nn.formats import wire
from pvp.nn.ops import Array

# NetParameter's fields for layers, and for each the numbers of the layer's name and blobs.
_LAYERS, _V1_LAYERS = 100, 2
_NAME_AND_BLOBS = {_LAYERS: (1, 7), _V1_LAYERS: (4, 6)}
_V0_LAYER, _V0_NAME_AND_BLOBS = 1, (1, 50)

# BlobProto's fields.
_LEGACY_SIZES, _DATA, _SHAPE, _DOUBLE_DATA, _RAW_TYPE, _RAW_DATA = (1, 2, 3, 4), 5, 7, 8, 10, 12
_RAW_DTYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


def read_blobs(path: Path) -> dict[str, list[Array]]:
    """In the file's order. Layers without blobs are left out."""
    blobs: dict[str, list[Array]] = {}
    try:
        for number, layer in _fields(memoryview(path.read_bytes())):
            if number in _NAME_AND_BLOBS and isinstance(layer, memoryview):
                name, arrays = _layer(layer, _NAME_AND_BLOBS[number])
                if arrays:
                    blobs[name] = arrays
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is damaged, or is not a .caffemodel: {error}") from None
    return blobs


def shaped(values: Array, shape: Sequence[int]) -> Array:
    """A float32 copy, which is aligned where the file's bytes need not be."""
    if math.prod(shape) != values.size or min(shape, default=0) < 0:
        raise ModelError(f"a blob of shape {list(shape)} holds {values.size} values")
    return values.astype(np.float32).reshape(shape)


def _layer(message: memoryview, numbers: tuple[int, int]) -> tuple[str, list[Array]]:
    name, blobs = "", []
    for number, value in _fields(message):
        if not isinstance(value, memoryview):
            continue
        if number == numbers[0]:
            name = str(value, "utf-8", "replace")
        elif number == numbers[1]:
            blobs.append(_blob(value))
        elif number == _V0_LAYER:
            return _layer(value, _V0_NAME_AND_BLOBS)
    return name, blobs


def _blob(message: memoryview) -> Array:
    numbers: dict[int, int] = {}
    chunks: dict[int, list[memoryview]] = {}
    for number, value in _fields(message):
        if isinstance(value, int):
            numbers[number] = value
        else:
            chunks.setdefault(number, []).append(value)
    if any(number in numbers for number in _LEGACY_SIZES):
        shape = [numbers.get(number, 0) for number in _LEGACY_SIZES]
    else:
        shape = [
            size for part in chunks.get(_SHAPE, []) for _, dim in _fields(part) for size in _varints(dim)
        ]
    dtypes = {_DOUBLE_DATA: "<f8", _DATA: "<f4", _RAW_DATA: _RAW_DTYPES.get(numbers.get(_RAW_TYPE, 0))}
    for number, dtype in dtypes.items():
        if any(parts := chunks.get(number, [])):
            if dtype is None:
                raise ModelError("a blob holds integers")
            return shaped(np.frombuffer(parts[0] if len(parts) == 1 else b"".join(parts), dtype), shape)
    return shaped(np.empty(0), shape)


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    """Each field's number, with its integer or a view of its bytes."""
    for number, _, contents, end, integer in wire.fields(message, 0, len(message)):
        yield number, message[contents:end] if integer is None else integer


def _varints(field: int | memoryview) -> Iterator[int]:
    if isinstance(field, int):
        yield field
        return
    position = 0
    while position < len(field):
        value, position = wire.varint(field, position)
        yield value
