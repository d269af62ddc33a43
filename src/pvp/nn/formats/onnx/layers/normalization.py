"""Normalisations, said as reductions and arithmetic."""

from collections.abc import Sequence
from typing import Literal

from pydantic import PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats.onnx.layers.base import Operator, onnx
from pvp.nn.formats.onnx.layers.reductions import norm
from pvp.nn.formats.recipes import local_response
from pvp.nn.graph import Value
from pvp.nn.ops.base import checked_axis, require


class _Standardizing(Operator):
    ignored = frozenset({"stash_type"})  # Sums are in float32 or better, whatever it says.

    epsilon: float = 1e-5

    def inverse_deviation(self, graph: Builder, x: Value, axes: Sequence[int]) -> Value:
        return 1 / graph.sqrt((x * x).mean(axes, keepdims=True) + self.epsilon)

    def standardized(self, graph: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
        """The result, the mean, and the inverse of the standard deviation."""
        mean = x.mean(axes, keepdims=True)
        centered = x - mean
        inverse = self.inverse_deviation(graph, centered, axes)
        return centered * inverse, mean, inverse


@onnx("BatchNormalization")
class BatchNormalization(Operator):
    refuses = "Training mode."
    ignored = frozenset({"momentum", "is_test", "spatial"})  # The statistics' shape tells the last.

    epsilon: float = 1e-5
    training_mode: Literal[0] = 0

    def lower(
        self, graph: Builder, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
    ) -> Value:
        factor = scale / graph.sqrt(variance + self.epsilon).astype(scale.dtype)
        shift = bias - mean.astype(scale.dtype) * factor
        if factor.ndim == 1:
            factor, shift = graph.per_channel(x, factor), graph.per_channel(x, shift)
        return x * factor + shift


@onnx("InstanceNormalization")
class InstanceNormalization(_Standardizing):
    def lower(self, graph: Builder, x: Value, scale: Value, bias: Value) -> Value:
        result = self.standardized(graph, x, range(2, x.ndim))[0]
        return result * graph.per_channel(x, scale) + graph.per_channel(x, bias)


@onnx("GroupNormalization")
class GroupNormalization(_Standardizing):
    num_groups: PositiveInt

    def lower(self, graph: Builder, x: Value, scale: Value, bias: Value) -> Value:
        require(x.ndim >= 2, "the input must have channels")
        groups = x.reshape(x.shape[0], self.num_groups, x.shape[1] // self.num_groups, *x.shape[2:])
        result = self.standardized(graph, groups, range(2, groups.ndim))[0]
        if scale.size == x.shape[1]:  # Before opset 21, there is one for each group.
            result = result.reshape(x.shape)
        return (result * graph.per_channel(result, scale) + graph.per_channel(result, bias)).reshape(x.shape)


@onnx("LayerNormalization")
class LayerNormalization(_Standardizing):
    axis: int = -1

    def lower(self, graph: Builder, x: Value, scale: Value, bias: Value | None = None) -> list[Value]:
        result, *statistics = self.standardized(graph, x, range(checked_axis(self.axis, x.ndim), x.ndim))
        return [result * scale if bias is None else result * scale + bias, *statistics]


@onnx("RMSNormalization")
class RMSNormalization(_Standardizing):
    axis: int = -1

    def lower(self, graph: Builder, x: Value, scale: Value) -> Value:
        return x * self.inverse_deviation(graph, x, range(checked_axis(self.axis, x.ndim), x.ndim)) * scale


@onnx("MeanVarianceNormalization")
class MeanVarianceNormalization(Operator):
    axes: tuple[int, ...] = (0, 2, 3)
    epsilon: float = 1e-9

    def lower(self, graph: Builder, x: Value) -> Value:
        centered = x - x.mean(self.axes, keepdims=True)
        return centered / (graph.sqrt((centered * centered).mean(self.axes, keepdims=True)) + self.epsilon)


@onnx("LpNormalization")
class LpNormalization(Operator):
    axis: int = -1
    p: Literal[1, 2] = 2

    def lower(self, graph: Builder, x: Value) -> Value:
        length = norm(graph, x, [self.axis], self.p)
        return x / graph.where(length > 0, length, 1)


@onnx("LRN")
class LRN(Operator):
    size: PositiveInt
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    def lower(self, graph: Builder, x: Value) -> Value:
        # An even window reaches further up than down, which is the recipe's mirror image.
        channels = slice(None, None, 1 if self.size % 2 else -1)
        planes = x if x.ndim == 4 else x.reshape(*x.shape[:2], 1, -1)
        settings = self.size, self.alpha, self.beta, self.bias
        result = local_response(graph, planes[:, channels], *settings, across_channels=True)
        return result[:, channels].reshape(x.shape)
