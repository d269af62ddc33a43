"""What each layer loses by computing in less than float32."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from pvp.nn import ops
from pvp.nn.graph import Graph
from pvp.nn.model import LayerCall
from pvp.nn.net import Net
from pvp.nn.ops import Array, TensorType
from pvp.nn.trace import trace

_RELU6_LIMIT = 6.0


def precision_of(net: Net) -> str:
    """The one that was asked for, or that the model's file asks for."""
    asked: str = getattr(net.backend, "precision", "fp32")
    return "int8" if asked == "fp32" and net.model.is_quantized else asked


def rms_error(actual: Array, expected: Array) -> float:
    """As a share of the root mean square of what is expected."""
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return 0.0
    finite = np.isfinite(actual) & np.isfinite(expected)
    wanted = expected[finite].astype(np.float64)
    return float(np.linalg.norm(actual[finite] - wanted) / (np.linalg.norm(wanted) or 1))


def quantization_losses(
    layers: Iterable[LayerCall], blobs: Mapping[str, Array], constants: Mapping[str, Array]
) -> Iterator[tuple[str, float]]:
    """For each rounding to 8 bits: the layer whose results are rounded, and their RMS error."""
    writers = {name: call for call in layers for name in call.outputs}
    for call in (call for call in layers if call.layer.is_quantized):
        given = {name: blobs[name] for name in call.inputs if name and name not in constants}
        types = {name: TensorType(x.shape, x.dtype) for name, x in given.items()}
        graph = trace([call], types, constants, [name for name in call.outputs if name]).graph
        for node in graph.nodes:
            if isinstance(node.op, ops.Quantize):
                (real,) = Graph(graph.inputs, graph.nodes, {"": node.inputs[0]}).evaluate(given).values()
                maker = writers.get(call.inputs[0], call) if len(graph.nodes) == 1 else call
                yield maker.layer.layer_name, _loss(node.op, real)


def _loss(op: ops.Quantize, real: Array) -> float:
    """A range that ends at 0 or at 6 stands for a ReLU or ReLU6, so what it cuts off there is no loss."""
    restore, limits = ops.Dequantize(op.scale, op.zero).reference, np.iinfo(op.dtype)
    low, high = restore(np.array([limits.min, limits.max]))
    meant = real.clip(0 if low == 0 else -np.inf, high if np.isclose(high, _RELU6_LIMIT, 1e-3) else np.inf)
    return rms_error(restore(op.reference(real)), meant)
