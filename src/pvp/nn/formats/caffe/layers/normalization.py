"""Layers that rescale a blob by statistics."""

from typing import Annotated, Literal

import numpy as np
from pydantic import PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats import recipes
from pvp.nn.formats.caffe.layers.base import Weighted, numbered
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Value
from pvp.nn.layer import Layer, layer
from pvp.nn.ops import Array, Shape


@layer("BatchNorm")
class BatchNorm(Weighted):
    ignored = frozenset({"moving_average_fraction"})

    use_global_stats: bool = True
    eps: float = 1e-5
    scale_bias: bool = False

    def needs_blobs(self, input_count: int) -> bool:
        return self.use_global_stats or self.scale_bias

    def weight_shapes(self, *shapes: Shape) -> list[Shape]:
        vector = shapes[0][1:2]
        return [vector, vector, (1,), *[vector, vector] * self.scale_bias]

    def init(self, weights: list[Array]) -> None:
        self.weights = weights
        if self.use_global_stats:
            check(
                len(weights) >= 3 and weights[2].size == 1, "its blobs must be a mean, a variance and a count"
            )
            mean, variance, count, *learned = (blob.ravel().astype(np.float64) for blob in weights)
            gamma, beta = learned or (1.0, 0.0)
            factor = 1 / count[0] if count[0] else 0.0  # The blobs are sums, over `count` batches.
            scale = gamma / np.sqrt(variance * factor + self.eps)
            self.scale, self.shift = (
                scale.astype(np.float32),
                (beta - mean * factor * scale).astype(np.float32),
            )

    def lower(self, graph: Builder, x: Value) -> Value:
        learned = self.fitted(x)[3:] if self.weights else []
        if self.use_global_stats:
            learned = [self.scale, self.shift]
        else:
            x = recipes.standardized(graph, x, [0, *range(2, x.ndim)], self.eps)
        return x * graph.per_channel(x, learned[0]) + graph.per_channel(x, learned[1]) if learned else x


@layer("LRN")
class LRN(Layer):
    local_size: PositiveInt = 5
    alpha: float = 1.0
    beta: float = 0.75
    k: float = 1.0
    norm_region: Annotated[
        Literal["ACROSS_CHANNELS", "WITHIN_CHANNEL"], numbered("ACROSS_CHANNELS", "WITHIN_CHANNEL")
    ] = "ACROSS_CHANNELS"

    def lower(self, graph: Builder, x: Value) -> Value:
        check(self.local_size % 2, "local_size must be odd")
        across = self.norm_region == "ACROSS_CHANNELS"
        bias = self.k if across else 1.0
        return recipes.local_response(
            graph, x, self.local_size, self.alpha, self.beta, bias, across_channels=across
        )


@layer("MVN")
class MVN(Layer):
    normalize_variance: bool = True
    across_channels: bool = False
    eps: float = 1e-9

    def lower(self, graph: Builder, x: Value) -> Value:
        axes = range(1 if self.across_channels else 2, x.ndim)
        centred = x - x.mean(axes, keepdims=True)
        if not self.normalize_variance:
            return centred
        return centred / (graph.sqrt((centred * centred).mean(axes, keepdims=True)) + self.eps)


@layer("Normalize", "NormalizeBBox")
class Normalize(Weighted):
    blocks = ("norm_param", "normalize_param", "normalize_bbox_param")

    across_spatial: bool = True
    channel_shared: bool = True
    eps: float = 1e-10

    def weight_shapes(self, *shapes: Shape) -> list[Shape]:
        return [(1,) if self.channel_shared else shapes[0][1:2]]

    def lower(self, graph: Builder, x: Value) -> Value:
        energy = (x * x).sum(range(1, x.ndim) if self.across_spatial else 1, keepdims=True)
        return x * (1 / graph.sqrt(energy + self.eps)) * graph.per_channel(x, *self.fitted(x))


@layer("Softmax")
class Softmax(Layer):
    axis: int = 1

    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.softmax(x, self.axis)
