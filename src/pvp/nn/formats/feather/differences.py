"""Where FeatherCNN's own runtime (v0.1-beta) would not compute what Caffe and pvp do."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pvp.nn.blame import is_built_in
from pvp.nn.formats.caffe import CaffeNet
from pvp.nn.formats.feather.schema import DEPTHWISE_TYPES
from pvp.nn.formats.feather.writer import is_planar, stored_wiring
from pvp.nn.model import LayerCall, Model
from pvp.nn.ops import Shape

# A rule is given a layer and the shapes of its inputs and outputs. It says what FeatherCNN does otherwise.
Rule = Callable[[Any, list[Shape], list[Shape]], Iterator[str]]


def differences(net: CaffeNet, model: Model, shapes: Mapping[str, Shape]) -> list[str]:
    """`model` is `net` as loaded, and `shapes` are its blobs'."""
    layers_by_habit: dict[str, list[str]] = {}
    for call, habit in (*_of_layers(model, shapes), *_of_fusion(model)):
        layers_by_habit.setdefault(habit, []).append(call.layer.layer_name)
    notes = [
        f'{habit} (layer "{names[0]}"{f" and {len(names) - 1} more" * (len(names) > 1)})'
        for habit, names in layers_by_habit.items()
    ]
    return [f"FeatherCNN {note}." for note in (*_of_ends(net, model, shapes), *notes)]


def _of_ends(net: CaffeNet, model: Model, shapes: Mapping[str, Shape]) -> Iterator[str]:
    if len(net.inputs) > 1:
        yield "copies the same values into every input"
    for name in net.inputs:
        if len(shapes[name]) != 4:
            yield f'gives every input four axes (input "{name}")'
        elif shapes[name][0] > 1:
            yield f'computes only the first image of a batch (input "{name}")'
    stored = {
        x: y for layer, (_, tops) in zip(net.layers, stored_wiring(net)) for x, y in zip(layer.tops, tops)
    }
    for name in model.outputs:
        if stored.get(name, name) != name:
            yield f'has the output "{name}", which is computed in place, under the name "{stored[name]}"'


def _of_layers(model: Model, shapes: Mapping[str, Shape]) -> Iterator[tuple[LayerCall, str]]:
    for call in model.layers:
        kind = call.layer.layer_type
        if kind not in _RULES:
            yield call, f"has no {kind} layer, and crashes on one"
        elif not is_built_in(type(call.layer)):
            if kind != "Filter":  # That one is FeatherCNN's own example of a user's layer.
                yield call, f"runs its own {kind} layer, not yours"
        elif all(name in shapes for name in call.inputs + call.outputs):
            inputs, outputs = ([shapes[name] for name in names] for names in (call.inputs, call.outputs))
            yield from ((call, habit) for habit in _RULES[kind](call.layer, inputs, outputs))


def _of_fusion(model: Model) -> Iterator[tuple[LayerCall, str]]:
    readers = Counter([*model.outputs, *(name for call in model.layers for name in call.inputs)])
    absorbs: dict[str, tuple[str, ...]] = {}  # By blob: the types that the layer which wrote it takes in.
    for call in model.layers:
        kind, source = call.layer.layer_type, next(iter(call.inputs), "")
        absorbed = kind in absorbs.get(source, ())
        if absorbed and readers[source] > 1:
            yield call, f"applies a {kind} to the layer before it, so that layer's other readers see it too"
        if kind == "BatchNorm":
            absorbs |= dict.fromkeys(call.outputs, ("Scale", "ReLU"))
        elif kind == "Eltwise" or (kind == "Scale" and absorbed) or _is_winograd(call.layer):
            absorbs |= dict.fromkeys(call.outputs, ("ReLU",))


def _is_winograd(layer: Any) -> bool:
    if layer.layer_type != "Convolution" or not is_built_in(type(layer)) or not is_planar(layer):
        return False
    window = layer.window(2)
    return bool(layer.group == 1 and window.kernel == (3, 3) and window.strides == (1, 1))


def _convolution(layer: Any, inputs: list[Shape], outputs: list[Shape]) -> Iterator[str]:
    if len(inputs) > 1 or len(inputs[0]) != 4:
        yield "convolves only one bottom, of four axes"
        return
    window, groups = layer.window(2), layer.groups(inputs[0][1])
    if set(layer.dilation) != {1}:
        yield "ignores dilation"
    if groups > 1 and not groups == inputs[0][1] == layer.num_output:
        yield "takes a grouped convolution to have one channel in each group"
    elif groups > 1 and not any(map(any, window.pads)) and window.kernel != inputs[0][2:]:
        yield "reads unset memory in a depthwise convolution without padding"


def _pooling(layer: Any, inputs: list[Shape], outputs: list[Shape]) -> Iterator[str]:
    if len(outputs) > 1 or len(inputs[0]) != 4:
        yield "pools only four axes, and gives no mask"
    elif not layer.global_pooling:
        window = layer.window(2)
        axes = zip(inputs[0][2:], window.kernel, window.pads, window.strides)
        steps = [(size + sum(pads) - kernel) / stride for size, kernel, pads, stride in axes]
        if tuple(math.ceil(count) + 1 for count in steps) != outputs[0][2:]:
            yield "always rounds a pooled size up, so its output is larger"
        if layer.pool == "AVE" and (any(window.pads[1]) or outputs[0][2] - 1 > steps[0]):
            yield "divides an average by another count at the image's edges"


def _batch_norm(layer: Any, inputs: list[Shape], outputs: list[Shape]) -> Iterator[str]:
    if not layer.use_global_stats or layer.scale_bias:
        yield "normalises by the stored mean and variance alone"
    elif not layer.weights[2].any():
        yield "divides by zero where BatchNorm's third blob is 0"
    if not math.isclose(layer.eps, 1e-5, rel_tol=1e-6):
        yield f"uses an eps of 1e-05, not {layer.eps:g}"


def _unless(agrees: Callable[[Any, list[Shape]], object], habit: str) -> Rule:
    return lambda layer, inputs, outputs: iter(() if agrees(layer, inputs) else (habit,))


def _is_on_channels(axis: int, shape: Shape) -> bool:
    return axis in (1, 1 - len(shape))


def _is_plain_sum(layer: Any, inputs: list[Shape]) -> bool:
    return layer.operation == "SUM" and len(inputs) == 2 and set(layer.coeff) <= {1}


def _joins_channels(layer: Any, inputs: list[Shape]) -> bool:
    return _is_on_channels(layer.axis if layer.concat_dim is None else layer.concat_dim, inputs[0])


def _scales_channels(layer: Any, inputs: list[Shape]) -> bool:
    return len(inputs) == 1 and _is_on_channels(layer.axis, inputs[0]) and layer.num_axes == 1


def _agrees(layer: Any, inputs: list[Shape], outputs: list[Shape]) -> Iterator[str]:
    return iter(())


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("Convolution", *DEPTHWISE_TYPES), _convolution),
    **dict.fromkeys(("PReLU", "Slice", "Filter"), _agrees),
    "Pooling": _pooling,
    "BatchNorm": _batch_norm,
    "Concat": _unless(_joins_channels, "concatenates only along channels"),
    "Dropout": _unless(lambda layer, _: getattr(layer, "scale_train", True), "does not scale in Dropout"),
    "Eltwise": _unless(_is_plain_sum, "computes every Eltwise as the plain sum of two bottoms"),
    "InnerProduct": _unless(
        lambda layer, inputs: _is_on_channels(layer.axis, inputs[0]) and not layer.transpose,
        "ignores InnerProduct's axis and transpose",
    ),
    "LRN": _unless(lambda layer, _: layer.norm_region == "ACROSS_CHANNELS", "does LRN only across channels"),
    "ReLU": _unless(lambda layer, _: not layer.negative_slope, "ignores negative_slope"),
    "Scale": _unless(_scales_channels, "scales only by one stored factor for each channel"),
    "Softmax": _unless(
        lambda layer, inputs: inputs[0][layer.axis] == math.prod(inputs[0][1:]),
        "takes a softmax over the whole blob, not along one axis",
    ),
}
