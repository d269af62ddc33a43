"""A net's layers, with their shapes and costs at one input size."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from pvp.nn import ops
from pvp.nn.blame import is_built_in
from pvp.nn.graph import Graph, Node
from pvp.nn.inspection.rounding import precision_of
from pvp.nn.inspection.samples import input_shapes, running_layers
from pvp.nn.model import Shapes
from pvp.nn.net import Net
from pvp.nn.ops import TensorType


@dataclass(frozen=True)
class LayerSummary:
    name: str
    type: str
    inputs: list[str]  # Without those that are weights.
    outputs: dict[str, TensorType | None]  # None where only running can tell.
    weights: int
    flops: int  # Of convolutions and matrix products, two for each multiply-add.
    precision: str | None  # The one that those really use. All else is computed in float32.
    is_users: bool


@dataclass(frozen=True)
class Summary:
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType | None]
    layers: list[LayerSummary]


def summarize(net: Net, shapes: Shapes = ()) -> Summary:
    """Nothing is run or compiled. Layers that only prepare weights are left out."""
    stage, (calls, constants) = net.stage(input_shapes(net, shapes)), running_layers(net)
    weights, flops, counted = Counter[str](), Counter[str](), set()
    for node in stage.graph.nodes:
        flops[node.layer] += _flops(node)
        for x in node.inputs:
            if x.constant is not None and x.dtype.kind == "f" and x.size > 1 and x not in counted:
                counted.add(x)
                weights[node.layer] += x.size
    precisions = {layer: "fp32" for layer, count in flops.items() if count}
    precisions |= {layer: used for layer, used in _planned(net, stage.graph).items() if layer in precisions}
    layers = [
        LayerSummary(
            call.layer.layer_name,
            call.layer.layer_type,
            [name for name in call.inputs if name and name not in constants],
            {name: stage.types.get(name) for name in call.outputs if name},
            weights.pop(call.layer.layer_name, 0),
            flops.pop(call.layer.layer_name, 0),
            precisions.get(call.layer.layer_name),
            not is_built_in(type(call.layer)),
        )
        for call in calls
    ]
    inputs = {name: value.type for name, value in stage.graph.inputs.items()}
    return Summary(inputs, {name: stage.types.get(name) for name in net.outputs}, layers)


def _planned(net: Net, graph: Graph) -> dict[str, str]:
    """Only a plan can tell, since the planner keeps float32 where that is faster or the CPU has no other."""
    from pvp.nn.backends import Compiler

    if precision_of(net) == "fp32" or not isinstance(net.backend, Compiler):
        return {}
    used = defaultdict[str, set[str]](set)
    for step in net.backend.plan(graph, net.threads).steps:
        for label in (label for label in step.labels if label.flops):
            used[label.layer].add(label.precision)
    return {layer: "+".join(sorted(names)) for layer, names in used.items()}


def _flops(node: Node) -> int:
    if isinstance(node.op, ops.MatMul):
        return 2 * node.outputs[0].size * node.inputs[0].shape[-1]
    if isinstance(node.op, ops.Conv | ops.ConvTranspose):
        positions = node.outputs[0] if isinstance(node.op, ops.Conv) else node.inputs[0]
        return 2 * positions.size * math.prod(node.inputs[1].shape[1:])
    return 0
