"""Quantisation in the QDQ form. The compiler finds what it can compute in integers."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.formats.onnx.layers.base import Operator, along, onnx
from pvp.nn.formats.onnx.schema import pb
from pvp.nn.formats.onnx.tensors import computed_type
from pvp.nn.graph import Value
from pvp.nn.ops.base import require


class _Quantizing(Operator):
    refuses = "Blocked quantisation."

    axis: int = 1
    block_size: Literal[0] = 0
    output_dtype: int = 0

    def spread(self, vector: Value, x: Value) -> Value:
        shaped = vector.reshape(()) if vector.size == 1 else along(vector, self.axis, x.ndim)
        return shaped.astype(np.float32)


def _one_step(scale: Value, zero: Value | None, dtype: np.dtype[Any]) -> tuple[float, int] | None:
    """The scale and zero point of bytes, if they are fixed and hold for the whole tensor."""
    given = [scale] if zero is None else [scale, zero]
    if dtype.itemsize != 1 or any(x.constant is None or x.size != 1 for x in given):
        return None
    return scale.numpy().item(), 0 if zero is None else zero.numpy().item()


@onnx("QuantizeLinear")
class QuantizeLinear(_Quantizing):
    ignored = frozenset({"saturate", "precision"})

    def lower(self, graph: Builder, x: Value, scale: Value, zero: Value | None = None) -> Value:
        dtype = computed_type(self.output_dtype or pb.TensorProto.UINT8) if zero is None else zero.dtype
        require(dtype.kind in "iu", f"{dtype} is not an integer type")
        if x.dtype == np.float32 and (step := _one_step(scale, zero, dtype)):
            return graph.apply(ops.Quantize(*step, dtype), x)
        steps = graph.elementwise("round", x / self.spread(scale, x))
        shifted = steps if zero is None else steps + self.spread(zero, x)
        return graph.clip(shifted, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@onnx("DequantizeLinear")
class DequantizeLinear(_Quantizing):
    def lower(self, graph: Builder, x: Value, scale: Value, zero: Value | None = None) -> Value:
        if step := _one_step(scale, zero, x.dtype):
            return graph.apply(ops.Dequantize(*step), x)
        steps = x.astype(np.float32)
        return (steps if zero is None else steps - self.spread(zero, x)) * self.spread(scale, x)
