"""Which values a bf16 net keeps in bf16."""

from pvp.nn import ops
from pvp.nn.graph import Graph, Value
from pvp.nn.ops import FLOAT32
from pvp.nn.passes.fusion import Fused


def narrow_values(graph: Graph) -> set[Value]:
    """Those on their way into a convolution, which rounds them anyway, and that only kernels read.

    What follows the last convolution, such as the decoding of boxes, stays float32.
    """
    feeding: set[Value] = set()
    wide = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        op, (result, *_) = node.op, node.outputs
        narrow = result in feeding and result not in wide
        anchor = op.anchor if isinstance(op, Fused) else None
        if isinstance(anchor, ops.Conv | ops.MatMul) or (anchor and result in feeding):
            feeding.add(node.inputs[0])
        elif isinstance(op, ops.Concat | ops.Slice) and narrow:
            feeding.update(node.inputs)
        elif not isinstance(op, Fused):
            wide.update(node.inputs)
    return {value for value in feeding - wide if value.dtype == FLOAT32}
