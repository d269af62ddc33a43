"""Layers that move elements without changing them."""

import math

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats import recipes
from pvp.nn.formats.caffe.layers.base import BlobShape
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Value
from pvp.nn.layer import Layer, layer
from pvp.nn.ops.base import checked_axis, require


@layer("Split", "Silence")
class Split(Layer):
    def lower(self, graph: Builder, x: Value, *silenced: Value) -> list[Value]:
        return [x] * self.output_count


@layer("Concat")
class Concat(Layer):
    axis: int = 1
    concat_dim: int | None = None

    def lower(self, graph: Builder, *inputs: Value) -> Value:
        return graph.concat(inputs, self.axis if self.concat_dim is None else self.concat_dim)


@layer("Slice")
class Slice(Layer):
    axis: int = 1
    slice_dim: int | None = None
    slice_point: tuple[int, ...] = ()

    def lower(self, graph: Builder, x: Value) -> list[Value]:
        axis = checked_axis(self.axis if self.slice_dim is None else self.slice_dim, x.ndim)
        size, parts = x.shape[axis], self.output_count
        if self.slice_point:
            check(len(self.slice_point) == parts - 1, f"{parts} tops need {parts - 1} slice_point")
            return recipes.cut(x, axis, self.slice_point)
        require(size % parts == 0, f"an axis of {size} does not split into {parts} equal parts")
        return recipes.cut(x, axis, range(size // parts, size, size // parts))


@layer("Flatten")
class Flatten(Layer):
    axis: int = 1
    end_axis: int = -1

    def lower(self, graph: Builder, x: Value) -> Value:
        start, stop = checked_axis(self.axis, x.ndim), checked_axis(self.end_axis, x.ndim) + 1
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


@layer("Reshape")
class Reshape(Layer):
    shape: BlobShape = BlobShape()
    axis: int = 0
    num_axes: int = -1

    def lower(self, graph: Builder, x: Value) -> Value:
        start = checked_axis(self.axis, x.ndim + 1)
        stop = x.ndim if self.num_axes == -1 else start + self.num_axes
        sizes = [size or x.shape[checked_axis(i, x.ndim)] for i, size in enumerate(self.shape.dim, start)]
        return x.reshape(*x.shape[:start], *sizes, *x.shape[stop:])


@layer("Permute")
class Permute(Layer):
    order: tuple[int, ...] = ()

    def lower(self, graph: Builder, x: Value) -> Value:
        return x.transpose(*self.order, *(axis for axis in range(x.ndim) if axis not in self.order))


@layer("Crop")
class Crop(Layer):
    axis: int = 2
    offset: tuple[NonNegativeInt, ...] = (0,)

    def lower(self, graph: Builder, x: Value, like: Value) -> Value:
        require(x.ndim == like.ndim, "both inputs must have as many axes")
        axis = checked_axis(self.axis, x.ndim)
        sizes = like.shape[axis:]
        check(len(self.offset) in (1, len(sizes)), f"give one offset, or {len(sizes)}")
        kept = (slice(start, start + size) for start, size in zip(self.offset * len(sizes), sizes))
        result = x[*[slice(None)] * axis, *kept]
        require(result.shape[axis:] == sizes, f"a crop at offset {list(self.offset)} leaves the input")
        return result


@layer("Tile")
class Tile(Layer):
    tiles: PositiveInt
    axis: int = 1

    def lower(self, graph: Builder, x: Value) -> Value:
        axis = checked_axis(self.axis, x.ndim)
        outer, inner = x.shape[:axis], x.shape[axis:]
        copies = graph.broadcast_to(x.reshape(*outer, 1, *inner), (*outer, self.tiles, *inner))
        return copies.reshape(*outer, self.tiles * inner[0], *inner[1:])


@layer("ShuffleChannel")
class ShuffleChannel(Layer):
    group: PositiveInt = 1

    def lower(self, graph: Builder, x: Value) -> Value:
        return recipes.shuffle_channels(x, checked_axis(1, x.ndim), self.group)


@layer("BatchReindex")
class BatchReindex(Layer):
    def lower(self, graph: Builder, x: Value, indices: Value) -> Value:
        return graph.take(x, indices.astype(np.int64), 0)
