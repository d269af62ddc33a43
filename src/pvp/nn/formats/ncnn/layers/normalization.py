"""Layers that scale and shift, by channel or by statistics."""

from typing import Annotated, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats import recipes
from pvp.nn.formats.ncnn.layers.base import UNSET, Weighted, batched, batched_axis, ncnn_layer
from pvp.nn.formats.ncnn.weights import WeightFile
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Operand, Value
from pvp.nn.layer import Id, Layer
from pvp.nn.ops import Array


def _scaled(graph: Builder, x: Value, scale: Operand | None = None, shift: Operand | None = None) -> Value:
    if scale is not None:
        x = x * graph.per_channel(x, scale)
    return x if shift is None else x + graph.per_channel(x, shift)


@ncnn_layer("BatchNorm")
class BatchNorm(Layer):
    channels: PositiveInt
    eps: float = 0.0

    def read_weights(self, file: WeightFile) -> list[Array]:
        return [file.raw(self.channels) for _ in range(4)]

    def init(self, weights: list[Array]) -> None:
        gamma, mean, variance, beta = weights
        deviation = np.sqrt(variance + self.eps)
        self.scale = gamma / np.where(deviation == 0, 1e-4, deviation)
        self.shift = beta - mean * self.scale

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return _scaled(graph, x, self.scale, self.shift)


@ncnn_layer("Scale")
class Scale(Weighted):
    size: int
    bias_term: bool = False

    def read_weights(self, file: WeightFile) -> list[Array]:
        return [] if self.size == UNSET else [file.raw(self.size) for _ in range(1 + self.bias_term)]

    @batched
    def lower(self, graph: Builder, x: Value, scale: Value | None = None) -> Value:
        check((scale is None) == bool(self.weights), "it takes a second input exactly when its size is -233")
        return _scaled(graph, x, *self.weights) if scale is None else _scaled(graph, x, scale)


@ncnn_layer("Bias")
class Bias(Weighted):
    size: PositiveInt

    def read_weights(self, file: WeightFile) -> list[Array]:
        return [file.raw(self.size)]

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return _scaled(graph, x, shift=self.weights[0])


class Standardizing(Weighted):
    size: NonNegativeInt = 0
    eps: float = 0.001
    affine: bool = True

    def read_weights(self, file: WeightFile) -> list[Array]:
        return [file.raw(self.size) for _ in range(2 * self.affine)]


@ncnn_layer("InstanceNorm")
class InstanceNorm(Standardizing):
    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return _scaled(graph, recipes.standardized(graph, x, range(2, x.ndim), self.eps), *self.weights)


@ncnn_layer("LayerNorm")
class LayerNorm(Standardizing):
    def lower(self, graph: Builder, x: Value) -> Value:
        size = x.shape[-1] if x.ndim < 3 else self.size or x[0].size
        rows = recipes.standardized(graph, x.reshape(-1, size), [1], self.eps)
        return (rows * self.weights[0] + self.weights[1] if self.affine else rows).reshape(x.shape)


@ncnn_layer("LRN")
class LRN(Layer):
    within_channel: bool = False
    local_size: PositiveInt = 5
    alpha: float = 1.0
    beta: float = 0.75
    bias: float = 1.0

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        check(self.local_size % 2 or self.within_channel, "its size must be odd")
        return recipes.local_response(
            graph,
            x,
            self.local_size,
            self.alpha,
            self.beta,
            self.bias,
            across_channels=not self.within_channel,
        )


@ncnn_layer("Normalize")
class Normalize(Weighted):
    across_spatial: bool = False
    channel_shared: bool = False
    eps: float = 1e-4
    scale_count: PositiveInt
    across_channel: bool = True
    eps_mode: Annotated[Literal[0, 1, 2], Id(9)] = 0

    def read_weights(self, file: WeightFile) -> list[Array]:
        return [file.raw(self.scale_count)]

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        axes = [1] * self.across_channel + [*range(2, x.ndim)] * self.across_spatial
        if not axes:
            return x
        energy = (x * x).sum(axes, keepdims=True)
        if self.eps_mode == 1:
            norm = graph.maximum(graph.sqrt(energy), self.eps)
        else:
            norm = graph.sqrt(graph.maximum(energy, self.eps) if self.eps_mode else energy + self.eps)
        return _scaled(graph, x * (1 / norm), self.weights[0][: 1 if self.channel_shared else None])


@ncnn_layer("Softmax")
class Softmax(Layer):
    axis: int = 0
    axis_is_fixed: bool = False

    def init(self, weights: list[Array]) -> None:
        check(
            self.axis_is_fixed or not self.axis, "an old converter wrote its axis wrongly: convert it again"
        )

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.softmax(x, batched_axis(self.axis, x))
