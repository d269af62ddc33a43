"""Lowering a model's layers to a graph, for one set of input shapes.

Shapes are concrete here, so shape arithmetic folds away and each format's rounding rules are plain Python.
A layer that needs something that only running can tell (a number of detections, the contents of a
tensor) waits for a later stage, which is traced once the stage before it has run.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pvp.errors import PvpError
from pvp.nn.blame import blamed
from pvp.nn.builder import Builder
from pvp.nn.errors import InputError, LayerError, ModelError, NotYetKnown
from pvp.nn.graph import Graph, Value
from pvp.nn.model import LayerCall
from pvp.nn.ops import UNKNOWN, Array, TensorType


@dataclass(frozen=True)
class Stage:
    """The graph's outputs are all that the waiting layers or the caller still need."""

    graph: Graph
    waiting: list[LayerCall]
    demanded: frozenset[str]  # Outputs that the next stage must be given as constants.
    types: dict[str, TensorType]  # Of every name that this stage saw, for showing.


def needed_layers(layers: Sequence[LayerCall], outputs: Sequence[str]) -> list[LayerCall]:
    needed, kept = set(outputs), []
    for call in reversed(layers):
        if not needed.isdisjoint(call.outputs):
            needed.update(filter(None, call.inputs))
            kept.append(call)
    return kept[::-1]


def fold_constant_layers(
    layers: Sequence[LayerCall], constants: Mapping[str, Array]
) -> tuple[list[LayerCall], dict[str, Array]]:
    """Run the layers that read only weights, so that their results are shared by every input size."""
    builder, folded, rest = Builder(), dict(constants), []
    for call in layers:
        if all(name in folded for name in call.inputs if name):
            inputs = [builder.constant(folded[name]) if name else None for name in call.inputs]
            folded.update((name, x.numpy()) for name, x in _lower(builder, call, inputs, ModelError).items())
        else:
            rest.append(call)
    return rest, folded


def trace(
    layers: Sequence[LayerCall],
    inputs: Mapping[str, TensorType],
    constants: Mapping[str, Array],
    outputs: Sequence[str],
) -> Stage:
    builder = Builder()
    given = {name: Value(builder, type) for name, type in inputs.items()}
    values, waiting, demanded = dict(given), [], set[str]()

    def lookup(name: str) -> Value | None:
        if name not in values and name in constants:
            values[name] = builder.constant(constants[name])
        return values.get(name)

    for call in layers:
        operands = [lookup(name) for name in call.inputs]
        if any(name and (x is None or UNKNOWN in x.shape) for name, x in zip(call.inputs, operands)):
            waiting.append(call)
            continue
        try:
            values.update(_lower(builder, call, operands, InputError))
        except NotYetKnown as unknown:
            variable = [name for name in call.inputs if name and values[name].constant is None]
            demanded.update([name for name in variable if values[name] is unknown.value] or variable)
            waiting.append(call)

    later = [name for call in waiting for name in call.inputs if name and name not in constants]
    results = {name: x for name in (*outputs, *later) if (x := lookup(name)) is not None}
    graph = Graph(given, builder.nodes, results).without_dead_nodes()
    return Stage(graph, waiting, frozenset(demanded), {name: x.type for name, x in values.items()})


def _lower(
    builder: Builder, call: LayerCall, inputs: Sequence[Value | None], blame: type[PvpError]
) -> dict[str, Value]:
    layer = call.layer
    builder.layer = layer.layer_name
    try:
        lowered = layer.lower(builder, *inputs)
    except LayerError:
        raise  # It names the layer already, and keeps the user's exception as its cause.
    except Exception as error:
        given = ", ".join(f'"{name}" {x.type}' for name, x in zip(call.inputs, inputs) if x is not None)
        raise blamed(layer, error, f", given {given}" if given else "", for_shapes=blame) from error
    results = lowered if isinstance(lowered, list | tuple) else [lowered]
    if any(call.outputs[len(results) :]):
        raise ModelError(f"{layer} has {len(call.outputs)} outputs in the model, but gives {len(results)}")
    named = {name: result for name, result in zip(call.outputs, results) if name}
    for result in named.values():
        if not isinstance(result, Value | np.ndarray | np.generic | int | float):
            raise LayerError(f"{layer}: lower returned {type(result).__name__}, not a value of the graph")
        if isinstance(result, np.ndarray) and result.dtype == object:
            raise LayerError(f"{layer}: lower returned an array of objects. Join values with np.stack")
    return {name: builder.constant(result) for name, result in named.items()}
