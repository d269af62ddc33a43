"""Layers that move elements without changing them."""

from itertools import permutations
from typing import Annotated, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats import recipes
from pvp.nn.formats.ncnn.layers.base import UNSET, Weighted, batched, batched_axis, ncnn_layer
from pvp.nn.formats.ncnn.weights import WeightFile
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Value
from pvp.nn.layer import Id, Layer
from pvp.nn.ops import Array
from pvp.nn.ops.base import checked_axis, require


def _axis_names(rank: int) -> str:
    require(1 <= rank <= 4, "a blob has 1 to 4 axes")
    return ("w", "hw", "chw", "cdhw")[rank - 1]


@ncnn_layer("Split")
class Split(Layer):
    def lower(self, graph: Builder, x: Value) -> list[Value]:
        return [x] * self.output_count


@ncnn_layer("Noop")
class Noop(Layer):
    def lower(self, graph: Builder, *inputs: Value) -> tuple[Value, ...]:
        return inputs


@ncnn_layer("MemoryData")
class MemoryData(Weighted):
    w: NonNegativeInt = 0
    h: NonNegativeInt = 0
    c: NonNegativeInt = 0
    d: Annotated[NonNegativeInt, Id(11)] = 0
    raw: Annotated[bool, Id(21)] = True

    def read_weights(self, file: WeightFile) -> list[Array]:
        shape = [size for size in (self.c, self.d, self.h, self.w) if size]
        return [(file.raw if self.raw else file.tagged)(*shape) if shape else np.zeros(1, np.float32)]

    def lower(self, graph: Builder) -> Array:
        return self.weights[0]


@ncnn_layer("Concat")
class Concat(Layer):
    axis: int = 0

    @batched
    def lower(self, graph: Builder, first: Value, *rest: Value) -> Value:
        return graph.concat([first, *rest], batched_axis(self.axis, first))


@ncnn_layer("Slice")
class Slice(Layer):
    sizes: tuple[int, ...] = ()
    axis: int = 0
    indices: tuple[int, ...] = ()

    @batched
    def lower(self, graph: Builder, x: Value) -> list[Value]:
        axis = batched_axis(self.axis, x)
        total = x.shape[axis]
        if self.indices:
            return recipes.cut(x, axis, [index + total * (index < 0) for index in self.indices])
        check(len(self.sizes) >= self.output_count, f"its {self.output_count} outputs need as many sizes")
        ends = [0]
        for i, size in enumerate(self.sizes[: self.output_count]):
            ends.append(ends[-1] + ((total - ends[-1]) // (self.output_count - i) if size == UNSET else size))
        require(ends[-1] == total, f"sizes {list(self.sizes)} do not make up an axis of {total}")
        return recipes.cut(x, axis, ends[1:-1])


@ncnn_layer("Flatten")
class Flatten(Layer):
    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return x.reshape(1, -1)


@ncnn_layer("Reshape")
class Reshape(Layer):
    refuses = "A shape expression."

    w: int = UNSET
    h: int = UNSET
    c: int = UNSET
    permute: Literal[0] = 0
    d: Annotated[int, Id(11)] = UNSET

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        old = dict(zip(_axis_names(x.ndim - 1), x.shape[1:]))
        rank = next((i for i, size in enumerate([self.w, self.h, self.c, self.d]) if size == UNSET), 4)
        return x.reshape(1, *(getattr(self, name) or old.get(name, 1) for name in _axis_names(rank)))


@ncnn_layer("Squeeze")
class Squeeze(Layer):
    w: bool = False
    h: bool = False
    c: bool = False
    axes: tuple[int, ...] = ()
    d: Annotated[bool, Id(11)] = False

    def lower(self, graph: Builder, x: Value) -> Value:
        listed = {checked_axis(axis, x.ndim) for axis in self.axes}
        chosen = listed or {i for i, name in enumerate(_axis_names(x.ndim)) if getattr(self, name)}
        return x.reshape([size for i, size in enumerate(x.shape) if size != 1 or i not in chosen] or [1])


@ncnn_layer("ExpandDims")
class ExpandDims(Layer):
    axes: Annotated[tuple[int, ...], Id(3)]

    def lower(self, graph: Builder, x: Value) -> Value:
        rank = x.ndim + len(self.axes)
        new = {checked_axis(axis, rank) for axis in self.axes}
        return x[tuple(None if axis in new else slice(None) for axis in range(rank))]


@ncnn_layer("Permute")
class Permute(Layer):
    order_type: NonNegativeInt = 0

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        require(x.ndim <= 5, "a blob has 1 to 4 axes")
        orders = list(permutations(range(1, x.ndim)))
        require(self.order_type < len(orders), f"{x.ndim - 1} axes have no order {self.order_type}")
        return x.transpose(0, *orders[self.order_type])


@ncnn_layer("ShuffleChannel")
class ShuffleChannel(Layer):
    group: PositiveInt = 1
    reverse: bool = False

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        require(x.shape[1] % self.group == 0, f"{x.shape[1]} channels do not split into {self.group} groups")
        return recipes.shuffle_channels(x, 1, x.shape[1] // self.group if self.reverse else self.group)


@ncnn_layer("PixelShuffle")
class PixelShuffle(Layer):
    factor: PositiveInt = 1
    channels_last: bool = False

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        (_, _, height, width), n = x.shape, self.factor
        if self.channels_last:
            blocks = x.reshape(1, n, n, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
        else:
            blocks = x.reshape(1, -1, n, n, height, width).transpose(0, 1, 4, 2, 5, 3)
        return blocks.reshape(1, -1, height * n, width * n)


@ncnn_layer("Reorg")
class Reorg(Layer):
    stride: PositiveInt = 1
    channels_last: bool = False

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        n = self.stride
        height, width = (size // n for size in x.shape[2:])
        blocks = x[:, :, : height * n, : width * n].reshape(1, -1, height, n, width, n)
        order = (0, 3, 5, 1, 2, 4) if self.channels_last else (0, 1, 3, 5, 2, 4)
        return blocks.transpose(order).reshape(1, -1, height, width)


@ncnn_layer("Crop")
class Crop(Layer):
    refuses = "Expressions, and offsets from a second input."

    w_offset: NonNegativeInt = 0
    h_offset: NonNegativeInt = 0
    c_offset: NonNegativeInt = 0
    w_size: int = 0
    h_size: int = 0
    c_size: int = 0
    w_end_offset: int = 0
    h_end_offset: int = 0
    c_end_offset: int = 0
    starts: tuple[int, ...] = ()
    ends: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()
    d_offset: Annotated[NonNegativeInt, Id(13)] = 0
    d_size: int = 0
    d_end_offset: int = 0

    @batched
    def lower(self, graph: Builder, x: Value, like: Value | None = None) -> Value:
        kept = [slice(None)] * x.ndim
        if like is None and self.starts and self.ends:
            for axis, start, end in zip(self.axes or range(x.ndim - 1), self.starts, self.ends):
                kept[batched_axis(axis, x)] = slice(
                    0 if start == UNSET else start, None if end in (0, UNSET) else end
                )
            return x[*kept]
        wanted = {} if like is None else dict(zip(_axis_names(like.ndim - 1), like.shape[1:]))
        for axis, name in enumerate(_axis_names(x.ndim - 1), 1):
            start, size = getattr(self, f"{name}_offset"), getattr(self, f"{name}_size")
            room = x.shape[axis] - start - getattr(self, f"{name}_end_offset")
            if like is not None:
                size = wanted.get(name, x.shape[axis])
            else:
                size = min(size, room) if size > 0 else room
            require(0 < size <= room, f"the crop leaves the input along {name}")
            kept[axis] = slice(start, start + size)
        return x[*kept]


@ncnn_layer("Padding")
class Padding(Weighted):
    top: NonNegativeInt = 0
    bottom: NonNegativeInt = 0
    left: NonNegativeInt = 0
    right: NonNegativeInt = 0
    mode: Literal[0, 1, 2] = 0
    value: float = 0.0
    value_count: NonNegativeInt = 0
    front: NonNegativeInt = 0
    behind: NonNegativeInt = 0

    def read_weights(self, file: WeightFile) -> list[Array]:
        return [file.raw(self.value_count)] if self.value_count else []

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        pads = [(0, 0), (self.front, self.behind), (self.top, self.bottom), (self.left, self.right)][
            1 - x.ndim :
        ]
        padded = graph.pad(x, [0, *pads], ("constant", "edge", "reflect")[self.mode], self.value)
        if self.mode or not self.weights:
            return padded
        inside = np.pad(np.ones(x.shape[1:], bool), pads)
        return graph.where(inside, padded, graph.per_channel(padded, self.weights[0]))
