"""Parsing an ONNX file while its weights stay on disk.

Protobuf would copy every weight twice. Instead, each large initializer is turned into a reference to
external data that lies in the model's own file, and `tensors` reads it from there straight into an array.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from pvp.nn.errors import ModelError
from pvp.nn.formats.onnx.schema import pb

LARGE = 4096
_VARINT, _BYTES, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}
_LITTLE_ENDIAN_FIELDS = (pb.TensorProto.RAW_DATA_FIELD_NUMBER, pb.TensorProto.FLOAT_DATA_FIELD_NUMBER)


class _Field(NamedTuple):
    number: int
    start: int
    contents: int
    end: int

    @property
    def large(self) -> bool:
        return self.end - self.contents >= LARGE


def parse(path: Path) -> pb.ModelProto:
    model = pb.ModelProto()
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for field in _fields(data, 0, len(data)):
                if field.number == model.GRAPH_FIELD_NUMBER and field.large:
                    _merge_graph(model.graph, data, field, path)
                else:
                    model.MergeFromString(data[field.start : field.end])
    except OSError as error:
        raise ModelError(f"it cannot be read: {error.strerror}") from None
    except (DecodeError, IndexError, ValueError):
        raise ModelError("it is not an ONNX model, or it is truncated or damaged") from None
    if not model.graph.output:
        raise ModelError("it is not an ONNX model, or it is truncated: it has no graph with outputs")
    return model


def _merge_graph(graph: pb.GraphProto, data: mmap.mmap, within: _Field, path: Path) -> None:
    for field in _fields(data, within.contents, within.end):
        if field.number == graph.INITIALIZER_FIELD_NUMBER and field.large:
            _merge_tensor(graph.initializer.add(), data, field, path)
        else:
            graph.MergeFromString(data[field.start : field.end])


def _merge_tensor(tensor: pb.TensorProto, data: mmap.mmap, within: _Field, path: Path) -> None:
    fields = _fields(data, within.contents, within.end)
    payload = next((x for x in fields if x.number in _LITTLE_ENDIAN_FIELDS), None)
    if payload is None or not payload.large or any(x.number in _LITTLE_ENDIAN_FIELDS for x in fields):
        tensor.MergeFromString(data[within.contents : within.end])
        return
    tensor.MergeFromString(data[within.contents : payload.start] + data[payload.end : within.end])
    tensor.data_location = tensor.EXTERNAL
    del tensor.external_data[:]
    place = {"location": path.name, "offset": payload.contents, "length": payload.end - payload.contents}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))


def _fields(data: mmap.mmap, position: int, end: int) -> Iterator[_Field]:
    while position < end:
        tag, contents = _varint(data, position)
        number, kind = divmod(tag, 8)
        if number == 0 or kind not in (_VARINT, _BYTES, *_FIXED_WIDTHS):
            raise DecodeError
        if kind == _BYTES:
            size, contents = _varint(data, contents)
        else:
            size = _FIXED_WIDTHS.get(kind) or _varint(data, contents)[1] - contents
        if contents + size > end:
            raise DecodeError
        yield _Field(number, position, contents, contents + size)
        position = contents + size


def _varint(data: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (data[position + index] & 0x7F) << 7 * index
        if data[position + index] < 0x80:
            return value, position + index + 1
    raise DecodeError
