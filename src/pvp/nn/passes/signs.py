"""Which values came through a ReLU, and so are likely to hold many zeros."""

from __future__ import annotations

from pvp.nn import ops
from pvp.nn.graph import Graph, Value
from pvp.nn.passes.fusion import Fused

_MOVES = ops.Reshape, ops.Transpose, ops.Slice, ops.Concat


def rectified_values(graph: Graph) -> set[Value]:
    """A guide to speed only: a wrong guess changes no result."""
    rectified: set[Value] = set()
    for node in graph.nodes:
        if isinstance(node.op, Fused):
            pooled = (
                isinstance(node.op.anchor, ops.Pool)
                and node.op.anchor.kind == "max"
                and node.inputs[0] in rectified
            )
            flags = [pooled] * bool(node.op.anchor) + [
                x in rectified for x in node.inputs[node.op.anchor_inputs :]
            ]
            for function, arguments in node.op.formula.steps:
                keeps_zeros = function in ("minimum", "multiply") and any(flags[i] for i in arguments)
                flags.append(function == "relu" or keeps_zeros)
            sparse = flags[-1]
        else:
            sparse = isinstance(node.op, _MOVES) and 2 * sum(
                x.size for x in node.inputs if x in rectified
            ) > sum(x.size for x in node.inputs)
        if sparse:
            rectified.update(node.outputs)
    return rectified
