"""From a Caffe net to a `Model`: each layer gets its class, and each write to a blob a name of its own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pvp.errors import suggestion
from pvp.nn.blame import blamed, is_built_in
from pvp.nn.errors import LayerError, ModelError
from pvp.nn.formats.caffe.layers import LAYERS
from pvp.nn.formats.caffe.layers.base import Weighted
from pvp.nn.formats.caffe.network import CaffeLayer, CaffeNet
from pvp.nn.formats.caffe.text import Message
from pvp.nn.formats.untrained import random_weights
from pvp.nn.layer import Layer, LayerTable
from pvp.nn.model import InputSpec, LayerCall, Model, Shapes
from pvp.nn.ops import TensorType
from pvp.nn.parameters import declared_parameters
from pvp.nn.registry import Use, require_supported
from pvp.nn.trace import trace


def to_model(
    net: CaffeNet, path: Path, layers: LayerTable, outputs: Sequence[str], weights: Path | None
) -> Model:
    """`path` and `weights` are where the net and its blobs came from, for messages."""
    model, sources = _without_weights(net, path, layers, outputs)
    lacking = [
        call.layer.layer_name
        for call, source in zip(model.layers, sources)
        if isinstance(call.layer, Weighted) and call.layer.needs_blobs(len(call.inputs)) and not source.blobs
    ]
    if lacking:
        listed = ", ".join(f'"{name}"' for name in lacking[:8]) + f" and {len(lacking) - 8} more" * (
            len(lacking) > 8
        )
        if weights is None:
            raise ModelError(f"{path} needs its weights, a .caffemodel, for layers {listed}")
        raise ModelError(f"{weights} has no weights for layers {listed} of {path}. Do they belong together?")
    for call, source in zip(model.layers, sources):
        call.layer.with_weights(source.blobs)
    return model


def to_untrained_model(
    net: CaffeNet,
    path: Path,
    layers: LayerTable,
    outputs: Sequence[str],
    shapes: Shapes,
    seed: int,
) -> Model:
    model = _without_weights(net, path, layers, outputs)[0].with_input_shapes(shapes)
    types = {name: TensorType(shape) for name, x in model.inputs.items() if (shape := x.example_shape())}
    random = np.random.default_rng(seed)
    for call in model.layers:
        if unknown := [name for name in call.inputs if name not in types]:
            raise ModelError(f'{path} does not say how large "{unknown[0]}" is: give --shape or shapes=')
        inputs = {name: types[name] for name in call.inputs}
        try:
            sizes = call.layer.weight_shapes(*(types[name].shape for name in call.inputs))
            blobs = [random_weights(random, shape) for shape in sizes]
        except Exception as error:
            raise blamed(call.layer, error) from error
        try:
            call.layer.with_weights(blobs)
        except LayerError as error:
            advice = "Its weights were made up, by its `weight_shapes`. Give the .caffemodel, or define that."
            raise LayerError(f"{error}\n{advice}") from error.__cause__
        types.update(trace([call], inputs, {}, call.outputs).types)
    return model


def cut_to(net: CaffeNet, path: Path, outputs: Sequence[str]) -> CaffeNet:
    """The net with these outputs, and without the layers that do not lead to them."""
    if not outputs:
        return net
    renamed = _written_once(net, path)
    kept = set(map(id, _leading_to(outputs, renamed)))
    layers = tuple(layer for layer, twin in zip(net.layers, renamed) if id(twin) in kept)
    known = {name for layer in renamed for name in layer.tops}
    return replace(net, layers=layers if known.issuperset(outputs) else net.layers, outputs=tuple(outputs))


def _without_weights(
    net: CaffeNet, path: Path, layers: LayerTable, outputs: Sequence[str]
) -> tuple[Model, list[CaffeLayer]]:
    table = {**LAYERS, **layers}
    sources, outputs = _written_once(net, path), outputs or net.outputs
    if outputs and set(outputs) <= {name for layer in sources for name in layer.tops}:
        sources = _leading_to(outputs, sources)  # What is not asked for may be unsupported, or lack weights.
    uses = (Use(x.type, x.name, parameters_for(x, Layer), len(x.bottoms), len(x.tops)) for x in sources)
    require_supported("caffe", path, table, uses)
    calls = []
    for source in sources:
        cls = table["caffe", source.type]
        layer = cls.configured(source.name, source.type, parameters_for(source, cls), len(source.tops))
        layer.check_input_count(len(source.bottoms))
        calls.append(LayerCall(layer, source.bottoms, source.tops))
    inputs = {name: InputSpec(shape) for name, shape in net.inputs.items()}
    return Model("caffe", inputs, calls, tuple(outputs) or _unread_tops(sources)), sources


def _unread_tops(layers: list[CaffeLayer]) -> tuple[str, ...]:
    unread: dict[str, None] = {}
    for layer in layers:
        for name in layer.bottoms:
            unread.pop(name, None)
        unread.update(dict.fromkeys(layer.tops))
    return tuple(unread)


def _leading_to(outputs: Sequence[str], layers: list[CaffeLayer]) -> list[CaffeLayer]:
    needed, kept = set(outputs), []
    for layer in reversed(layers):
        if not needed.isdisjoint(layer.tops):
            needed.update(layer.bottoms)
            kept.append(layer)
    return kept[::-1]


def _written_once(net: CaffeNet, path: Path) -> list[CaffeLayer]:
    """A blob's name means its last value. One that is then changed in place is called BLOB@LAYER."""
    last_write = {top: i for i, layer in enumerate(net.layers) for top in layer.tops}
    last_read = {bottom: i for i, layer in enumerate(net.layers) for bottom in layer.bottoms}
    current, renamed, taken = {name: name for name in net.inputs}, [], set[str]()
    for i, layer in enumerate(net.layers):
        where = f'{path}: layer "{layer.name}"'
        for name in layer.bottoms:
            if name not in current:
                raise ModelError(
                    f'{where} reads "{name}", which nothing before it gives. {suggestion(name, current)}'
                )
        bottoms = tuple(current[name] for name in layer.bottoms)
        for position, name in enumerate(layer.tops):
            if name in current and layer.bottoms[position : position + 1] != (name,):
                raise ModelError(f'{where} writes "{name}", which already exists and is not its own bottom')
            is_last = last_write[name] == i and (name not in net.inputs or last_read[name] == i)
            version = name if is_last else f"{name}@{layer.name}"
            current[name] = f"{version}#{i}" if version in taken else version
            taken.add(version)
        renamed.append(replace(layer, bottoms=bottoms, tops=tuple(current[name] for name in layer.tops)))
    return renamed


def _plain(name: str) -> str:
    return name.removesuffix("_param").replace("_", "").lower()


def _own_blocks(type: str, cls: type[Layer]) -> set[str]:
    return {_plain(type), *map(_plain, getattr(cls, "blocks", ()))}


_STANDARD_BLOCKS = {block for (_, type), cls in LAYERS.items() for block in _own_blocks(type, cls)}


def parameters_for(layer: CaffeLayer, cls: type[Layer]) -> Message:
    """The fields of the layer's own block, or for a user's layer those of whatever blocks it has."""
    is_ours = cls is not Layer and is_built_in(cls)
    fields: Message = {}
    for name, block in layer.parameters.items():
        is_block = isinstance(block, dict) and name.endswith("_param")
        if is_block and (not is_ours or _plain(name) in _own_blocks(layer.type, cls)):
            fields.update(block)
        elif not is_block or _plain(name) not in _STANDARD_BLOCKS:  # Caffe passes over another type's block.
            fields[name] = block
    declared = declared_parameters(cls)  # type: ignore[arg-type]
    return {
        name: value
        for name, value in fields.items()
        if name in declared or not (name == "engine" or name.endswith("filler"))
    }
