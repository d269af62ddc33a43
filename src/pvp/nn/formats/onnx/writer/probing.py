"""Tracing a net at many input sizes, and lining the traces up node by node."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pvp.errors import suggestion
from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.errors import InputError, ModelError, NotYetKnown
from pvp.nn.formats.onnx.layers.control import lowered
from pvp.nn.graph import Graph, Value
from pvp.nn.net import Net
from pvp.nn.ops import Array, Shape, TensorType
from pvp.nn.trace import fold_constant_layers, needed_layers

# Many nets take only multiples of their total stride, so only such steps must all work.
_STRIDE = 64
_COARSE_PROBES = 8
_FINE_PROBES = 32  # One for each remainder, to tell apart the ways in which sizes are rounded.
_FAR = 2048
_LARGEST_VARYING_CONSTANT = 8
_FREE_ROLES = (("batch", "height", "width"), ("height", "width"), ("batch", "width"), ("batch",), ("width",))

FreeAxes = Mapping[tuple[str, int], str]  # The symbol of each, by input and axis.


class SizeBound(Exception):
    """The net depends on the size of a free axis in a way that cannot be written."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """One value, as each of the probes has it."""

    values: list[Value]

    @property
    def first(self) -> Value:
        return self.values[0]

    @property
    def shapes(self) -> list[Shape]:
        return [value.shape for value in self.values]

    @property
    def constant(self) -> Array | None:
        """The contents, if they are known and alike in all probes."""
        first = self.first.constant
        return first if first is not None and all(_same(first, x.numpy()) for x in self.values) else None

    def sizes(self, axis: int) -> tuple[int, ...]:
        return tuple(value.shape[axis] for value in self.values)


@dataclass(frozen=True, eq=False)
class Step:
    """One node, as each of the probes has it."""

    ops: list[Any]
    inputs: list[Tensor]
    outputs: list[Tensor]
    layer: str

    @property
    def op(self) -> Any:
        return self.ops[0]

    @property
    def fixed_op(self) -> Any:
        if any(op != self.op for op in self.ops):
            raise SizeBound
        return self.op


@dataclass(frozen=True)
class Probes:
    inputs: dict[str, Tensor]
    steps: list[Step]
    outputs: dict[str, Tensor]
    blobs: dict[Tensor, str]
    free: FreeAxes


class Tracer:
    def __init__(self, net: Net, shapes: Mapping[str, Shape]) -> None:
        for name in shapes.keys() - net.inputs.keys():
            raise InputError(f'the net has no input "{name}". {suggestion(name, net.inputs)}')
        self.net, self.shapes = net, _working_shapes(net, shapes)
        layers = needed_layers(net.model.layers, net.outputs)
        self.layers, self.constants = fold_constant_layers(layers, net.model.constants)

    def choices_of_free_axes(self) -> Iterator[FreeAxes]:
        """From the most freedom to the least. Inputs vary on their own, or else together."""
        roles = {
            (name, axis): role for name, shape in self.shapes.items() for axis, role in self._roles(shape)
        }
        for chosen in _FREE_ROLES:
            free = {place: role for place, role in roles.items() if role in chosen}
            if len(set(free.values())) < len(free):
                yield {(name, axis): f"{name}_{role}" for (name, axis), role in free.items()}
            yield free

    def probes(self, free: FreeAxes) -> Probes:
        spatial = any(not symbol.endswith("batch") for symbol in free.values())
        try:
            graph, blobs = self._trace(self.shapes, spatial)
        except NotYetKnown:  # A layer wants the contents of something that follows from the size.
            raise SizeBound from None
        graphs = [graph]
        for shapes, must_work in self._varied_shapes(free, spatial) if free else ():
            try:
                other = self._trace(shapes, spatial)[0]
            except Exception, NotYetKnown:  # Users' layers may refuse a size in any way.
                if must_work:
                    raise SizeBound from None
                continue
            _check_alike(graph, other)
            graphs.append(other)
        return _lined_up(graphs, blobs, free)

    def _roles(self, shape: Shape) -> list[tuple[int, str]]:
        batch = [(0, "batch")] if len(shape) > 1 and self.net.format != "ncnn" else []
        if len(shape) - len(batch) < 2:
            return batch
        channels_last = self.net.format == "onnx" and shape[-1] <= 4 < shape[1]
        last = len(shape) - 1 - channels_last
        return [*batch, *([(last - 1, "height")] if len(shape) - len(batch) > 2 else []), (last, "width")]

    def _varied_shapes(self, free: FreeAxes, spatial: bool) -> Iterator[tuple[dict[str, Shape], bool]]:
        shuffle, sizes = random.Random(0).sample, dict[tuple[str, int], list[int]]()
        for (name, axis), symbol in free.items():
            base = self.shapes[name][axis]
            if symbol.endswith("batch"):
                row = [*shuffle(range(1, 9), _COARSE_PROBES), *shuffle([1, 2, 3, 4] * 9, _FINE_PROBES + 2)]
            else:
                coarse = [_STRIDE * count for count in shuffle(range(_COARSE_PROBES), _COARSE_PROBES)]
                row = [
                    base + more
                    for more in (*coarse, *shuffle(range(_FINE_PROBES), _FINE_PROBES), -base // 2, _FAR)
                ]
            sizes[name, axis] = next((sizes[x] for x in sizes if free[x] == symbol), row)
        for index in range(_COARSE_PROBES + spatial * (_FINE_PROBES + 2)):
            shapes = {
                name: tuple(sizes[name, i][index] if (name, i) in free else n for i, n in enumerate(shape))
                for name, shape in self.shapes.items()
            }
            yield shapes, index < _COARSE_PROBES

    def _trace(self, shapes: Mapping[str, Shape], spatial: bool) -> tuple[Graph, dict[Value, str]]:
        builder = Builder(skips_no_ops=False, folds_sizes=not spatial)
        inputs = {
            name: Value(builder, TensorType(shapes[name], x.dtype)) for name, x in self.net.inputs.items()
        }
        values = {name: builder.constant(array) for name, array in self.constants.items()} | inputs
        for call in self.layers:
            builder.layer = call.layer.layer_name
            values.update(lowered(builder, call, values))
        graph = Graph(inputs, builder.nodes, {name: values[name] for name in self.net.outputs})
        return graph.without_dead_nodes(), {value: name for name, value in values.items()}


def _working_shapes(net: Net, given: Mapping[str, Shape]) -> dict[str, Shape]:
    """Input shapes that the net takes: the given or declared ones, with usual sizes on their free axes."""
    for name, spec in net.inputs.items():
        if name not in given and spec.shape is None:
            raise ModelError(f'the model does not declare the shape of input "{name}": give one')
    declared = {name: given.get(name, spec.shape or ()) for name, spec in net.inputs.items()}
    errors = []
    for usual in (256, 224, 320, 32, 48):
        shapes = {name: _filled(shape, usual) for name, shape in declared.items()}
        try:
            waiting = net.stage(shapes).waiting
        except InputError as error:
            errors.append(error)
            continue
        if waiting:
            raise ModelError(f"{waiting[0].layer} cannot be written as ONNX: its sizes depend on the data")
        return shapes
    raise InputError(f"give input shapes that the net takes, since {errors[0]}")


def _filled(shape: tuple[int | None, ...], usual: int) -> Shape:
    planes_follow = len(shape) == 4 and (shape[3] or usual) > 4
    defaults = (1, 3 if planes_follow else usual, *[usual] * len(shape))
    return tuple(size or default for size, default in zip(shape, defaults))


def _same(a: Array, b: Array) -> bool:
    return a.__array_interface__ == b.__array_interface__ or np.array_equal(a, b, equal_nan=True)


def unrepeated(array: Array) -> Array:
    """The least that broadcasts to `array`, such as one image's class token or initial state."""
    for axis in range(array.ndim):
        first = array[*[slice(None)] * axis, :1]
        array = first if (array == first).all() else array
    return array


def _check_alike(graph: Graph, other: Graph) -> None:
    twins = dict(zip(graph.inputs.values(), other.inputs.values()))

    def alike(a: Value, b: Value) -> bool:
        if a.constant is None or b.constant is None:
            return twins.get(a) is b and a.ndim == b.ndim
        if a.type == b.type and (a.size <= _LARGEST_VARYING_CONSTANT or _same(a.constant, b.constant)):
            return True
        return _same(unrepeated(a.constant), unrepeated(b.constant))

    if len(graph.nodes) != len(other.nodes):
        raise SizeBound
    for a, b in zip(graph.nodes, other.nodes):
        if type(a.op) is not type(b.op) or len(a.inputs) != len(b.inputs):
            raise SizeBound
        if not all(map(alike, a.inputs, b.inputs)):
            raise SizeBound
        twins.update(zip(a.outputs, b.outputs))
    if not all(map(alike, graph.outputs.values(), other.outputs.values())):
        raise SizeBound


def _lined_up(graphs: list[Graph], blobs: Mapping[Value, str], free: FreeAxes) -> Probes:
    tensors: dict[Value, Tensor] = {}

    def tensor(*values: Value) -> Tensor:
        return tensors.setdefault(values[0], Tensor(list(values)))

    steps, reshaped = [], dict[Tensor, Tensor]()
    for nodes in zip(*(graph.nodes for graph in graphs)):
        inputs = list(map(tensor, *(node.inputs for node in nodes)))
        outputs = list(map(tensor, *(node.outputs for node in nodes)))
        if isinstance(nodes[0].op, ops.Reshape):  # Of several in a row, only the last counts.
            inputs[0] = reshaped[outputs[0]] = reshaped.get(inputs[0], inputs[0])
        step = Step([node.op for node in nodes], inputs, outputs, nodes[0].layer)
        if _changes_nothing(step):
            tensors[nodes[0].outputs[0]] = inputs[0]
        else:
            steps.append(step)
    results = {name: tensor(*(graph.outputs[name] for graph in graphs)) for name in graphs[0].outputs}
    needed = {*results.values(), *(x for step in steps for x in step.inputs)}
    return Probes(
        {name: tensor(*(graph.inputs[name] for graph in graphs)) for name in graphs[0].inputs},
        [step for step in steps if not needed.isdisjoint(step.outputs)],
        results,
        {tensors[value]: name for value, name in blobs.items() if value in tensors},
        free,
    )


def _changes_nothing(step: Step) -> bool:
    if isinstance(step.op, ops.Slice) and any(kept.step < 0 for kept in step.op.ranges):
        return False
    moves = isinstance(step.op, ops.Reshape | ops.Slice | ops.Broadcast | ops.Pad)
    return moves and step.inputs[0].shapes == step.outputs[0].shapes
