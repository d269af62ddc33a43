"""Ops that move elements without changing them. Most cost nothing: the plan turns them into strides."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pvp.nn.errors import ShapeError
from pvp.nn.ops.base import Array, Op, Shape, TensorType, broadcast_shapes, require, show_shape
from pvp.nn.ops.windows import Pads

PadMode = Literal["constant", "edge", "reflect", "wrap"]


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        if math.prod(self.shape) != x.size or min(self.shape, default=0) < 0:
            raise ShapeError(f"{show_shape(x.shape)} cannot be reshaped to {list(self.shape)}")
        return TensorType(self.shape, x.dtype)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.shape)


@dataclass(frozen=True)
class Transpose(Op):
    axes: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        if sorted(self.axes) != list(range(len(x.shape))):
            raise ShapeError(f"{list(self.axes)} is not an order of {len(x.shape)} axes")
        return TensorType(tuple(x.shape[axis] for axis in self.axes), x.dtype)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.axes)


@dataclass(frozen=True)
class Slice(Op):
    """The indices that are kept, for every axis."""

    ranges: tuple[range, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(tuple(map(len, self.ranges)), inputs[0].dtype)

    def reference(self, *inputs: Array) -> Array:
        kept = (
            slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in self.ranges
        )
        return inputs[0][*kept, ...]


@dataclass(frozen=True)
class Broadcast(Op):
    shape: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        if min(self.shape, default=0) < 0 or broadcast_shapes(x.shape, self.shape) != self.shape:
            raise ShapeError(f"{show_shape(x.shape)} cannot be stretched to {show_shape(self.shape)}")
        return TensorType(self.shape, x.dtype)

    def reference(self, *inputs: Array) -> Array:
        return np.broadcast_to(inputs[0], self.shape)


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        rest = {(len(x.shape), x.shape[: self.axis], x.shape[self.axis + 1 :], x.dtype) for x in inputs}
        if len(rest) != 1:
            raise ShapeError(f"{' and '.join(map(str, inputs))} cannot be joined on axis {self.axis}")
        _, before, after, dtype = rest.pop()
        return TensorType((*before, sum(x.shape[self.axis] for x in inputs), *after), dtype)

    def reference(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)


@dataclass(frozen=True)
class Pad(Op):
    pads: Pads
    mode: PadMode = "constant"
    fill: float = 0.0

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        require(len(self.pads) == len(x.shape), f"{len(x.shape)} axes need that many pairs of pads")
        filled = all(size or not any(pad) for size, pad in zip(x.shape, self.pads))
        require(filled or self.mode == "constant", "an empty axis has nothing to pad with")
        return TensorType(tuple(size + sum(pad) for size, pad in zip(x.shape, self.pads)), x.dtype)

    def reference(self, *inputs: Array) -> Array:
        if self.mode == "constant":
            return np.pad(inputs[0], self.pads, constant_values=self.fill)
        return np.pad(inputs[0], self.pads, self.mode)


@dataclass(frozen=True)
class Take(Op):
    """Inputs: x, and integer indices into `axis`, which count from the end when negative."""

    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        x, indices = inputs
        require(indices.dtype.kind in "iu", f"indices must be integers, not {indices.dtype}")
        return TensorType((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]), x.dtype)

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(np.take(inputs[0], inputs[1], self.axis))
