"""Ops that read an image at places which another tensor gives."""

import itertools
import math
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from pvp.nn.ops.base import Array, Op, Shape, TensorType, require
from pvp.nn.ops.resize import Interpolation, cubic_weights


@dataclass(frozen=True)
class GridSample(Op):
    """Inputs: x, and a grid whose last axis holds positions from -1 to 1, the last axis of x first."""

    mode: Interpolation = "linear"
    outside: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False
    in_pixels: bool = False  # Whether positions are pixel indices instead.

    def infer(self, *inputs: TensorType) -> TensorType:
        x, grid = inputs
        rank = len(x.shape)
        fits = len(grid.shape) == rank > 2 and grid.shape[0] == x.shape[0] and grid.shape[-1] == rank - 2
        require(fits, f"grid {grid} does not fit {x}")
        return TensorType((*x.shape[:2], *grid.shape[1:-1]), x.dtype)

    def reference(self, *inputs: Array) -> Array:
        x, grid = inputs
        sizes = x.shape[2:]
        taps = [self._taps(grid[..., -1 - axis], size) for axis, size in enumerate(sizes)]
        total = np.zeros((*x.shape[:2], *grid.shape[1:-1]), np.result_type(x, grid))
        for corner in itertools.product(*taps):
            indices, weights = zip(*corner)
            places, weight = np.ravel_multi_index(indices, sizes), reduce(np.multiply, weights)
            for image, planes in enumerate(x.reshape(*x.shape[:2], math.prod(sizes))):
                total[image] += planes.take(places[image], 1) * weight[image]
        return total.astype(x.dtype, copy=False)

    def _taps(self, position: Array, size: int) -> list[tuple[Array, Array]]:
        """The indices that each position reads on one axis, with their weights."""
        span = size - 1 if self.align_corners else size
        position = position if self.in_pixels else (position * span + (size - 1)) / 2
        position = np.clip(np.nan_to_num(position), -1e9, 1e9)
        if self.mode == "cubic":
            indices = [np.floor(position) + step for step in range(-1, 3)]
            weights = [cubic_weights(np.abs(index - position), -0.75) for index in indices]
            indices = [self._inside(index, size) for index in indices]
        elif self.mode == "linear":
            position = self._inside(position, size)
            indices = [np.floor(position), np.floor(position) + 1]
            weights = [indices[1] - position, position - indices[0]]
        else:
            indices, weights = [np.rint(self._inside(position, size))], [np.ones_like(position)]
        clipped = [np.clip(index, 0, size - 1) for index in indices]
        return [(at.astype(np.intp), w * (at == index)) for at, index, w in zip(clipped, indices, weights)]

    def _inside(self, position: Array, size: int) -> Array:
        if self.outside == "reflection":
            low, span = (0.0, size - 1) if self.align_corners else (-0.5, size)
            position = low + span - np.abs(np.mod(position - low, max(2 * span, 1)) - span)
        return position if self.outside == "zeros" else np.asarray(np.clip(position, 0, size - 1))


def _pooled_type(x: TensorType, regions: TensorType, columns: int, size: Shape) -> TensorType:
    require(len(x.shape) == 4, "the input must have 4 axes")
    require(regions.shape[1:] == (columns,), f"regions must be rows of {columns} numbers, not {regions}")
    return TensorType((regions.shape[0], x.shape[1], *size), x.dtype)


@dataclass(frozen=True)
class RoiPool(Op):
    """Inputs: x, and rows of (image, x1, y1, x2, y2). The maximum in each cell of a grid over each region."""

    size: Shape
    scale: float = 1.0

    def infer(self, *inputs: TensorType) -> TensorType:
        return _pooled_type(inputs[0], inputs[1], 5, self.size)

    def reference(self, *inputs: Array) -> Array:
        x, regions = inputs
        pixels = np.ascontiguousarray(np.moveaxis(x, 1, -1))
        result = np.zeros((len(regions), *self.size, x.shape[1]), x.dtype)
        scaled = regions[:, 1:] * np.float32(self.scale)
        corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int64).tolist()
        for pooled, image, (left, top, right, bottom) in zip(result, regions[:, 0].astype(int), corners):
            columns = _cells(left, right, self.size[1])
            for row, rows in zip(pooled, _cells(top, bottom, self.size[0])):
                if (band := pixels[image, rows]).size:
                    strip = band.max(0)
                    row[:] = [strip[cell].max(0) if len(strip[cell]) else row[0] * 0 for cell in columns]
        return np.moveaxis(result, -1, 1)


def _cells(first: int, last: int, count: int) -> list[slice]:
    edges = np.arange(count + 1, dtype=np.float32) * (
        np.float32(max(last - first + 1, 1)) / np.float32(count)
    )
    return [
        slice(max(first + math.floor(a), 0), max(first + math.ceil(b), 0))
        for a, b in itertools.pairwise(edges)
    ]


@dataclass(frozen=True)
class RoiAlign(Op):
    """Inputs: x, rows of (x1, y1, x2, y2), and each row's image. Bilinear samples, pooled in a grid.

    A cell has `samples` a side, or with 0 one for each pixel. If `centered`, pixels lie at halves.
    """

    size: Shape
    scale: float = 1.0
    samples: int = 0
    mode: Literal["avg", "max"] = "avg"
    centered: bool = True

    def infer(self, *inputs: TensorType) -> TensorType:
        x, regions, images = inputs
        require(images.shape == regions.shape[:1], "each region needs the index of its image")
        return _pooled_type(x, regions, 4, self.size)

    def reference(self, *inputs: Array) -> Array:
        x, regions, images = inputs
        pixels = np.ascontiguousarray(np.moveaxis(x, 1, -1))
        result = np.zeros((len(regions), *self.size, x.shape[1]), x.dtype)
        corners = np.nan_to_num(regions * np.float32(self.scale) - 0.5 * self.centered)
        for pooled, image, (left, top, right, bottom) in zip(result, images, corners):
            rows, down = self._taps(top, bottom, self.size[0], x.shape[2])
            columns, across = self._taps(left, right, self.size[1], x.shape[3])
            if rows.size and columns.size:
                patch = pixels[image, rows[:, None, :, None], columns[None, :, None, :]]
                weights = (down[:, None, :, None] * across[None, :, None, :]).astype(x.dtype)
                if self.mode == "max":
                    pooled[:] = (patch * weights[..., None]).max((2, 3))
                else:
                    flat = patch.reshape(*self.size, -1, x.shape[1])
                    pooled[:] = (weights.reshape(*self.size, 1, -1) @ flat)[:, :, 0] * (4 / flat.shape[2])
        return np.moveaxis(result, -1, 1)

    def _taps(self, first: float, last: float, cells: int, size: int) -> tuple[Array, Array]:
        """For each cell on one axis, the two pixels around each of its samples, and their weights."""
        step = (last - first if self.centered else max(last - first, 1)) / cells
        count = min(self.samples or max(math.ceil(step), 0), 4 * size)  # More would all fall outside.
        position = first + (np.arange(cells)[:, None] + (np.arange(count) + 0.5) / count) * step
        inside = (position >= -1) & (position <= size)
        position = np.clip(position, 0, size - 1)
        low = position.astype(np.intp)
        indices = np.hstack([low, np.minimum(low + 1, size - 1)])
        return indices, np.hstack([(low + 1 - position) * inside, (position - low) * inside])
