"""Quantisation in the QDQ form. The compiler finds what it can compute in integers."""

from typing import Any, Literal

import numpy as np

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.formats.onnx.layers.base import Operator, along, onnx
from pvp.nn.formats.onnx.schema import pb
from pvp.nn.formats.onnx.tensors import computed_type
from pvp.nn.graph import Value
from pvp.nn.ops.base import require


def quantized(
    graph: Builder, x: Value, scale: Value, zero: Value | None, dtype: np.dtype[Any], axis: int = 1
) -> Value:
    """`dtype` holds where there is no zero point to show it."""
    dtype = dtype if zero is None else zero.dtype
    require(dtype.kind in "iu", f"{dtype} is not an integer type")
    if x.dtype == np.float32 and (step := _one_step(scale, zero, dtype)):
        return graph.apply(ops.Quantize(*step, dtype), x)
    steps = graph.elementwise("round", x / spread(scale, x, axis))
    shifted = steps if zero is None else steps + spread(zero, x, axis)
    return graph.clip(shifted, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def dequantized(graph: Builder, x: Value, scale: Value, zero: Value | None, axis: int = 1) -> Value:
    if step := _one_step(scale, zero, x.dtype):
        return graph.apply(ops.Dequantize(*step), x)
    steps = x.astype(np.float32)
    return (steps if zero is None else steps - spread(zero, x, axis)) * spread(scale, x, axis)


def spread(given: Value, x: Value, axis: int) -> Value:
    """A scale or zero point, shaped to broadcast over `x`. That of a batch of matrices already is."""
    if given.size == 1:
        return given.reshape(()).astype(np.float32)
    return (along(given, axis, x.ndim) if given.ndim == 1 else given).astype(np.float32)


def _one_step(scale: Value, zero: Value | None, dtype: np.dtype[Any]) -> tuple[float, int] | None:
    """The scale and zero point of bytes, if they are fixed and hold for the whole tensor."""
    given = [scale] if zero is None else [scale, zero]
    if dtype.itemsize != 1 or any(x.constant is None or x.size != 1 for x in given):
        return None
    return scale.numpy().item(), 0 if zero is None else zero.numpy().item()


class _Quantizing(Operator):
    refuses = "Blocked quantisation."
    is_quantized = True

    axis: int = 1
    block_size: Literal[0] = 0
    output_dtype: int = 0


@onnx("QuantizeLinear", "com.microsoft.QuantizeLinear")
class QuantizeLinear(_Quantizing):
    ignored = frozenset({"saturate", "precision"})

    def lower(self, graph: Builder, x: Value, scale: Value, zero: Value | None = None) -> Value:
        dtype = computed_type(self.output_dtype or pb.TensorProto.UINT8)
        return quantized(graph, x, scale, zero, dtype, self.axis)


@onnx("DequantizeLinear", "com.microsoft.DequantizeLinear")
class DequantizeLinear(_Quantizing):
    def lower(self, graph: Builder, x: Value, scale: Value, zero: Value | None = None) -> Value:
        return dequantized(graph, x, scale, zero, self.axis)


@onnx("DynamicQuantizeLinear")
class DynamicQuantizeLinear(Operator):
    is_quantized = True

    def lower(self, graph: Builder, x: Value) -> list[Value]:
        low, high = graph.minimum(x.min(), 0), graph.maximum(x.max(), 0)
        scale = graph.where(high > low, (high - low) / 255, 1)
        zero = graph.clip(graph.elementwise("round", -low / scale), 0, 255).astype(np.uint8)
        return [quantized(graph, x, scale, zero, zero.dtype), scale, zero]
