"""From a .feathermodel to the Caffe net that it was made from, as far as the file still tells."""

import json
from collections.abc import Callable
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from pvp.nn.errors import ModelError
from pvp.nn.formats import caffe
from pvp.nn.formats.caffe import CaffeLayer, CaffeNet
from pvp.nn.formats.caffe.caffemodel import shaped
from pvp.nn.formats.caffe.text import Message
from pvp.nn.formats.feather import schema
from pvp.nn.formats.feather.flatbuffer import Record, decode
from pvp.nn.formats.feather.layers import is_near
from pvp.nn.formats.feather.schema import Appendix
from pvp.nn.layer import LayerTable
from pvp.nn.model import InputSpec
from pvp.nn.ops import Array
from pvp.nn.parameters import declared_parameters

Inputs = dict[str, tuple[int | None, ...] | None]

# FeatherCNN's converter drops these types' parameters too, but most models leave them at their defaults.
_USUALLY_BARE = {
    *("BatchNorm", "Bias", "Concat", "Dropout", "ELU", "Eltwise", "Flatten", "PReLU", "ReLU", "Scale"),
    *("Slice", "Softmax", "Swish"),
}
_OTHER_DEFAULT_THAN_CAFFE = ("bias_term", "operation")


def parse(path: Path, users_layers: LayerTable) -> CaffeNet:
    try:
        net = decode(path.read_bytes(), schema.NET)
    except ModelError as error:
        raise ModelError(f"{path} is cut short or damaged, or is not a .feathermodel: {error}") from None
    try:
        return _net(net, users_layers)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def _net(net: Record, users_layers: LayerTable) -> CaffeNet:
    inputs: Inputs = {}
    layers, outputs = [], tuple[str, ...]()
    for record in net.get("layer", ()):
        try:
            appendix = _appendix(record)
            if record.get("type") == "Input":
                inputs |= appendix.inputs if appendix else _inputs(record.get("table", {}))
                outputs += appendix.outputs if appendix else ()
            else:
                layers.append(_stated(record, appendix) if appendix else _recovered(record, users_layers))
        except ModelError as error:
            raise ModelError(f'layer "{record.get("name", "")}" ({record.get("type")}): {error}') from None
    if not layers:
        raise ModelError("it has no layers, so it is damaged or is not a .feathermodel")
    for name, shape in inputs.items():
        InputSpec(shape).check(f'input "{name}"')
    return CaffeNet(net.get("name", ""), _named_as_read(inputs, layers), tuple(layers), outputs)


def _appendix(record: Record) -> Appendix | None:
    if "appendix" not in record:
        return None
    try:
        fields = json.loads(record["appendix"])
        if not fields["version"] > schema.APPENDIX_VERSION:
            return Appendix.model_validate(fields)
    except ValueError, TypeError, KeyError, RecursionError:
        raise ModelError("its appended parameters are damaged") from None
    raise ModelError("a later version of pvp wrote it")


def _inputs(table: Record) -> Inputs:
    names, sizes = table.get("name", []), _plain(table.get("dim", []))
    if len(sizes) != 4 * len(names):
        raise ModelError(f"each input needs four sizes, but {len(names)} have {len(sizes)}")
    return dict(zip(names, batched(sizes, 4, strict=True)))


def _named_as_read(inputs: Inputs, layers: list[CaffeLayer]) -> Inputs:
    """The converter stores an Input layer's own name, though other layers read its top."""
    written = {name for layer in layers for name in layer.tops}
    read = dict.fromkeys(name for layer in layers for name in layer.bottoms)
    dangling = [name for name in read if name not in written and name not in inputs]
    unread = {name: shape for name, shape in inputs.items() if name not in read}
    if len(dangling) != len(unread) or len(set(unread.values())) != 1:
        return inputs
    names = dict(zip(unread, dangling))
    return {names.get(name, name): shape for name, shape in inputs.items()}


def _stated(record: Record, appendix: Appendix) -> CaffeLayer:
    stored = [blob.get("data", np.empty(0)) for blob in record.get("blobs", ())]
    if len(stored) != len(appendix.blob_shapes):
        raise ModelError(f"it has {len(stored)} blobs, but shapes for {len(appendix.blob_shapes)}")
    blobs = tuple(map(shaped, stored, appendix.blob_shapes))
    name = record.get("name", "")
    return CaffeLayer(name, appendix.type, appendix.bottoms, appendix.tops, appendix.parameters, blobs)


def _recovered(record: Record, users_layers: LayerTable) -> CaffeLayer:
    """A layer that FeatherCNN's own converter wrote."""
    if not (kind := record.get("type")):
        raise ModelError("it has no type")
    wiring = tuple(record.get("bottom", ())), tuple(record.get("top", ()))
    blobs = tuple(map(_blob, record.get("blobs", ())))
    layer = CaffeLayer(record.get("name", ""), kind, *wiring, blobs=blobs)
    table = record.get("table", record.get("moved_table"))
    built_in = caffe.LAYERS.get(("caffe", kind)) if ("caffe", kind) not in users_layers else None
    if table is None and built_in and declared_parameters(built_in) and kind not in _USUALLY_BARE:  # type: ignore[arg-type]
        raise ModelError(
            "FeatherCNN's converter dropped its parameters. Load the Caffe model, or convert that with pvp"
        )
    fields = {} if table is None else _fields(kind, table)
    if kind in _COMPLETIONS:
        layer = _COMPLETIONS[kind](layer, fields)
    return replace(layer, parameters={schema.BLOCKS[kind][1]: fields} if fields else {})


def _blob(blob: Record) -> Array:
    """Every blob is stored with four sizes. Ones at the end were most likely added to make them four."""
    data, sizes = blob.get("data", np.empty(0)), [blob.get(name, 0) for name in schema.BLOB_SIZES]
    if not any(sizes):
        return shaped(data, [data.size])
    return shaped(data, sizes if sizes[2:] != [1, 1] else sizes[: 1 if sizes[1] == 1 else 2])


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def _fields(kind: str, table: Record) -> Message:
    defaults = {field.name: field.default for field in schema.BLOCKS[kind][2].fields.values()}
    fields = {name: defaults[name] for name in _OTHER_DEFAULT_THAN_CAFFE if name in defaults}
    fields |= {name: value for name, value in _plain(table).items() if value != []}
    for name, value in fields.items():
        choices = schema.CHOICES.get((kind, name))
        if choices and value not in range(len(choices)):
            raise ModelError(f"its {name} is {value}, which means nothing")
        fields[name] = choices[value] if choices else bool(value) if name == "bias_term" else value
    return fields


def _first_blob(layer: CaffeLayer) -> Array:
    if not layer.blobs or not layer.blobs[0].size:
        raise ModelError("it has no weights")
    return layer.blobs[0]


def _windowed(layer: CaffeLayer, fields: Message) -> CaffeLayer:
    """A zero is a size that the prototxt did not give."""
    for name in ("kernel_size", "kernel_h", "kernel_w", "stride_h", "stride_w", "group", "num_output"):
        if fields.get(name) == 0:
            del fields[name]
    if "stride_h" in fields or "stride_w" in fields:
        fields.update({"stride_h": 1, "stride_w": 1} | fields)
    return layer


def _convolution(layer: CaffeLayer, fields: Message) -> CaffeLayer:
    weight = _first_blob(_windowed(layer, fields))
    shape = (*weight.shape, 1, 1, 1)[:4]
    if "kernel_size" not in fields:
        fields.update({"kernel_h": shape[2], "kernel_w": shape[3]} | fields)
        kernel = fields["kernel_h"], fields["kernel_w"]
        if shape[2:] != kernel and weight.size == kernel[0] * kernel[1]:
            shape = (1, 1, *kernel)  # The converter takes a lone kernel for a matrix.
    fields.setdefault("num_output", shape[0])
    return replace(layer, blobs=(weight.reshape(shape), *layer.blobs[1:]))


def _inner_product(layer: CaffeLayer, fields: Message) -> CaffeLayer:
    rows, columns = (*_first_blob(layer).shape, 1)[:2]
    fields["num_output"] = fields.get("num_output") or (columns if fields.get("transpose") else rows)
    return layer


def _prelu(layer: CaffeLayer, fields: Message) -> CaffeLayer:
    if _first_blob(layer).size == 1:
        fields["channel_shared"] = True
    return layer


def _scale(layer: CaffeLayer, fields: Message) -> CaffeLayer:
    """A layer without blobs of its own is stored with those of the net's first layer."""
    if len(layer.bottoms) == 2 and not fields.get("bias_term"):
        return replace(layer, blobs=())
    if layer.type == "Scale" and len(layer.bottoms) == 1:
        fields.setdefault("bias_term", len(layer.blobs) == 2)
    return layer


def _filter(layer: CaffeLayer, fields: Message) -> CaffeLayer:
    fields.setdefault("num_output", int(is_near(_first_blob(layer), 1).sum()))
    return layer


# What the file leaves to be read off a layer's blobs. Each adds to the fields, and returns the layer.
_COMPLETIONS: dict[str, Callable[[CaffeLayer, Message], CaffeLayer]] = {
    **dict.fromkeys(("Convolution", *schema.DEPTHWISE_TYPES), _convolution),
    "Pooling": _windowed,
    "InnerProduct": _inner_product,
    "PReLU": _prelu,
    "Scale": _scale,
    "Bias": _scale,
    "Filter": _filter,
}
