"""From a Caffe net to a .feathermodel in the original layout, with an appendix so that nothing is lost."""

import json
import math
from collections.abc import Iterable
from typing import Any

import pydantic

from pvp.nn.errors import ModelError
from pvp.nn.formats import caffe
from pvp.nn.formats.caffe import CaffeLayer, CaffeNet
from pvp.nn.formats.caffe.layers.windows import Windowed
from pvp.nn.formats.caffe.lowering import parameters_for
from pvp.nn.formats.feather import schema
from pvp.nn.formats.feather.flatbuffer import Record, encode
from pvp.nn.formats.feather.layers import LAYERS
from pvp.nn.layer import Layer
from pvp.nn.model import InputSpec
from pvp.nn.ops import Array, Shape
from pvp.nn.parameters import declared_parameters


def to_feathermodel(net: CaffeNet) -> bytes:
    """Each input of `net` must have a shape in which only the batch may be free."""
    layers = [_layer(layer, *wiring) for layer, wiring in zip(net.layers, stored_wiring(net))]
    return encode({"name": net.name, "layer": [_input_layer(net), *layers]}, schema.NET)


def stored_wiring(net: CaffeNet) -> list[tuple[list[str], list[str]]]:
    """Bottoms and tops. FeatherCNN computes nothing in place: such a top is named for its layer."""
    current, wiring = {name: name for name in net.inputs}, []
    taken = {*net.inputs, *(name for layer in net.layers for name in layer.tops)}
    for layer in net.layers:
        bottoms = [current[name] for name in layer.bottoms]
        for name in layer.tops:
            stored = layer.name if name in current else name
            while name in current and stored in taken:
                stored += "_"
            current[name] = stored
            taken.add(stored)
        wiring.append((bottoms, [current[name] for name in layer.tops]))
    return wiring


def as_built_in(layer: CaffeLayer) -> Layer | None:
    """The layer's standard parameters with their defaults, even if a user's class is to run it."""
    if (cls := {**caffe.LAYERS, **LAYERS}.get(("caffe", layer.type))) is None:
        return None
    declared = declared_parameters(cls)  # type: ignore[arg-type]
    standard = {name: value for name, value in parameters_for(layer, cls).items() if name in declared}
    try:
        return cls.configured(layer.name, layer.type, standard, len(layer.tops))
    except ModelError:
        return None


def _appendix(**fields: Any) -> str:
    return json.dumps({"version": schema.APPENDIX_VERSION, **fields}, separators=(",", ":"))


def _input_layer(net: CaffeNet) -> Record:
    shapes = (InputSpec(shape).example_shape() or () for shape in net.inputs.values())
    return {
        "name": "input_layer",
        "type": "Input",
        "bottom": [],
        "top": [],
        "blobs": [],
        "table": {"name": list(net.inputs), "dim": [size for shape in shapes for size in _four(shape)]},
        "appendix": _appendix(inputs=net.inputs, outputs=net.outputs),
    }


def _layer(layer: CaffeLayer, bottoms: list[str], tops: list[str]) -> Record:
    built_in = as_built_in(layer) if layer.type in schema.BLOCKS else None
    return {
        "name": layer.name,
        "type": "Convolution" if layer.type in schema.DEPTHWISE_TYPES else layer.type,
        "bottom": bottoms,
        "top": tops,
        "blobs": [_blob(blob) for blob in layer.blobs],
        "table": built_in and _table(built_in),
        "appendix": _appendix(
            type=layer.type,
            bottoms=layer.bottoms,
            tops=layer.tops,
            parameters=layer.parameters,
            blob_shapes=[blob.shape for blob in layer.blobs],
        ),
    }


def _four(shape: Shape) -> Shape:
    return (*(*shape, 1, 1, 1)[:3], math.prod(shape[3:]))


def _blob(blob: Array) -> Record:
    sizes = (1, *blob.shape) if blob.ndim == 3 else _four(blob.shape)
    return {"data": blob, **dict(zip(schema.BLOB_SIZES, sizes))}


def _table(layer: Layer) -> Record:
    table = dict(vars(layer))
    for name, value in table.items():
        if choices := schema.CHOICES.get((layer.layer_type, name)):
            table[name] = choices.index(value)
        elif isinstance(value, pydantic.BaseModel):
            table[name] = value.model_dump()
    for old in ("concat_dim", "slice_dim"):
        if table.get(old) is not None:
            table["axis"] = table[old]
    if isinstance(layer, Windowed):
        table.update(_window(layer))
    if layer.layer_type in schema.DEPTHWISE_TYPES and table["group"] == 1:
        table["group"] = table["num_output"]
    return table


def is_planar(layer: Windowed) -> bool:
    lists: Iterable[Shape] = (layer.kernel_size, layer.stride, layer.pad, getattr(layer, "dilation", ()))
    return all(len(sizes) <= 2 for sizes in lists)


def _window(layer: Windowed) -> Record:
    """FeatherCNN reads only the fields that end in _h and _w."""
    fields: Record = dict.fromkeys(("kernel_size", "stride", "pad"))
    if getattr(layer, "global_pooling", False):
        return fields | {"stride_h": 1, "stride_w": 1}
    if not is_planar(layer):
        return fields
    window = layer.window(2)
    pairs = {"kernel": window.kernel, "stride": window.strides, "pad": [pad for pad, _ in window.pads]}
    fields |= {f"{name}_{axis}": size for name, sizes in pairs.items() for axis, size in zip("hw", sizes)}
    return fields | ({"dilation": None} if set(getattr(layer, "dilation", ())) == {1} else {})
