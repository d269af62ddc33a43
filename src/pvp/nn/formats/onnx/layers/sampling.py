"""Operators that read an image at positions between its pixels."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.errors import ModelError
from pvp.nn.formats.onnx.layers.base import Operator, along, checked_axes, integers, onnx
from pvp.nn.formats.onnx.layers.windows import Windowed, with_bias
from pvp.nn.graph import Value
from pvp.nn.ops.base import require
from pvp.nn.ops.resize import Coordinates, Interpolation, Rounding

_MODES: dict[str, Interpolation] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}
Mode = Literal["nearest", "linear", "bilinear", "cubic", "bicubic"]


def _intended(scale: float) -> float:
    """The simple fraction, such as a third, that a float32 was rounded from."""
    fraction = float(Fraction(scale).limit_denominator(4096))
    return fraction if np.float32(fraction) == scale else scale


@onnx("Resize", "Upsample")
class Resize(Operator):
    refuses = "`tf_crop_and_resize`."
    ignored = frozenset({"extrapolation_value"})  # Only `tf_crop_and_resize` reads it.

    mode: Mode = "nearest"
    coordinate_transformation_mode: Coordinates = "half_pixel"
    nearest_mode: Rounding = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch"
    axes: list[int] | None = None
    scales: tuple[float, ...] = ()

    def lower(
        self,
        graph: Builder,
        x: Value,
        region: Value | None = None,
        scales: Value | None = None,
        sizes: Value | None = None,
    ) -> Value:
        early = self.opset < 11 or self.layer_type == "Upsample"
        scales = region if early else scales
        axes = checked_axes(self.axes or range(x.ndim), x.ndim)
        old = [x.shape[axis] for axis in axes]
        if sizes is not None and sizes.size:
            new, ratios = self._to_sizes(old, integers(sizes))
        else:
            new, ratios = self._by_scales(
                old, self.scales if scales is None else scales.numpy().ravel().tolist()
            )
        shape = tuple(dict(zip(axes, new)).get(axis, size) for axis, size in enumerate(x.shape))
        factors = tuple(dict(zip(axes, ratios)).get(axis, 1.0) for axis in range(x.ndim))
        if not math.prod(shape):
            return graph.constant(np.empty(shape, x.dtype))
        if not early:
            sampling = self.coordinate_transformation_mode, self.nearest_mode, self.cubic_coeff_a
            op = ops.Resize(
                shape, factors, _MODES[self.mode], *sampling, self.exclude_outside, self.antialias
            )
            return graph.apply(op, x)
        if self.mode == "nearest" and min(factors) < 1:  # Positions round up on axes that shrink.
            shrunk = tuple(map(min, shape, x.shape)), tuple(min(factor, 1) for factor in factors)
            x = graph.apply(ops.Resize(*shrunk, "nearest", "asymmetric", "ceil"), x)
            factors = tuple(max(factor, 1) for factor in factors)
        return graph.apply(ops.Resize(shape, factors, _MODES[self.mode], "asymmetric", "floor"), x)

    def _to_sizes(self, old: list[int], new: list[int]) -> tuple[list[int], list[float]]:
        require(len(new) == len(old) and min(new) >= 0, f"{new} are not sizes for {len(old)} axes")
        ratios = [wanted / size if size else 1.0 for wanted, size in zip(new, old)]
        if self.keep_aspect_ratio_policy == "stretch":
            return new, ratios
        ratio = min(ratios) if self.keep_aspect_ratio_policy == "not_larger" else max(ratios)
        return [int(size * ratio + 0.5) for size in old], [ratio] * len(old)

    def _by_scales(self, old: list[int], scales: Sequence[float]) -> tuple[list[int], list[float]]:
        usable = len(scales) == len(old) and all(0 < scale < 1e9 for scale in scales)
        require(usable, f"{list(scales)} are not scales for {len(old)} axes")
        return [int(np.float32(size * scale)) for size, scale in zip(old, scales)], list(
            map(_intended, scales)
        )


@onnx("GridSample")
class GridSample(Operator):
    mode: Mode = "linear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False

    def lower(self, graph: Builder, x: Value, grid: Value) -> Value:
        return graph.apply(ops.GridSample(_MODES[self.mode], self.padding_mode, self.align_corners), x, grid)


@onnx("AffineGrid")
class AffineGrid(Operator):
    align_corners: bool = False

    def lower(self, graph: Builder, matrices: Value, size: Value) -> Value:
        sizes = integers(size)[2:]
        rank = len(sizes)
        require(matrices.shape[1:] == (rank, rank + 1), f"each matrix must be {rank}×{rank + 1}")
        columns = matrices.reshape(-1, *[1] * rank, rank, rank + 1)
        grid = columns[..., rank]
        for axis, count in enumerate(sizes):
            index = graph.arange(count).astype(matrices.dtype)
            position = (
                index * 2 / max(count - 1, 1) - 1 if self.align_corners else (index * 2 + 1) / count - 1
            )
            grid = grid + along(position, axis, rank + 1) * columns[..., rank - 1 - axis]
        return grid


@onnx("DeformConv")
class DeformConv(Windowed):
    refuses = "Other than two spatial axes."

    group: PositiveInt = 1
    offset_group: PositiveInt = 1

    def lower(
        self,
        graph: Builder,
        x: Value,
        weight: Value,
        offsets: Value,
        bias: Value | None = None,
        mask: Value | None = None,
    ) -> Value:
        """Each tap is sampled into a channel of its own, and a 1×1 convolution mixes them."""
        if x.ndim != 4:
            raise ModelError("only two spatial axes are supported")
        window, (batch, _, *sizes) = self.window(x, weight.shape[2:]), x.shape
        counts, taps, planes = (
            window.output_sizes(x.shape[2:]),
            math.prod(window.kernel),
            batch * self.offset_group,
        )
        moved = offsets.reshape(planes, *window.kernel, 2, *counts)
        positions = []
        for axis in (1, 0):
            within = along(graph.arange(window.kernel[axis]) * window.dilations[axis], axis, 4)
            corner = along(graph.arange(counts[axis]) * window.strides[axis] - window.pads[axis][0], axis, 2)
            positions.append(moved[:, :, :, axis] + (within + corner).astype(x.dtype))
        grid = graph.stack(positions, -1).reshape(planes, taps, -1, 2)
        samples = graph.apply(ops.GridSample(in_pixels=True), x.reshape(planes, -1, *sizes), grid)
        if mask is not None:
            samples = samples * mask.reshape(planes, 1, taps, -1)
        mixing = weight.reshape(weight.shape[0], -1, 1, 1)
        return with_bias(
            graph, graph.conv(samples.reshape(batch, -1, *counts), mixing, groups=self.group), bias
        )


@onnx("RoiAlign")
class RoiAlign(Operator):
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] | None = None
    mode: Literal["avg", "max"] = "avg"
    output_height: PositiveInt = 1
    output_width: PositiveInt = 1
    sampling_ratio: NonNegativeInt = 0
    spatial_scale: float = 1.0

    def lower(self, graph: Builder, x: Value, regions: Value, images: Value) -> Value:
        stated = self.coordinate_transformation_mode
        centered = stated == "half_pixel" if stated else self.opset >= 16
        size = self.output_height, self.output_width
        op = ops.RoiAlign(size, self.spatial_scale, self.sampling_ratio, self.mode, centered)
        return graph.apply(op, x, regions, images)


@onnx("MaxRoiPool")
class MaxRoiPool(Operator):
    pooled_shape: tuple[PositiveInt, PositiveInt]
    spatial_scale: float = 1.0

    def lower(self, graph: Builder, x: Value, regions: Value) -> Value:
        return graph.apply(ops.RoiPool(self.pooled_shape, self.spatial_scale), x, regions)
