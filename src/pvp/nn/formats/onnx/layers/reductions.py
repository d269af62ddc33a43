"""Operators that combine elements along axes."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic import PositiveInt

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.formats.onnx.layers.base import Operator, along, integers, number, onnx
from pvp.nn.graph import Value
from pvp.nn.ops.base import checked_axis

_REDUCTIONS: dict[str, Callable[[Builder, Value, list[int]], Value]] = {
    "ReduceSum": lambda graph, x, axes: x.sum(axes, keepdims=True),
    "ReduceMean": lambda graph, x, axes: graph.reduce("mean", x, axes, keepdims=True),
    "ReduceMax": lambda graph, x, axes: x.max(axes, keepdims=True),
    "ReduceMin": lambda graph, x, axes: x.min(axes, keepdims=True),
    "ReduceProd": lambda graph, x, axes: graph.reduce("prod", x, axes, keepdims=True),
    "ReduceSumSquare": lambda graph, x, axes: (x * x).sum(axes, keepdims=True),
    "ReduceL1": lambda graph, x, axes: norm(graph, x, axes, 1),
    "ReduceL2": lambda graph, x, axes: norm(graph, x, axes, 2),
    "ReduceLogSum": lambda graph, x, axes: graph.log(x.sum(axes, keepdims=True)),
    "ReduceLogSumExp": lambda graph, x, axes: _log_sum_exp(graph, x, axes),
}


def norm(graph: Builder, x: Value, axes: Sequence[int], p: int) -> Value:
    if p == 1:
        return abs(x).sum(axes, keepdims=True)
    if p == 2:
        return graph.sqrt((x * x).sum(axes, keepdims=True))
    return (abs(x) ** p).sum(axes, keepdims=True) ** (1 / p)


def _log_sum_exp(graph: Builder, x: Value, axes: list[int]) -> Value:
    largest = x.max(axes, keepdims=True)
    shift = graph.where(abs(largest) < np.inf, largest, 0)
    return graph.log(graph.exp(x - shift).sum(axes, keepdims=True)) + shift


def _without(reduced: Value, axes: Sequence[int]) -> Value:
    return reduced.reshape([size for axis, size in enumerate(reduced.shape) if axis not in axes])


@onnx(*_REDUCTIONS)
class Reduce(Operator):
    axes: list[int] | None = None
    keepdims: bool = True
    noop_with_empty_axes: bool = False

    def lower(self, graph: Builder, x: Value, axes: Value | None = None) -> Value:
        listed = [checked_axis(axis, x.ndim) for axis in integers(axes, self.axes)]
        reduced = listed if listed or self.noop_with_empty_axes else list(range(x.ndim))
        result = _REDUCTIONS[self.layer_type](graph, x, reduced).astype(x.dtype)
        return result if self.keepdims else _without(result, reduced)


@onnx("GlobalAveragePool", "GlobalMaxPool")
class GlobalPool(Operator):
    def lower(self, graph: Builder, x: Value) -> Value:
        reduction = x.max if self.layer_type == "GlobalMaxPool" else x.mean
        return reduction(range(2, x.ndim), keepdims=True)


@onnx("GlobalLpPool")
class GlobalLpPool(Operator):
    p: PositiveInt = 2

    def lower(self, graph: Builder, x: Value) -> Value:
        return norm(graph, x, range(2, x.ndim), self.p)


@onnx("ArgMax", "ArgMin")
class ArgMax(Operator):
    axis: int = 0
    keepdims: bool = True
    select_last_index: bool = False

    def lower(self, graph: Builder, x: Value) -> Value:
        axis = checked_axis(self.axis, x.ndim)
        if self.select_last_index:
            result = x.shape[axis] - 1 - self._first(graph, _flipped(x, axis), axis)
        else:
            result = self._first(graph, x, axis)
        return result if self.keepdims else _without(result, [axis])

    def _first(self, graph: Builder, x: Value, axis: int) -> Value:
        largest, count = self.layer_type == "ArgMax", x.shape[axis]
        if axis == x.ndim - 1 or x.dtype != np.float32 or not 0 < count < 2**24:
            return graph.apply(ops.ArgMax(axis, largest), x)
        # NumPy is slow across planes, as in a segmenter's last layer. Two reductions are generated code.
        beaten = x < x.max(axis, keepdims=True) if largest else x > x.min(axis, keepdims=True)
        positions = along(graph.arange(count).astype(x.dtype), axis, x.ndim)
        return graph.where(beaten, count, positions).min(axis, keepdims=True).astype(np.int64)


@onnx("CumSum")
class CumSum(Operator):
    exclusive: bool = False
    reverse: bool = False

    def lower(self, graph: Builder, x: Value, axis: Value) -> Value:
        summed = checked_axis(number(axis), x.ndim)
        terms = _flipped(x, summed) if self.reverse else x
        if self.exclusive:
            terms = graph.pad(terms, [(1, -1) if i == summed else (0, 0) for i in range(x.ndim)])
        sums = graph.apply(ops.CumSum(summed), terms)
        return _flipped(sums, summed) if self.reverse else sums


def _flipped(x: Value, axis: int) -> Value:
    return x[*[slice(None)] * axis, ::-1]
