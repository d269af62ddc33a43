"""Resizing, as a table of source indices and weights for each axis."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pvp.nn.ops.base import Array, Op, Shape, TensorType, require

Interpolation = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
]
Rounding = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


def cubic_weights(distance: Array, coefficient: float) -> Array:
    d, a = np.minimum(distance, 2), coefficient
    weights: Array = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a)
    return weights


@dataclass(frozen=True)
class Resize(Op):
    """Attributes have ONNX's names and meanings. `shape` and `scales` cover every axis."""

    shape: Shape
    scales: tuple[float, ...]
    mode: Interpolation = "nearest"
    coordinates: Coordinates = "half_pixel"
    rounding: Rounding = "floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        require(len(self.shape) == len(x.shape), f"{len(x.shape)} axes need that many sizes")
        require(min(self.shape) > 0, f"size {list(self.shape)} is empty")
        return TensorType(self.shape, x.dtype)

    def changed_axes(self, shape: Shape) -> list[int]:
        return [i for i, size in enumerate(shape) if size != self.shape[i] or self.scales[i] != 1]

    def taps(self, axis: int, size: int) -> tuple[Array, Array]:
        """Indices into an axis of `size`, and their weights: one row for each output position."""
        position = self._positions(axis, size)[:, None]
        if self.mode == "nearest":
            indices, weights = self._rounded(position), np.ones_like(position)
        else:
            indices, weights = self._filter(
                position, min(self.scales[axis], 1) if self.antialias else 1, size
            )
        return np.clip(indices, 0, size - 1).astype(np.int64), weights.astype(np.float32)

    def _filter(self, position: Array, sharpness: float, size: int) -> tuple[Array, Array]:
        reach = math.ceil((1 if self.mode == "linear" else 2) / sharpness)
        indices = np.floor(position) + np.arange(1 - reach, reach + 1)
        distance = np.abs(indices - position) * sharpness
        weights = (
            np.maximum(1 - distance, 0)
            if self.mode == "linear"
            else cubic_weights(distance, self.cubic_coefficient)
        )
        if self.exclude_outside:
            weights = weights * ((indices >= 0) & (indices < size))
        return indices, weights / weights.sum(1, keepdims=True)

    def _positions(self, axis: int, size: int) -> Array:
        count, scale = self.shape[axis], self.scales[axis]
        index = np.arange(count, dtype=np.float64)
        if self.coordinates == "align_corners":
            position = index * (size - 1) / max(count - 1, 1)
        elif self.coordinates == "asymmetric":
            position = index / scale
        elif self.coordinates == "tf_half_pixel_for_nn":
            position = (index + 0.5) / scale
        elif self.coordinates == "half_pixel_symmetric":
            position = (index + 0.5 - count / 2) / scale + size / 2 - 0.5
        elif self.coordinates == "pytorch_half_pixel" and count == 1:
            position = index
        else:
            position = (index + 0.5) / scale - 0.5
        return np.round(position, 9)  # What is a whole or half number on paper must round as one.

    def _rounded(self, position: Array) -> Array:
        shift = 0.5 if self.rounding.startswith("round") else 0.0
        upward = self.rounding in ("ceil", "round_prefer_floor")
        return np.asarray(np.ceil(position - shift) if upward else np.floor(position + shift))

    def reference(self, *inputs: Array) -> Array:
        result = inputs[0]
        for axis in self.changed_axes(result.shape):
            indices, weights = self.taps(axis, result.shape[axis])
            taken = np.moveaxis(result, axis, -1)[..., indices]
            mixed = taken[..., 0] if self.mode == "nearest" else (taken * weights).sum(-1)
            result = np.moveaxis(mixed, -1, axis)
        return result.astype(inputs[0].dtype)
