"""Pooling and resizing."""

from typing import Annotated, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats.ncnn.layers.base import UNSET, batched, first_given, ncnn_layer, same_pads, stated_pads
from pvp.nn.graph import Value
from pvp.nn.layer import Id, Layer
from pvp.nn.ops.base import require

_ROUND_UP, _ROUND_DOWN, _SAME, _SAME_ODD_FIRST = range(4)


@ncnn_layer("Pooling")
class Pooling(Layer):
    average: bool = False
    kernel_w: NonNegativeInt = 0
    stride_w: PositiveInt = 1
    pad_left: int = 0
    global_pooling: bool = False
    pad_mode: Literal[0, 1, 2, 3] = 0
    count_include_pad: bool = False
    adaptive: bool = False
    out_w: int = 0
    kernel_h: Annotated[NonNegativeInt | None, Id(11)] = None
    stride_h: PositiveInt | None = None
    pad_top: int | None = None
    pad_right: int | None = None
    pad_bottom: int | None = None
    out_h: Annotated[int | None, Id(18)] = None

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        require(x.ndim == 4, "the input must be [channels, height, width]: ncnn has no batch axis")
        if self.global_pooling:
            return graph.reduce("mean" if self.average else "max", x, (2, 3))
        if self.adaptive:
            rows = self._binned(graph, x, 2, first_given(self.out_h, self.out_w))
            return self._binned(graph, rows, 3, self.out_w)
        kernel, strides = (
            (self.kernel_h or self.kernel_w, self.kernel_w),
            (self.stride_h or self.stride_w, self.stride_w),
        )
        pads = stated_pads(self.pad_left, self.pad_top, self.pad_right, self.pad_bottom)
        axes = list(zip(x.shape[2:], kernel, strides))
        if self.pad_mode in (_SAME, _SAME_ODD_FIRST):
            pads = [same_pads(*axis, odd_first=self.pad_mode == _SAME_ODD_FIRST) for axis in axes]
        elif self.pad_mode == _ROUND_UP:
            pads = [(a, b + (k - n - a - b) % s * (n + a + b >= k)) for (a, b), (n, k, s) in zip(pads, axes)]
        count_pads = self.count_include_pad or self.pad_mode > _ROUND_DOWN
        return graph.pool(
            "average" if self.average else "max", x, kernel, strides=strides, pads=pads, count_pads=count_pads
        )

    def _binned(self, graph: Builder, x: Value, axis: int, count: int) -> Value:
        size = x.shape[axis]
        kind: Literal["mean", "max"] = "mean" if self.average else "max"
        count = size if count == UNSET else count
        require(0 < count <= max(size, 4096), f"an output size of {count} is out of range")
        if size % count == 0:
            return graph.reduce(kind, x.reshape(*x.shape[:axis], count, -1, *x.shape[axis + 1 :]), axis + 1)
        bins = (
            x[*[slice(None)] * axis, size * i // count : -(-size * (i + 1) // count)] for i in range(count)
        )
        return graph.concat([graph.reduce(kind, each, axis, keepdims=True) for each in bins], axis)


@ncnn_layer("Interp")
class Interp(Layer):
    refuses = "A size expression."

    resize_type: Literal[1, 2, 3]
    height_scale: PositiveFloat = 1.0
    width_scale: PositiveFloat = 1.0
    output_height: NonNegativeInt = 0
    output_width: NonNegativeInt = 0
    dynamic_target_size: bool = False
    align_corner: bool = False

    @batched
    def lower(self, graph: Builder, x: Value, like: Value | None = None) -> Value:
        require(x.ndim <= 4, "the input must have at most 3 axes")
        source = (1, 1) if x.ndim == 2 else x.shape[-2:]
        size = (self.output_height, self.output_width) if like is None else like.shape[-2:]
        factors = self.height_scale, self.width_scale
        scales = [new / old if all(size) else factor for old, new, factor in zip(source, size, factors)]
        if not all(size):
            size = tuple(int(old * np.float32(scale)) for old, scale in zip(source, scales))
        if x.ndim == 2:
            return graph.broadcast_to(x[:, :, None, None], (*x.shape, *size))
        if x.ndim == 3:
            size, scales = size[1:], scales[1:]
        if self.resize_type == 1:
            return _nearest(graph, x, size, scales)
        return graph.resize(
            x,
            size,
            "linear" if self.resize_type == 2 else "cubic",
            coordinates="align_corners" if self.align_corner else "half_pixel",
            scales=None if self.align_corner else scales,
        )


def _nearest(graph: Builder, x: Value, size: tuple[int, ...], scales: list[float]) -> Value:
    """ncnn finds source pixels in float32, which at some sizes is one short of the exact answer."""
    exact = graph.resize(x, size, coordinates="asymmetric", rounding="floor")
    source = x.shape[-len(size) :]
    picks = [
        np.minimum((np.arange(new, dtype=np.float32) * np.float32(1 / scale)).astype(np.int64), old - 1)
        for old, new, scale in zip(source, size, scales)
    ]
    if size == source or all(
        (p == np.arange(new) * old // new).all() for p, old, new in zip(picks, source, size)
    ):
        return exact
    for axis, indices in enumerate(picks, -len(picks)):
        x = graph.take(x, indices, axis)
    return x
