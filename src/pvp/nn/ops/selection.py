"""Ops that find the best or the marked elements, and say where they are."""

import math
from dataclasses import dataclass

import numpy as np

from pvp.nn.ops.base import UNKNOWN, Array, Op, TensorType, require
from pvp.nn.ops.detection import suppression_by_group
from pvp.nn.ops.windows import Pool

INT64 = np.dtype(np.int64)


@dataclass(frozen=True)
class ArgMax(Op):
    """The first position of the largest, or else the smallest. The axis stays, with size 1."""

    axis: int
    largest: bool = True

    def infer(self, *inputs: TensorType) -> TensorType:
        shape = inputs[0].shape
        require(shape[self.axis] > 0, f"axis {self.axis} is empty")
        return TensorType((*shape[: self.axis], 1, *shape[self.axis + 1 :]), INT64)

    def reference(self, *inputs: Array) -> Array:
        return np.asarray((np.argmax if self.largest else np.argmin)(inputs[0], self.axis, keepdims=True))


@dataclass(frozen=True)
class TopK(Op):
    """The values and their positions, best first. Of equals, the earlier comes first."""

    count: int
    axis: int
    largest: bool = True

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        (x,) = inputs
        require(0 <= self.count <= x.shape[self.axis], f"axis {self.axis} has no {self.count} elements")
        shape = (*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :])
        return TensorType(shape, x.dtype), TensorType(shape, INT64)

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        rows = np.moveaxis(inputs[0], self.axis, -1)
        keys = (-rows if rows.dtype.kind == "f" else ~rows) if self.largest else rows
        positions = np.moveaxis(_first_in_order(keys, self.count), -1, self.axis)
        return np.take_along_axis(inputs[0], positions, self.axis), positions


def _first_in_order(keys: Array, count: int) -> Array:
    """The start of a stable argsort of the last axis. Detectors want only a few of very many."""
    if not 0 < 8 * count < keys.shape[-1] or keys.shape[-1] < 1024:
        return np.argsort(keys, kind="stable")[..., :count]
    positions = np.empty((*keys.shape[:-1], count), INT64)
    for row in np.ndindex(keys.shape[:-1]):
        candidates = np.flatnonzero(~(keys[row] > np.partition(keys[row], count - 1)[count - 1]))
        positions[row] = candidates[np.argsort(keys[row][candidates], kind="stable")[:count]]
    return positions


@dataclass(frozen=True)
class ArgMaxPool(Op):
    """Where in its flattened channel each window's first maximum is."""

    pool: Pool

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(self.pool.infer(*inputs).shape, INT64)

    def reference(self, *inputs: Array) -> Array:
        (x,) = inputs
        window, largest = self.pool.full_window(x.shape[2:]), self.pool.reference(x)
        places = np.arange(math.prod(x.shape[2:])).reshape(1, 1, *x.shape[2:])
        found = np.full(largest.shape, -1, INT64)
        for (_, patch), (_, place) in zip(window.slide(x, 0), window.slide(places, -1)):
            np.copyto(found, place, where=(found < 0) & ~(patch < largest))
        return found


@dataclass(frozen=True)
class NonZero(Op):
    """The positions of the elements that are not zero: one row for each axis."""

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType((len(inputs[0].shape), UNKNOWN), INT64)

    def reference(self, *inputs: Array) -> Array:
        return np.argwhere(inputs[0]).T


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """Inputs: boxes (batch, count, 4) and scores (batch, classes, count). Rows of (image, class, box).

    A box is two opposite corners, or if `centered` a centre and a size. Each class of each image keeps at
    most `limit` of those that score above `threshold`, best first, and drops any whose intersection over
    union with a kept one is above `overlap`.
    """

    limit: int
    overlap: float
    threshold: float = -math.inf
    centered: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        boxes, scores = inputs
        fits = len(scores.shape) == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
        require(fits, f"boxes {boxes} do not match scores {scores}")
        return TensorType((UNKNOWN, 3), INT64)

    def reference(self, *inputs: Array) -> Array:
        boxes, scores = inputs
        passing = np.flatnonzero(scores > self.threshold)
        passing = passing[np.lexsort((-scores.take(passing), passing // scores.shape[2]))]
        groups, box = np.divmod(passing, scores.shape[2])
        image, label = np.divmod(groups, scores.shape[1])
        a, b = boxes[image, box, :2], boxes[image, box, 2:]
        a, b = (a - b / 2, a + b / 2) if self.centered else (a, b)
        corners = np.concatenate([np.minimum(a, b), np.maximum(a, b)], -1)
        kept = suppression_by_group(corners, groups, self.overlap, max(self.limit, 0))
        return np.stack([image, label, box], 1, dtype=INT64)[kept]
