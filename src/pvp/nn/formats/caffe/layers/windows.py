"""Convolutions and pooling."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.formats.caffe.layers.base import Weighted, numbered
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Value
from pvp.nn.layer import Layer, layer
from pvp.nn.ops import Array, Shape
from pvp.nn.ops.base import checked_axis, require


class Windowed(Layer):
    kernel_size: tuple[PositiveInt, ...] = ()
    kernel_h: PositiveInt | None = None
    kernel_w: PositiveInt | None = None
    stride: tuple[PositiveInt, ...] = (1,)
    stride_h: PositiveInt | None = None
    stride_w: PositiveInt | None = None
    pad: tuple[NonNegativeInt, ...] = (0,)
    pad_h: NonNegativeInt | None = None
    pad_w: NonNegativeInt | None = None

    def window(self, rank: int, dilation: Sequence[int] = (1,)) -> ops.Window:
        kernel = _per_axis("kernel_size", self.kernel_size, rank, self.kernel_h, self.kernel_w)
        strides = _per_axis("stride", self.stride, rank, self.stride_h, self.stride_w)
        pads = _per_axis("pad", self.pad, rank, self.pad_h, self.pad_w)
        return ops.Window(kernel, strides, _per_axis("dilation", dilation, rank), tuple(zip(pads, pads)))


def _per_axis(
    name: str, listed: Sequence[int], rank: int, height: int | None = None, width: int | None = None
) -> Shape:
    require(rank > 0, "the input needs axes after its batch and channels")
    if height is not None or width is not None:
        listed = (height or 0, width or 0)
    check(listed, f'parameter "{name}" is missing')
    require(len(listed) in (1, rank), f"{name} has {len(listed)} values, but the input {rank} spatial axes")
    return (*listed,) * (rank // len(listed))


@layer("Convolution")
class Convolution(Windowed, Weighted):
    blocks = ("convolution_param",)
    ignored = frozenset({"force_nd_im2col"})
    transposed = False

    num_output: PositiveInt
    bias_term: bool = True
    group: PositiveInt = 1
    dilation: tuple[PositiveInt, ...] = (1,)
    axis: Literal[1] = 1

    def groups(self, channels: int) -> int:
        return self.group

    def weight_shapes(self, *shapes: Shape) -> list[Shape]:
        kernel = self.window(len(shapes[0]) - 2).kernel
        channels = shapes[0][1]
        whole, split = (channels, self.num_output) if self.transposed else (self.num_output, channels)
        groups = self.groups(channels)
        require(split % groups == 0, f"{split} channels do not split into {groups} groups")
        return [(whole, split // groups, *kernel), (self.num_output,)][: 1 + self.bias_term]

    def lower(self, graph: Builder, first: Value, *others: Value) -> list[Value]:
        return [self._convolved(graph, x) for x in (first, *others)]

    def _convolved(self, graph: Builder, x: Value) -> Value:
        window = self.window(x.ndim - 2, self.dilation)
        if self.group == self.groups(x.shape[1]) and len(stored := self.weights[0].shape) == x.ndim:
            channels = stored[0] if self.transposed else stored[1] * self.group
            require(x.shape[1] == channels, f"its weights are for {channels} channels, not {x.shape[1]}")
        return graph.conv(
            x,
            *self.fitted(x),
            strides=window.strides,
            pads=window.pads,
            dilations=window.dilations,
            groups=self.groups(x.shape[1]),
            transposed=self.transposed,
        )


@layer("ConvolutionDepthwise", "DepthwiseConvolution")
class Depthwise(Convolution):
    def groups(self, channels: int) -> int:
        return channels if self.group == 1 else self.group


@layer("Deconvolution")
class Deconvolution(Convolution):
    """With a `bilinear` filler, one channel a group and no bias, it needs no weights in the file."""

    transposed = True

    weight_filler: dict[str, Any] | None = None

    def needs_blobs(self, input_count: int) -> bool:
        is_bilinear = (self.weight_filler or {}).get("type") == "bilinear"
        return not (is_bilinear and self.group == self.num_output and not self.bias_term)

    def init(self, weights: list[Array]) -> None:
        self.weights = weights or [self._bilinear()]

    def _bilinear(self) -> Array:
        size, width = self.window(2).kernel
        check(
            size == width and size * size * self.group < 1 << 28, "a bilinear kernel must be a small square"
        )
        ramp = 1 - np.abs(np.arange(size) - (size - 1) / 2) / math.ceil(size / 2)
        return np.tile(np.outer(ramp, ramp).astype(np.float32), (self.group, 1, 1, 1))


@layer("Im2col")
class Im2col(Windowed):
    blocks = ("convolution_param",)

    dilation: tuple[PositiveInt, ...] = (1,)

    def lower(self, graph: Builder, x: Value) -> Value:
        window = self.window(x.ndim - 2, self.dilation)
        sizes = window.output_sizes(x.shape[2:])
        padded = graph.pad(x, [0, 0, *window.pads])
        patches = graph.concat([padded[:, :, None, *region] for _, region in window.taps(sizes)], 2)
        return patches.reshape(x.shape[0], x.shape[1] * patches.shape[2], *sizes)


Method = Annotated[Literal["MAX", "AVE"], numbered("MAX", "AVE")]


@layer("Pooling")
class Pooling(Windowed):
    refuses = "STOCHASTIC pooling."

    pool: Method = "MAX"
    global_pooling: bool = False
    round_mode: Annotated[Literal["CEIL", "FLOOR"], numbered("CEIL", "FLOOR")] = "CEIL"
    ceil_mode: bool = True

    def lower(self, graph: Builder, x: Value) -> list[Value]:
        if self.global_pooling and self.output_count == 1:
            axes = range(checked_axis(2, x.ndim), x.ndim)
            return [graph.reduce("max" if self.pool == "MAX" else "mean", x, axes, keepdims=True)]
        rank = x.ndim - 2
        whole = ops.Window(x.shape[2:], (1,) * rank, (1,) * rank, ((0, 0),) * rank)
        window = whole if self.global_pooling else self.window(rank)
        op = _pool(self.pool, window, self.ceil_mode and self.round_mode == "CEIL")
        pooled = graph.apply(op, x)
        if self.output_count == 2 and self.pool == "MAX":
            return [pooled, graph.apply(ops.ArgMaxPool(op), x).astype(np.float32)]
        return [_with_empty_windows(graph, op, x, pooled)]


def _pool(method: str, window: ops.Window, ceil: bool) -> ops.Pool:
    check(
        all(pad < size for (pad, _), size in zip(window.pads, window.kernel)),
        "pad must be less than the kernel",
    )
    return ops.Pool("max" if method == "MAX" else "average", window, ceil, count_pads=True)


def _with_empty_windows(graph: Builder, op: ops.Pool, x: Value, pooled: Value) -> Value:
    """Without padding, Caffe keeps a last window that a long stride puts past the end."""
    window = op.window
    if not op.ceil or any(map(any, window.pads)):
        return pooled
    counts = [-((k - n) // s) + 1 for n, k, s in zip(x.shape[2:], window.kernel, window.strides)]
    pads = [(0, max(count - size, 0)) for count, size in zip(counts, pooled.shape[2:])]
    return graph.pad(pooled, [0, 0, *pads], fill=float(np.finfo(np.float32).min) if op.kind == "max" else 0.0)


@layer("SPP")
class SPP(Layer):
    refuses = "STOCHASTIC pooling."

    pyramid_height: PositiveInt
    pool: Method = "MAX"

    def lower(self, graph: Builder, x: Value) -> Value:
        require(x.ndim == 4, "the input must have 4 axes")
        levels = [self._level(graph, x, 2**level) for level in range(self.pyramid_height)]
        if len(levels) == 1:
            return levels[0]
        return graph.concat([level.reshape(x.shape[0], math.prod(level.shape[1:])) for level in levels], 1)

    def _level(self, graph: Builder, x: Value, bins: int) -> Value:
        kernel = tuple(math.ceil(size / bins) for size in x.shape[2:])
        pads = [(k * bins - size + 1) // 2 for k, size in zip(kernel, x.shape[2:])]
        return graph.apply(
            _pool(self.pool, ops.Window(kernel, kernel, (1, 1), tuple(zip(pads, pads))), True), x
        )
