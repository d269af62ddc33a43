"""Branches and loops. They are decided while tracing, so the graph holds only the path that is taken."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Annotated

import numpy as np
from pydantic import Field, InstanceOf, PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.errors import NotYetKnown
from pvp.nn.formats.onnx.layers.base import Operator, number, onnx
from pvp.nn.graph import Value
from pvp.nn.model import LayerCall
from pvp.nn.ops import UNKNOWN, Array, Shape
from pvp.nn.ops.base import checked_axis, require

MAX_ITERATIONS = 10_000


@dataclass(frozen=True, eq=False)
class Body:
    """A graph inside a layer."""

    inputs: tuple[str, ...]
    layers: list[LayerCall]
    outputs: tuple[str, ...]
    constants: dict[str, Array]

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The names that it reads from the graphs around it."""
        own = {"", *self.inputs, *self.constants, *(name for call in self.layers for name in call.outputs)}
        read = [*(name for call in self.layers for name in call.inputs), *self.outputs]
        return tuple(name for name in dict.fromkeys(read) if name not in own)

    def results(self, graph: Builder, inputs: Sequence[Value], around: Mapping[str, Value]) -> list[Value]:
        require(len(inputs) == len(self.inputs), f"its body takes {len(self.inputs)} inputs")
        values = {**around, **dict(zip(self.inputs, inputs))}
        values.update((name, graph.constant(array)) for name, array in self.constants.items())
        for call in self.layers:
            values.update(lowered(graph, call, values))
        return [values[name] for name in self.outputs]


def lowered(graph: Builder, call: LayerCall, values: Mapping[str, Value]) -> dict[str, Value]:
    """The outputs of one layer, where there is no later stage to leave it to."""
    operands = [values.get(name) for name in call.inputs]
    for operand in operands:
        if operand is not None and UNKNOWN in operand.shape:
            raise NotYetKnown(operand)
    result = call.layer.lower(graph, *operands)
    results = result if isinstance(result, list | tuple) else [result]
    require(not any(call.outputs[len(results) :]), f"{call.layer} has too many outputs")
    return {name: graph.constant(x) for name, x in zip(call.outputs, results) if name}


class _Enclosing(Operator):
    """The reader appends what the bodies capture to the layer's inputs."""

    captures: tuple[str, ...]

    def parted(self, inputs: Sequence[Value]) -> tuple[Sequence[Value], dict[str, Value]]:
        own = len(inputs) - len(self.captures)
        return inputs[:own], dict(zip(self.captures, inputs[own:]))


@onnx("If")
class If(_Enclosing):
    then_branch: InstanceOf[Body]
    else_branch: InstanceOf[Body]

    def lower(self, graph: Builder, condition: Value, *captured: Value) -> list[Value]:
        branch = self.then_branch if number(condition) else self.else_branch
        return branch.results(graph, [], self.parted(captured)[1])


@onnx("Loop")
class Loop(_Enclosing):
    refuses = f"More than {MAX_ITERATIONS:,} iterations, or none when it gathers their results."

    body: InstanceOf[Body]

    def lower(self, graph: Builder, *inputs: Value) -> list[Value]:
        own, around = self.parted(inputs)
        limit, condition = (*own, None, None)[:2]
        count, going, state = number(limit, math.inf), number(condition, True), list(own[2:])
        gathered: list[list[Value]] = []
        while going and len(gathered) < count:
            require(len(gathered) < MAX_ITERATIONS, f"it runs for more than {MAX_ITERATIONS} iterations")
            counters = graph.constant(len(gathered), np.int64), graph.constant(True)
            again, *results = self.body.results(graph, [*counters, *state], around)
            going = condition is None or number(again)
            gathered.append(results[len(state) :])
            state = results[: len(state)]
        return [*state, *(graph.stack(steps) for steps in zip(*gathered))]


@onnx("Scan")
class Scan(_Enclosing):
    refuses = f"The form that it had in opset 8, no iterations, and more than {MAX_ITERATIONS:,}."

    opset: Annotated[int, Field(ge=9)]
    body: InstanceOf[Body]
    num_scan_inputs: PositiveInt
    scan_input_axes: tuple[int, ...] = ()
    scan_input_directions: tuple[bool, ...] = ()
    scan_output_axes: tuple[int, ...] = ()
    scan_output_directions: tuple[bool, ...] = ()

    def lower(self, graph: Builder, *inputs: Value) -> list[Value]:
        own, around = self.parted(inputs)
        state, scanned = list(own[: -self.num_scan_inputs]), []
        for x, axis, backward in _with_ways(
            own[len(state) :], self.scan_input_axes, self.scan_input_directions
        ):
            count = x.shape[checked_axis(axis, x.ndim)]
            require(count <= MAX_ITERATIONS, f"it runs for more than {MAX_ITERATIONS} iterations")
            scanned.append([graph.take(x, i, axis) for i in range(count)[:: -1 if backward else 1]])
        gathered = []
        for elements in zip(*scanned, strict=True):
            results = self.body.results(graph, [*state, *elements], around)
            gathered.append(results[len(state) :])
            state = results[: len(state)]
        outputs = _with_ways(zip(*gathered), self.scan_output_axes, self.scan_output_directions)
        return [
            *state,
            *(graph.stack(steps[:: -1 if backward else 1], axis) for steps, axis, backward in outputs),
        ]


def _with_ways[T](items: Iterable[T], axes: Shape, backward: Sequence[bool]) -> Iterable[tuple[T, int, bool]]:
    return zip(items, axes or repeat(0), backward or repeat(False))
