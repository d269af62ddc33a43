"""The layers of Caffe's two older prototxt dialects, respelled as today's."""

from typing import Any

from pvp.nn.errors import ModelError
from pvp.nn.formats.caffe.text import Message
from pvp.nn.parameters import as_list

# The V1 types whose new name is not simply in CamelCase.
_V1_TYPES = {
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "LRN": "LRN",
    "MVN": "MVN",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
_V0_TYPES = {
    "conv": "convolution",
    "pool": "pooling",
    "innerproduct": "inner_product",
    "images": "image_data",
}
_V0_FIELDS = {
    "kernelsize": "kernel_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "batchsize": "batch_size",
}


def repeated(message: Message, name: str) -> list[Any]:
    return list(as_list(message.get(name, [])))


def blocks(message: Message, name: str) -> list[Message]:
    found = repeated(message, name)
    if not all(isinstance(block, dict) for block in found):
        raise ModelError(f'"{name}" must be a block, as in {name} {{ ... }}')
    return found


def current_layers(net: Message) -> list[Message]:
    if "layer" in net and "layers" in net:
        raise ModelError('it mixes "layer" with the older "layers": write them all one way')
    old = [_from_v0(layer) if "layer" in layer else layer for layer in blocks(net, "layers")]
    return blocks(net, "layer") or [_from_v1(layer) for layer in _without_padding_layers(old)]


def _from_v1(layer: Message) -> Message:
    kind = str(layer.get("type", ""))
    if kind.isupper():
        kind = _V1_TYPES.get(kind, kind.title().replace("_", ""))
    return {**layer, "type": kind, "param": [{"name": name} for name in repeated(layer, "param")]}


def _from_v0(connection: Message) -> Message:
    fields = {_V0_FIELDS.get(name, name): value for name, value in blocks(connection, "layer")[0].items()}
    kind = str(fields.pop("type", ""))
    kind = _V0_TYPES.get(kind, kind)
    outer: Message = {
        name: fields.pop(name) for name in ("name", "blobs", "blobs_lr", "weight_decay") if name in fields
    }
    wiring = {name: repeated(connection, name) for name in ("bottom", "top")}
    return {**outer, **wiring, "type": kind.upper(), f"{kind}_param": fields}


def _without_padding_layers(layers: list[Message]) -> list[Message]:
    """V0 pads in a layer of its own, which belongs to the convolution or pooling that reads it."""
    paddings = {tuple(layer["top"]): layer for layer in layers if "padding_param" in layer}
    kept = [layer for layer in layers if "padding_param" not in layer]
    for layer in kept:
        if paddings and (padding := paddings.get(tuple(layer["bottom"]))):
            layer["bottom"] = padding["bottom"]
            layer[f"{layer['type'].lower()}_param"].update(padding["padding_param"])
    return kept
