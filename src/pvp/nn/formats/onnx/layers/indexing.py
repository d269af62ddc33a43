"""Operators that pick or place elements by the contents of another tensor."""

import math
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.formats.onnx.layers.base import Operator, along, number, onnx
from pvp.nn.graph import Value
from pvp.nn.ops import Array
from pvp.nn.ops.base import checked_axis
from pvp.nn.ops.indexing import Combining


@onnx("Gather")
class Gather(Operator):
    axis: int = 0

    def lower(self, graph: Builder, x: Value, indices: Value) -> Value:
        return graph.take(x, indices, self.axis)


@onnx("GatherElements")
class GatherElements(Operator):
    axis: int = 0

    def lower(self, graph: Builder, x: Value, indices: Value) -> Value:
        return graph.apply(ops.TakeAlong(checked_axis(self.axis, x.ndim)), x, indices)


@onnx("GatherND")
class GatherND(Operator):
    batch_dims: NonNegativeInt = 0

    def lower(self, graph: Builder, x: Value, indices: Value) -> Value:
        return graph.apply(ops.TakeAt(self.batch_dims), x, indices)


@onnx("ScatterElements", "Scatter")
class ScatterElements(Operator):
    refuses = "The reduction `mean`."

    axis: int = 0
    reduction: Combining = "none"

    def lower(self, graph: Builder, x: Value, indices: Value, updates: Value) -> Value:
        scatter = ops.ScatterAlong(checked_axis(self.axis, x.ndim), self.reduction)
        return graph.apply(scatter, x, indices, updates)


@onnx("ScatterND")
class ScatterND(Operator):
    refuses = ScatterElements.refuses

    reduction: Combining = "none"

    def lower(self, graph: Builder, x: Value, indices: Value, updates: Value) -> Value:
        return graph.apply(ops.ScatterAt(self.reduction), x, indices, updates)


@onnx("NonZero")
class NonZero(Operator):
    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.apply(ops.NonZero(), x)


@onnx("Compress")
class Compress(Operator):
    axis: int | None = None

    def lower(self, graph: Builder, x: Value, condition: Value) -> Value:
        kept = np.flatnonzero(condition.numpy())
        return graph.take(x.reshape(x.size), kept, 0) if self.axis is None else graph.take(x, kept, self.axis)


@onnx("Unique")
class Unique(Operator):
    axis: int | None = None
    sorted: bool = True

    def lower(self, graph: Builder, x: Value) -> list[Array]:
        values, firsts, inverse, counts = np.unique(x.numpy(), True, True, True, self.axis)
        order = np.arange(len(firsts)) if self.sorted else np.argsort(firsts)
        return [
            values.take(order, self.axis),
            firsts[order],
            np.argsort(order)[inverse.ravel()],
            counts[order],
        ]


@onnx("ReverseSequence")
class ReverseSequence(Operator):
    batch_axis: Literal[0, 1] = 1
    time_axis: Literal[0, 1] = 0

    def lower(self, graph: Builder, x: Value, lengths: Value) -> Value:
        ends = along(lengths, self.batch_axis, x.ndim)
        times = along(graph.arange(x.shape[self.time_axis]), self.time_axis, x.ndim)
        sources = graph.broadcast_to(graph.where(times < ends, ends - 1 - times, times), x.shape)
        return graph.apply(ops.TakeAlong(self.time_axis), x, sources)


@onnx("TopK")
class TopK(Operator):
    ignored = frozenset({"sorted"})  # Results are always sorted, which either setting allows.

    axis: int = -1
    k: int = 0
    largest: bool = True

    def lower(self, graph: Builder, x: Value, k: Value | None = None) -> tuple[Value, ...]:
        return graph.apply_many(ops.TopK(number(k, self.k), checked_axis(self.axis, x.ndim), self.largest), x)


@onnx("NonMaxSuppression")
class NonMaxSuppression(Operator):
    center_point_box: bool = False

    def lower(
        self,
        graph: Builder,
        boxes: Value,
        scores: Value,
        limit: Value | None = None,
        overlap: Value | None = None,
        threshold: Value | None = None,
    ) -> Value:
        settings = number(limit, 0), number(overlap, 0.0), number(threshold, -math.inf)
        return graph.apply(ops.NonMaxSuppression(*settings, self.center_point_box), boxes, scores)
