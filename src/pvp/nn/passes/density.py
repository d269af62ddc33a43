"""How much of each value is likely to be non-zero. A guide to speed only: a wrong guess changes no bound."""

from collections import defaultdict

from pvp.nn import ops
from pvp.nn.graph import Graph, Value
from pvp.nn.passes.fusion import Fused

_AFTER_RELU = 0.5
_AFTER_RESIDUAL = 0.7  # A sum with what an earlier ReLU gave is more often positive.
_POOLING_FILLS = 0.6  # The share of zeros that a max pool replaces.
_MOVES = ops.Reshape, ops.Transpose, ops.Slice, ops.Concat


def densities(graph: Graph) -> defaultdict[Value, float]:
    known: defaultdict[Value, float] = defaultdict(lambda: 1.0)
    for node in graph.nodes:
        op, result = node.op, node.outputs[0]
        if isinstance(op, _MOVES) and result.size:
            known[result] = sum(known[x] * x.size for x in node.inputs) / sum(x.size for x in node.inputs)
        elif isinstance(op, Fused):
            operands = node.inputs[op.anchor_inputs :]
            values = [1.0] * bool(op.anchor) + [known[x] for x in operands]
            if isinstance(op.anchor, ops.Pool) and op.anchor.kind == "max":
                values[0] = 1 - (1 - known[node.inputs[0]]) * (1 - _POOLING_FILLS)
            rectified = _AFTER_RESIDUAL if op.anchor and any(known[x] < 1 for x in operands) else _AFTER_RELU
            for function, arguments in op.formula.steps:
                kept = min(values[i] for i in arguments) if function in ("minimum", "multiply") else 1.0
                values.append(rectified if function == "relu" else kept)
            known[result] = values[-1]
    return known
