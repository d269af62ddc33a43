"""Rules that keep a quantised model in bytes: its products in integers, and the rest in fused formulas.

Tensors of steps are unsigned from here on, since that is what x86 multiplies. A layer that no rule takes
runs in float32 on the dequantised values, which gives the same results.
"""

from dataclasses import dataclass, replace

import numpy as np

from pvp.nn import ops
from pvp.nn.graph import Value
from pvp.nn.kernels.elements import BYTE, byte_offset, integer_products
from pvp.nn.ops import Array, Op, TensorType
from pvp.nn.passes.rewriter import Rewriter, rule
from pvp.nn.weights import WeightStore

# Products in one sum, beyond which 32 bits could overflow.
_MAX_DEPTH = 2**31 // (255 * 128)


@dataclass(frozen=True)
class ToByte(Op):
    """Rounds to the nearest, ties to even, and saturates."""

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].shape, BYTE.dtype)

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(np.clip(np.rint(inputs[0]), 0, 255), np.uint8)


@dataclass(frozen=True)
class ByteConv(ops.Conv):
    """Σ (x - offset) · weight as float32, for whole-numbered weights. Padding holds `fill`."""

    fill: int = 0
    offset: int = 0

    def infer(self, *inputs: TensorType) -> TensorType:
        return super().infer(*(TensorType(x.shape) for x in inputs))

    def reference(self, *inputs: Array) -> Array:
        x, weight = (array.astype(np.float64) for array in inputs)
        excess = (self.fill - self.offset) * weight.sum((1, 2, 3))[:, None, None]
        return np.asarray(super().reference(x - self.fill, weight) + excess, np.float32)


def _steps_of(graph: Rewriter, x: Value) -> tuple[Value, ops.Dequantize] | None:
    """The unsigned bytes that `x` was dequantised from."""
    op, inputs = graph.origin.get(x, (None, ()))
    return (inputs[0], op) if isinstance(op, ops.Dequantize) and inputs[0].dtype == np.uint8 else None


@rule(ops.Quantize)
def quantize_as_unsigned(graph: Rewriter, op: ops.Quantize, x: Value) -> Value:
    if op.dtype == np.int8:
        unsigned = graph.apply(ops.Quantize(op.scale, op.zero + 128, BYTE.dtype), x)
        graph.unsigned[signed := (unsigned.astype(np.float32) - 128).astype(np.int8)] = unsigned
        return signed
    if (steps := _steps_of(graph, x)) and (steps[1].scale, steps[1].zero) == (op.scale, op.zero):
        return steps[0]
    source, parts = graph.origin.get(x, (None, ()))
    if isinstance(source, ops.Concat):  # Then each part's producer writes its bytes in place.
        return graph.apply(source, *(graph.apply(op, part) for part in parts))
    scaled = x * (1 / np.float32(op.scale))
    # Adding the zero point before rounding would move ties, and what is nearly one.
    return graph.apply(ToByte(), (graph.elementwise("round", scaled) if op.zero else scaled) + op.zero)


@rule(ops.Dequantize)
def dequantize_from_unsigned(graph: Rewriter, op: ops.Dequantize, steps: Value) -> Value:
    if steps in graph.unsigned:
        return graph.apply(replace(op, zero=op.zero + 128), graph.unsigned[steps])
    return (steps.astype(np.float32) - op.zero) * op.scale


@rule(ops.Pool, ops.Reshape, ops.Transpose)
def dequantize_last(graph: Rewriter, op: Op, x: Value) -> Value | None:
    """What only picks or moves elements can do so while they are bytes."""
    steps = _steps_of(graph, x)
    if not steps or steps[1].scale <= 0 or (isinstance(op, ops.Pool) and op.kind != "max"):
        return None
    return graph.apply(steps[1], graph.apply(op, steps[0]))


@rule(ops.MatMul)
def quantized_product_as_conv(graph: Rewriter, op: ops.MatMul, x: Value, weight: Value) -> Value | None:
    if weight.constant is None or weight.ndim != 2 or not _steps_of(graph, x):
        return None
    pixels = x.reshape(x.shape[0], -1, 1, x.shape[-1]).transpose(0, 3, 1, 2)
    product = graph.conv(pixels, weight.constant.T[:, :, None, None])
    return product.transpose(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


@rule(ops.Conv)
def convolve_bytes(graph: Rewriter, op: ops.Conv, x: Value, weight: Value) -> Value | None:
    """Σ s(q - z) · t·k  ==  s·t (Σ q·k - z Σ k)"""
    depthwise = 1 < op.groups == x.shape[1] == weight.shape[0]
    if weight.constant is None or x.ndim != 4 or not (steps := _steps_of(graph, x)):
        return None
    if weight.constant[0].size > _MAX_DEPTH:
        return None
    scales, sums = graph.store.derive(_weight_scales, weight.constant)
    if np.isnan(scales).any():
        return None
    whole = graph.store.derive(_whole_weights, weight.constant, scales.tobytes())
    (source, given), offset = steps, 0 if depthwise else byte_offset(graph.target)
    if depthwise or integer_products(graph.target):
        totals = graph.apply(ByteConv(op.window, op.groups, given.zero, offset), source, whole)
        centred = totals - graph.per_channel(totals, (given.zero - offset) * sums)
    else:  # Whole numbers multiply exactly in float32 too.
        centred = graph.apply(ByteConv(op.window, op.groups), source.astype(np.float32) - given.zero, whole)
    return centred * graph.per_channel(centred, given.scale * scales)


def _weight_scales(_: WeightStore, weight: Array) -> Array:
    """For each output channel, the largest step that makes its weights signed bytes, or NaN; and their sum.

    Finding the steps from the values means that they survive whatever rearranged the weights.
    """
    found = np.full((2, len(weight)), np.nan)
    for channel, values in enumerate(weight):
        row = values.ravel()
        largest = np.abs(row).max() or 1.0
        guesses = row[:64] / largest * _LARGEST_STEPS[:, None]
        for count in _LARGEST_STEPS[np.abs(guesses - np.rint(guesses)).max(1) < 1e-3]:
            whole = np.rint(steps := row * (count / largest))
            if np.abs(steps - whole).max() < 5e-7 * count and whole.max() < 128:
                found[:, channel] = largest / count, whole.sum(dtype=np.float64)
                break
        else:
            break
    return found


_LARGEST_STEPS = np.arange(1, 129, dtype=np.float32)


def _whole_weights(_: WeightStore, weight: Array, scales: bytes) -> Array:
    whole = np.empty(weight.shape, np.int8)
    for channel, scale in enumerate(np.frombuffer(scales).astype(np.float32)):
        whole[channel] = np.rint(weight[channel] / scale)
    return whole
