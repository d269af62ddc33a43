"""Convolutions and pooling."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.formats.onnx.layers.base import Operator, integers, onnx
from pvp.nn.graph import Value
from pvp.nn.ops import Shape
from pvp.nn.ops.base import require


class Windowed(Operator):
    auto_pad: Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"] = "NOTSET"
    kernel_shape: tuple[PositiveInt, ...] = ()
    strides: tuple[PositiveInt, ...] = ()
    dilations: tuple[PositiveInt, ...] = ()
    pads: tuple[int, ...] = ()

    def stated_window(self, kernel: Shape) -> ops.Window:
        require(self.kernel_shape in ((), kernel), f"kernel_shape is not that of the weights, {list(kernel)}")
        rank = len(kernel)
        pads = self.pads if self.pads and self.auto_pad != "VALID" else (0,) * 2 * rank
        require(len(pads) == 2 * rank, f"{rank} axes need twice that many pads")
        pairs = tuple(zip(pads, pads[rank:]))
        return ops.Window(kernel, self.strides or (1,) * rank, self.dilations or (1,) * rank, pairs)

    def window(self, x: Value, kernel: Shape) -> ops.Window:
        require(x.ndim == len(kernel) + 2, f"the input must have {len(kernel) + 2} axes")
        window = self.stated_window(kernel)
        if self.auto_pad.startswith("SAME"):
            return window.padded_to_same(x.shape[2:], extra_first=self.auto_pad == "SAME_LOWER")
        return window


def with_bias(graph: Builder, x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + graph.per_channel(x, bias)


@onnx("Conv")
class Conv(Windowed):
    group: PositiveInt = 1

    def lower(self, graph: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
        conv = ops.Conv(self.window(x, weight.shape[2:]), self.group)
        return with_bias(graph, graph.apply(conv, x, weight), bias)


@onnx("ConvTranspose")
class ConvTranspose(Windowed):
    group: PositiveInt = 1
    output_padding: tuple[NonNegativeInt, ...] = ()
    output_shape: tuple[int, ...] = ()

    def lower(self, graph: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
        window, sizes = self.stated_window(weight.shape[2:]), x.shape[2:]
        extra, pads = self.output_padding or (0,) * len(sizes), window.pads
        wanted = self.output_shape[-len(sizes) :]
        if not wanted and self.auto_pad.startswith("SAME"):
            wanted = tuple(size * stride for size, stride in zip(sizes, window.strides))
        if wanted:
            full = ops.ConvTranspose(window).uncropped(sizes)
            pads = tuple(self._shared(size + more - goal) for size, more, goal in zip(full, extra, wanted))
        cropped = tuple((before, after - more) for (before, after), more in zip(pads, extra))
        conv = ops.ConvTranspose(replace(window, pads=cropped), self.group)
        return with_bias(graph, graph.apply(conv, x, weight), bias)

    def _shared(self, total: int) -> tuple[int, int]:
        before = max(total, 0) // 2 if self.auto_pad == "SAME_UPPER" else max(total + 1, 0) // 2
        return before, total - before


class Pooling(Windowed):
    ceil_mode: bool = False

    def pool(self, kind: Literal["max", "average"], x: Value, count_pads: bool = False) -> ops.Pool:
        ceil = self.ceil_mode and not self.auto_pad.startswith("SAME")
        return ops.Pool(kind, self.window(x, self.kernel_shape), ceil, count_pads)


@onnx("AveragePool")
class AveragePool(Pooling):
    count_include_pad: bool = False

    def lower(self, graph: Builder, x: Value) -> Value:
        pool = self.pool("average", x, self.count_include_pad)
        if pool.count_pads and max(pool.window.dilations) > 1:
            # Only here does the standard count the overhang. Otherwise it is left out, as PyTorch does.
            pool = replace(pool, window=pool.full_window(x.shape[2:]), ceil=False)
        return graph.apply(pool, x)


@onnx("LpPool")
class LpPool(Pooling):
    p: PositiveInt = 2

    def lower(self, graph: Builder, x: Value) -> Value:
        window = self.pool("average", x).full_window(x.shape[2:])
        mean = graph.apply(ops.Pool("average", window, count_pads=True), abs(x) ** self.p)
        return (mean * math.prod(window.kernel)) ** (1 / self.p)


@onnx("MaxPool")
class MaxPool(Pooling):
    storage_order: Literal[0, 1] = 0

    def lower(self, graph: Builder, x: Value) -> list[Value]:
        pool = self.pool("max", x)
        if self.output_count == 1:
            return [graph.apply(pool, x)]
        within, plane = graph.apply(ops.ArgMaxPool(pool), x), math.prod(x.shape[2:])
        if self.storage_order:
            within = graph.take(graph.arange(plane).reshape(x.shape[:1:-1]).T.reshape(plane), within, 0)
        planes = graph.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
        return [graph.apply(pool, x), within + planes * plane]


@onnx("MaxUnpool")
class MaxUnpool(Windowed):
    def lower(self, graph: Builder, x: Value, indices: Value, shape: Value | None = None) -> Value:
        window = self.window(x, self.kernel_shape)
        sizes = (
            n - sum(pad) for n, pad in zip(ops.ConvTranspose(window).uncropped(x.shape[2:]), window.pads)
        )
        wanted = integers(shape, (*x.shape[:2], *sizes))
        zeros = graph.broadcast_to(np.zeros((), x.dtype), [math.prod(wanted)])
        return graph.apply(ops.ScatterAlong(0), zeros, indices.reshape(-1), x.reshape(-1)).reshape(wanted)


@onnx("Col2Im")
class Col2Im(Windowed):
    def lower(self, graph: Builder, columns: Value, image: Value, block: Value) -> Value:
        """A transposed convolution whose kernels each put one element of the block in its place."""
        sizes, window = tuple(integers(image)), self.stated_window(tuple(integers(block)))
        counts, taps = window.output_sizes(sizes), math.prod(window.kernel)
        require(columns.ndim == 3 and columns.shape[1] % taps == 0, f"blocks must have {taps} elements")
        blocks = columns.reshape(-1, taps, *counts)
        full = ops.ConvTranspose(window).uncropped(counts)
        pads = tuple((before, n - before - size) for (before, _), n, size in zip(window.pads, full, sizes))
        placing = np.eye(taps, dtype=columns.dtype).reshape(taps, 1, *window.kernel)
        planes = graph.apply(ops.ConvTranspose(replace(window, pads=pads)), blocks, placing)
        return planes.reshape(columns.shape[0], -1, *sizes)
