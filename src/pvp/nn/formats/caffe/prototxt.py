"""From a .prototxt to the net that it describes at test time."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from pvp.errors import suggestion
from pvp.nn.errors import ModelError
from pvp.nn.formats.caffe.caffemodel import shaped
from pvp.nn.formats.caffe.network import CaffeLayer, CaffeNet
from pvp.nn.formats.caffe.text import Message, parse
from pvp.nn.formats.caffe.upgrade import blocks, current_layers, repeated
from pvp.nn.formats.files import read_text
from pvp.nn.model import InputSpec
from pvp.nn.ops import Array

Declared = tuple[int | None, ...] | None

_NET_FIELDS = (
    *("name", "input", "input_dim", "input_shape", "layer", "layers"),
    *("state", "force_backward", "debug_info", "engine"),
)
# A layer's fields that are not parameters of what it computes.
_LAYER_FIELDS = {
    *("name", "type", "bottom", "top", "blobs", "param", "include", "exclude", "phase", "engine"),
    *("loss_weight", "loss_param", "propagate_down", "blobs_lr", "weight_decay", "blob_share_mode"),
}
DATA_LAYERS = (
    "AnnotatedData",
    "Data",
    "DummyData",
    "HDF5Data",
    "ImageData",
    "MemoryData",
    "VideoData",
    "WindowData",
)
_SCORING_LAYERS = ("Accuracy", "DetectionEvaluate", "HDF5Output")


def read_prototxt(path: Path) -> CaffeNet:
    text = read_text(path)
    try:
        return _net(parse(text))
    except (ValueError, TypeError) as error:  # Also a value of the wrong kind, such as `min_level: "x"`.
        raise ModelError(f"{path}: {error}") from None


def _net(net: Message) -> CaffeNet:
    if "net" in net or "base_lr" in net:
        raise ModelError("this is a solver's settings: give the network's own .prototxt")
    for name in net:
        if name not in _NET_FIELDS:
            raise ModelError(f'a net has no field "{name}". {suggestion(name, _NET_FIELDS)}')
    inputs, layers = _net_inputs(net), []
    for message in current_layers(net):
        if not _runs_at_test_time(message, _merged(net, "state")):
            continue
        layer = _layer(message)
        if layer.type == "Input" or layer.type in DATA_LAYERS:
            inputs.update(_layer_inputs(layer))
        elif layer.type == "SoftmaxWithLoss":
            tops = layer.tops[:1] or (layer.name,)
            layers.append(replace(layer, type="Softmax", bottoms=layer.bottoms[:1], tops=tops))
        elif layer.type not in _SCORING_LAYERS and not layer.type.endswith("Loss"):
            layers.append(layer)
    if not layers:
        raise ModelError("it has no layers that run at test time")
    for name, shape in inputs.items():
        InputSpec(shape).check(f'input "{name}"')
    return CaffeNet(str(net.get("name", "")), inputs, tuple(layers))


def _merged(message: Message, name: str) -> Message:
    return {key: value for block in blocks(message, name) for key, value in block.items()}


def _runs_at_test_time(layer: Message, state: Message) -> bool:
    level, stages = state.get("level", 0), set(repeated(state, "stage"))

    def matches(rule: Message) -> bool:
        return bool(
            rule.get("phase", "TEST") in ("TEST", 1)
            and rule.get("min_level", level) <= level <= rule.get("max_level", level)
            and stages.issuperset(repeated(rule, "stage"))
            and stages.isdisjoint(repeated(rule, "not_stage"))
        )

    if "include" in layer and "exclude" in layer:
        raise ModelError(f'layer "{layer.get("name")}" has both include and exclude rules')
    if "include" in layer:
        return any(map(matches, blocks(layer, "include")))
    return not any(map(matches, blocks(layer, "exclude")))


def _layer(message: Message) -> CaffeLayer:
    name, kind = message.get("name", ""), message.get("type")
    if not isinstance(name, str) or not kind or not isinstance(kind, str):
        raise ModelError(f'layer "{name}" must have one name and one type, in quotes')
    return CaffeLayer(
        name,
        kind,
        bottoms=tuple(map(str, repeated(message, "bottom"))),
        tops=tuple(map(str, repeated(message, "top"))),
        parameters={key: value for key, value in message.items() if key not in _LAYER_FIELDS},
        blobs=tuple(map(_inline_blob, blocks(message, "blobs"))),
        blob_names=tuple(str(spec.get("name", "")) for spec in blocks(message, "param")),
    )


def _inline_blob(blob: Message) -> Array:
    legacy = [blob[name] for name in ("num", "channels", "height", "width") if name in blob]
    return shaped(np.array(repeated(blob, "data"), float), legacy or repeated(_merged(blob, "shape"), "dim"))


def _dims(message: Message, name: str) -> list[Declared]:
    return [tuple(repeated(shape, "dim")) for shape in blocks(message, name)]


def _paired(names: Sequence[Any], shapes: list[Declared]) -> dict[str, Declared]:
    if len(shapes) not in (0, 1, len(names)):
        raise ModelError(f"{len(names)} inputs are given {len(shapes)} shapes")
    return dict(zip(map(str, names), (shapes or [None]) * len(names)))


def _net_inputs(net: Message) -> dict[str, Declared]:
    names, sizes = repeated(net, "input"), repeated(net, "input_dim")
    if sizes and len(sizes) != 4 * len(names):
        raise ModelError(f"each input needs four input_dim, but {len(names)} have {len(sizes)}")
    fours: list[Declared] = list(batched(sizes, 4, strict=True))
    return _paired(names, _dims(net, "input_shape") or fours)


def _layer_inputs(layer: CaffeLayer) -> dict[str, Declared]:
    """A data layer's tops become inputs, which take what it would give: images after its transform."""
    given = {
        key: value for name in layer.parameters for key, value in _merged(layer.parameters, name).items()
    }
    if "shape" in given or layer.type in ("Input", "HDF5Data", "DummyData"):
        return _paired(layer.tops, _dims(given, "shape"))
    given.update(_merged(given, "resize_param"))
    height, width = (
        given.get("crop_size") or given.get(side) or given.get(f"new_{side}") or None
        for side in ("height", "width")
    )
    gray = given.get("force_gray") or not given.get("is_color", True)
    channels = given.get("channels") or (1 if gray else 3 if height else None)
    return dict.fromkeys(layer.tops) | dict.fromkeys(layer.tops[:1], (None, channels, height, width))
