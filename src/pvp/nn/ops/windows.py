"""Ops that slide a window over the axes after batch and channel: convolutions and pooling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from pvp.nn.errors import ShapeError
from pvp.nn.ops.base import Array, Op, Shape, TensorType, require, show_shape

MAX_REACH = 1 << 20

Pads = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Window:
    kernel: Shape
    strides: Shape
    dilations: Shape
    pads: Pads

    def __post_init__(self) -> None:
        rank = len(self.kernel)
        require(
            len(self.strides) == len(self.dilations) == len(self.pads) == rank,
            f"a window over {rank} axes needs that many strides, dilations and pairs of pads",
        )
        require(
            min(self.kernel + self.strides + self.dilations, default=0) > 0,
            "kernel sizes, strides and dilations must be positive",
        )
        reach = max(*self.extents, *self.strides, *(abs(n) for pad in self.pads for n in pad))
        require(
            reach <= MAX_REACH, f"a window, stride or padding of {reach} is over the limit of {MAX_REACH}"
        )

    @property
    def extents(self) -> Shape:
        return tuple((size - 1) * step + 1 for size, step in zip(self.kernel, self.dilations))

    def output_sizes(self, sizes: Shape) -> Shape:
        require(len(sizes) == len(self.kernel), f"the input must have {len(self.kernel) + 2} axes")
        require(all(min(pad) >= 0 for pad in self.pads), "padding must not be negative")
        room = [size + sum(pad) - extent for size, pad, extent in zip(sizes, self.pads, self.extents)]
        if min(room) < 0:
            raise ShapeError(f"size {show_shape(sizes)} is less than the window, {show_shape(self.extents)}")
        return tuple(spare // stride + 1 for spare, stride in zip(room, self.strides))

    def padded_to_same(self, sizes: Shape, *, extra_first: bool = False) -> Window:
        """With TensorFlow's "same" padding: one output for each stride of the input, rounded up."""
        totals = (max(e - 1 - (n - 1) % s, 0) for n, s, e in zip(sizes, self.strides, self.extents))
        return replace(self, pads=tuple(((t + extra_first) // 2, t - (t + extra_first) // 2) for t in totals))

    def taps(self, counts: Shape) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
        """Each position in the kernel, and the padded elements that it meets in `counts` steps."""
        for tap in np.ndindex(*self.kernel):
            axes = zip(tap, self.dilations, self.strides, counts)
            yield tap, tuple(slice(i * d, i * d + (count - 1) * s + 1, s) for i, d, s, count in axes)

    def slide(self, x: Array, fill: float) -> Iterator[tuple[Shape, Array]]:
        padded = np.pad(x, ((0, 0), (0, 0), *self.pads), constant_values=fill)
        for tap, region in self.taps(self.output_sizes(x.shape[2:])):
            yield tap, padded[:, :, *region]


def _check_operands(x: TensorType, weight: TensorType, channels: int, groups: int) -> None:
    require(len(x.shape) == len(weight.shape), f"the input must have {len(weight.shape)} axes")
    require(x.dtype == weight.dtype, f"the input is {x.dtype} but the weights are {weight.dtype}")
    require(x.shape[1] == channels, f"the weights are for {channels} channels, not {x.shape[1]}")
    require(groups > 0 and weight.shape[0] % groups == 0, f"the weights do not split into {groups} groups")


@dataclass(frozen=True)
class Conv(Op):
    """Inputs: x, and weights of shape (out, in / groups, *kernel). A bias is an addition after it."""

    window: Window
    groups: int = 1

    def infer(self, *inputs: TensorType) -> TensorType:
        x, weight = inputs
        _check_operands(x, weight, weight.shape[1] * self.groups, self.groups)
        return TensorType((x.shape[0], weight.shape[0], *self.window.output_sizes(x.shape[2:])), x.dtype)

    def reference(self, *inputs: Array) -> Array:
        x, weight = inputs
        sizes = self.window.output_sizes(x.shape[2:])
        grouped: Any = weight.reshape(self.groups, -1, *weight.shape[1:])
        rows = (len(x), self.groups, weight.shape[1], math.prod(sizes))
        total = sum(
            np.ascontiguousarray(grouped[:, :, :, *tap]) @ patch.reshape(rows)
            for tap, patch in self.window.slide(x, 0)
        )
        return np.reshape(total, (len(x), len(weight), *sizes))


@dataclass(frozen=True)
class ConvTranspose(Op):
    """Inputs: x, and weights of shape (in, out / groups, *kernel). Pads crop; negative ones extend."""

    window: Window
    groups: int = 1

    def uncropped(self, sizes: Shape) -> Shape:
        return tuple((n - 1) * s + e for n, s, e in zip(sizes, self.window.strides, self.window.extents))

    def infer(self, *inputs: TensorType) -> TensorType:
        x, weight = inputs
        _check_operands(x, weight, weight.shape[0], self.groups)
        sizes = tuple(size - sum(pad) for size, pad in zip(self.uncropped(x.shape[2:]), self.window.pads))
        require(min(sizes) > 0, "the padding crops the whole output away")
        return TensorType((x.shape[0], weight.shape[1] * self.groups, *sizes), x.dtype)

    def reference(self, *inputs: Array) -> Array:
        x, weight = inputs
        sizes, channels = x.shape[2:], weight.shape[1] * self.groups
        grouped: Any = weight.reshape(self.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        rows = x.reshape(len(x), self.groups, len(weight) // self.groups, math.prod(sizes))
        full = np.zeros((len(x), channels, *self.uncropped(sizes)), x.dtype)
        for tap, region in self.window.taps(sizes):
            full[:, :, *region] += (grouped[:, :, :, *tap] @ rows).reshape(len(x), channels, *sizes)
        full = np.pad(full, ((0, 0), (0, 0), *((max(-a, 0), max(-b, 0)) for a, b in self.window.pads)))
        crop = (slice(max(a, 0), -b if b > 0 else None) for a, b in self.window.pads)
        return full[:, :, *crop]


@dataclass(frozen=True)
class Pool(Op):
    """With `ceil`, a last window may overhang the padding, provided it starts before the input's end.

    An average divides by the elements in the input, and with `count_pads` by those in the padding
    too. The overhang never counts.
    """

    kind: Literal["max", "average"]
    window: Window
    ceil: bool = False
    count_pads: bool = False

    def full_window(self, sizes: Shape) -> Window:
        """The window with the overhang added to its padding."""
        if not self.ceil:
            return self.window
        pads = []
        for size, (before, after), extent, stride in zip(
            sizes, self.window.pads, self.window.extents, self.window.strides
        ):
            last = -(-(size + before + after - extent) // stride) * stride
            last -= stride if last >= size + before else 0
            pads.append((before, max(max(last, 0) + extent - size - before, 0)))
        return replace(self.window, pads=tuple(pads))

    def divisors(self, sizes: Shape) -> list[Array]:
        """For each axis, how many elements each window averages."""
        window, counts = self.window, []
        for axis, count in enumerate(self.full_window(sizes).output_sizes(sizes)):
            before, after = window.pads[axis]
            starts = np.arange(count)[:, None] * window.strides[axis] - before
            taps = starts + np.arange(window.kernel[axis]) * window.dilations[axis]
            low, high = (-before, sizes[axis] + after) if self.count_pads else (0, sizes[axis])
            counts.append(((low <= taps) & (taps < high)).sum(axis=1))
        return counts

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        rank = len(self.window.kernel) + 2
        require(len(x.shape) == rank, f"the input must have {rank} axes")
        return TensorType(x.shape[:2] + self.full_window(x.shape[2:]).output_sizes(x.shape[2:]), x.dtype)

    def reference(self, *inputs: Array) -> Array:
        (x,) = inputs
        window = self.full_window(x.shape[2:])
        if self.kind == "max":
            lowest = np.finfo(x.dtype).min if x.dtype.kind == "f" else np.iinfo(x.dtype).min
            return np.asarray(np.max([patch for _, patch in window.slide(x, lowest)], axis=0))
        divisor = math.prod(np.ix_(*self.divisors(x.shape[2:])))
        return np.asarray(sum(patch for _, patch in window.slide(x, 0)) / divisor, x.dtype)
