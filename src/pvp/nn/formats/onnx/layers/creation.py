"""Operators that make a tensor out of attributes, sizes or a few numbers."""

import math
from typing import Any

import numpy as np

from pvp.nn.builder import Builder
from pvp.nn.formats.onnx.layers.base import ElementType, Operator, along, integers, number, onnx
from pvp.nn.graph import Value
from pvp.nn.ops.base import checked_axis, require


@onnx("Constant")
class Constant(Operator):
    value: Any = None
    value_float: float | None = None
    value_floats: list[float] | None = None
    value_int: int | None = None
    value_ints: list[int] | None = None

    def lower(self, graph: Builder) -> Value:
        if self.value_ints is not None:
            return graph.constant(self.value_ints, np.int64)
        given = [
            x for x in (self.value, self.value_float, self.value_floats, self.value_int) if x is not None
        ]
        require(len(given) == 1, "it must have one value")
        return graph.constant(given[0])


@onnx("ConstantOfShape")
class ConstantOfShape(Operator):
    value: Any = 0.0

    def lower(self, graph: Builder, shape: Value) -> Value:
        return graph.broadcast_to(graph.constant(self.value).reshape(()), integers(shape))


@onnx("Shape")
class ShapeOf(Operator):
    start: int = 0
    end: int | None = None

    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.constant(x.shape[self.start : self.end], np.int64)


@onnx("Size")
class Size(Operator):
    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.constant(x.size, np.int64)


@onnx("Range")
class Range(Operator):
    ignored = frozenset({"stash_type"})

    def lower(self, graph: Builder, start: Value, limit: Value, delta: Value) -> Value:
        span, step = number(limit) - number(start), number(delta)
        require(step != 0 and math.isfinite(span / step), f"steps of {step} never cover {span}")
        steps = graph.arange(max(math.ceil(span / step), 0))
        return steps.astype(start.dtype) * delta.reshape(()) + start.reshape(())


@onnx("EyeLike")
class EyeLike(Operator):
    dtype: ElementType = None
    k: int = 0

    def lower(self, graph: Builder, x: Value) -> Value:
        diagonal = graph.elementwise("equal", _diagonals(graph, x), self.k)
        return diagonal.astype(x.dtype if self.dtype is None else self.dtype)


@onnx("Trilu")
class Trilu(Operator):
    upper: bool = True

    def lower(self, graph: Builder, x: Value, k: Value | None = None) -> Value:
        diagonals, first = _diagonals(graph, x), number(k, 0)
        return graph.where(diagonals >= first if self.upper else diagonals <= first, x, 0)


def _diagonals(graph: Builder, x: Value) -> Value:
    """How far above the main diagonal each element of a matrix is."""
    require(x.ndim >= 2, "a matrix is needed")
    return graph.arange(x.shape[-1]) - graph.arange(x.shape[-2])[:, None]


@onnx("OneHot")
class OneHot(Operator):
    axis: int = -1

    def lower(self, graph: Builder, indices: Value, depth: Value, values: Value) -> Value:
        count, axis = int(number(depth)), checked_axis(self.axis, indices.ndim + 1)
        hot = indices.astype(np.int64).reshape(*indices.shape[:axis], 1, *indices.shape[axis:])
        positions = along(graph.arange(count), axis, hot.ndim)
        marked = graph.elementwise("equal", graph.where(hot < 0, hot + count, hot), positions)
        return graph.where(marked, values[1], values[0])
