"""Parsing an ONNX file while its weights stay on disk.

Protobuf would copy every weight twice. Instead, each large initializer is turned into a reference to
external data that lies in the model's own file, and `tensors` reads it from there straight into an array.
"""

import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from pvp.nn.errors import ModelError
from pvp.nn.formats.onnx.schema import pb
from pvp.nn.formats.wire import Field, fields

LARGE = 4096
_LITTLE_ENDIAN_FIELDS = (pb.TensorProto.RAW_DATA_FIELD_NUMBER, pb.TensorProto.FLOAT_DATA_FIELD_NUMBER)


def _large(field: Field) -> bool:
    return field.end - field.contents >= LARGE


def parse(path: Path) -> pb.ModelProto:
    model = pb.ModelProto()
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for field in fields(data, 0, len(data)):
                if field.number == model.GRAPH_FIELD_NUMBER and _large(field):
                    _merge_graph(model.graph, data, field, path)
                else:
                    model.MergeFromString(data[field.start : field.end])
    except OSError as error:
        raise ModelError(f"it cannot be read: {error.strerror}") from None
    except DecodeError, ValueError:
        raise ModelError("it is not an ONNX model, or it is truncated or damaged") from None
    if not model.graph.output:
        raise ModelError("it is not an ONNX model, or it is truncated: it has no graph with outputs")
    return model


def stored_tensors(model: pb.ModelProto) -> Iterator[pb.TensorProto]:
    """Those in attributes, branches, loops and functions too."""
    yield from model.graph.initializer
    yield from _tensors_in(model.graph.node)
    for function in model.functions:
        yield from _tensors_in(function.node)


def _tensors_in(nodes: Iterable[pb.NodeProto]) -> Iterator[pb.TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors, *attribute.g.initializer)
        yield from _tensors_in(attribute.g.node)


def _merge_graph(graph: pb.GraphProto, data: mmap.mmap, within: Field, path: Path) -> None:
    for field in fields(data, within.contents, within.end):
        if field.number == graph.INITIALIZER_FIELD_NUMBER and _large(field):
            _merge_tensor(graph.initializer.add(), data, field, path)
        else:
            graph.MergeFromString(data[field.start : field.end])


def _merge_tensor(tensor: pb.TensorProto, data: mmap.mmap, within: Field, path: Path) -> None:
    parts = fields(data, within.contents, within.end)
    payload = next((x for x in parts if x.number in _LITTLE_ENDIAN_FIELDS), None)
    if payload is None or not _large(payload) or any(x.number in _LITTLE_ENDIAN_FIELDS for x in parts):
        tensor.MergeFromString(data[within.contents : within.end])
        return
    tensor.MergeFromString(data[within.contents : payload.start] + data[payload.end : within.end])
    tensor.data_location = tensor.EXTERNAL
    del tensor.external_data[:]
    place = {"location": path.name, "offset": payload.contents, "length": payload.end - payload.contents}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
