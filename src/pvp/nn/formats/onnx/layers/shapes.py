"""Operators that rearrange a tensor in a way that its contents do not affect."""

import math
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats.onnx.layers.base import Operator, checked_axes, integers, number, onnx
from pvp.nn.graph import Value
from pvp.nn.ops.base import broadcast_shapes, checked_axis, require


@onnx("Reshape")
class Reshape(Operator):
    allowzero: bool = False

    def lower(self, graph: Builder, x: Value, shape: Value) -> Value:
        copied = () if self.allowzero else x.shape
        sizes = [copied[i] if n == 0 and i < len(copied) else n for i, n in enumerate(integers(shape))]
        return x.reshape(sizes)


@onnx("Flatten")
class Flatten(Operator):
    axis: int = 1

    def lower(self, graph: Builder, x: Value) -> Value:
        require(abs(self.axis) <= x.ndim, f"axis {self.axis} does not exist")
        return x.reshape(math.prod(x.shape[: self.axis]), math.prod(x.shape[self.axis :]))


@onnx("Squeeze")
class Squeeze(Operator):
    axes: list[int] | None = None

    def lower(self, graph: Builder, x: Value, axes: Value | None = None) -> Value:
        ones = [axis for axis, size in enumerate(x.shape) if size == 1]
        dropped = checked_axes(integers(axes, self.axes), x.ndim) or ones
        require(set(dropped) <= set(ones), f"axes {dropped} must have size 1")
        return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


@onnx("Unsqueeze")
class Unsqueeze(Operator):
    axes: list[int] | None = None

    def lower(self, graph: Builder, x: Value, axes: Value | None = None) -> Value:
        added, sizes = integers(axes, self.axes), list(x.shape)
        for axis in sorted(checked_axes(added, x.ndim + len(added))):
            sizes.insert(axis, 1)
        return x.reshape(sizes)


@onnx("Transpose")
class Transpose(Operator):
    perm: tuple[int, ...] = ()

    def lower(self, graph: Builder, x: Value) -> Value:
        return x.transpose(*self.perm)


@onnx("Concat")
class Concat(Operator):
    axis: int

    def lower(self, graph: Builder, *parts: Value) -> Value:
        return graph.concat(parts, self.axis)


@onnx("Split")
class Split(Operator):
    ignored = frozenset({"num_outputs"})  # It repeats the number of outputs.

    axis: int = 0
    split: list[int] | None = None

    def lower(self, graph: Builder, x: Value, split: Value | None = None) -> list[Value]:
        axis = checked_axis(self.axis, x.ndim)
        total = x.shape[axis]
        even = -(-total // self.output_count)
        sizes = integers(split, self.split) or [
            max(min(even, total - i * even), 0) for i in range(self.output_count)
        ]
        return graph.split(x, sizes, axis)


@onnx("Slice")
class Slice(Operator):
    starts: list[int] | None = None
    ends: list[int] | None = None
    axes: list[int] | None = None

    def lower(
        self,
        graph: Builder,
        x: Value,
        starts: Value | None = None,
        ends: Value | None = None,
        axes: Value | None = None,
        steps: Value | None = None,
    ) -> Value:
        firsts, lasts = integers(starts, self.starts), integers(ends, self.ends)
        cut = checked_axes(integers(axes, self.axes or range(len(firsts))), x.ndim)
        strides = integers(steps, [1] * len(firsts))
        require(len(firsts) == len(lasts) == len(cut) == len(strides), "its lists differ in length")
        require(all(strides), "a step is 0")
        index = [slice(None)] * x.ndim
        for axis, first, last, step in zip(cut, firsts, lasts, strides):
            index[axis] = slice(max(first, -x.shape[axis]), last, step)
        return x[tuple(index)]


@onnx("Expand")
class Expand(Operator):
    def lower(self, graph: Builder, x: Value, shape: Value) -> Value:
        return graph.broadcast_to(x, broadcast_shapes(x.shape, tuple(integers(shape))))


@onnx("Tile")
class Tile(Operator):
    def lower(self, graph: Builder, x: Value, repeats: Value) -> Value:
        counts = integers(repeats)
        require(len(counts) == x.ndim, f"{x.ndim} axes need that many repeats")
        for axis, count in enumerate(counts):
            before, (size, *after) = x.shape[:axis], x.shape[axis:]
            if count != 1:
                copies = graph.broadcast_to(
                    x.reshape(*before, 1, size, *after), (*before, count, size, *after)
                )
                x = copies.reshape(*before, count * size, *after)
        return x


@onnx("Pad")
class Pad(Operator):
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant"
    pads: list[int] | None = None
    value: float = 0.0

    def lower(
        self,
        graph: Builder,
        x: Value,
        pads: Value | None = None,
        fill: Value | None = None,
        axes: Value | None = None,
    ) -> Value:
        amounts, padded = integers(pads, self.pads), checked_axes(integers(axes, range(x.ndim)), x.ndim)
        require(len(amounts) == 2 * len(padded), f"{len(padded)} axes need twice that many pads")
        pairs = dict(zip(padded, zip(amounts, amounts[len(padded) :])))
        everywhere = [pairs.get(axis, (0, 0)) for axis in range(x.ndim)]
        return graph.pad(x, everywhere, self.mode, number(fill, self.value))


@onnx("CenterCropPad")
class CenterCropPad(Operator):
    axes: list[int] | None = None

    def lower(self, graph: Builder, x: Value, shape: Value) -> Value:
        wanted = dict(zip(checked_axes(self.axes or range(x.ndim), x.ndim), integers(shape)))
        growth = [wanted.get(axis, size) - size for axis, size in enumerate(x.shape)]
        return graph.pad(x, [(int(total / 2), total - int(total / 2)) for total in growth])


@onnx("DepthToSpace", "SpaceToDepth")
class Blocks(Operator):
    blocksize: PositiveInt
    mode: Literal["DCR", "CRD"] = "DCR"

    def lower(self, graph: Builder, x: Value) -> Value:
        require(x.ndim == 4, "the input must have 4 axes")
        (batch, channels, height, width), side = x.shape, self.blocksize
        to_space = (0, 3, 4, 1, 5, 2) if self.mode == "DCR" else (0, 1, 4, 2, 5, 3)
        if self.layer_type == "SpaceToDepth":
            blocks = x.reshape(batch, channels, height // side, side, width // side, side)
            deep = blocks.transpose(np.argsort(to_space))
            return deep.reshape(batch, channels * side**2, height // side, width // side)
        channels //= side**2
        depth = (side, side, channels) if self.mode == "DCR" else (channels, side, side)
        blocks = x.reshape(batch, *depth, height, width).transpose(to_space)
        return blocks.reshape(batch, channels, height * side, width * side)
