"""Ops that sum, or otherwise combine, along axes."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pvp.nn.ops.base import Array, Op, Shape, TensorType, broadcast_shapes, require

Reduction = Literal["sum", "mean", "max", "min", "prod"]


@dataclass(frozen=True)
class MatMul(Op):
    """NumPy's matmul, for operands of two or more axes."""

    def infer(self, *inputs: TensorType) -> TensorType:
        a, b = inputs
        if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2] or a.dtype != b.dtype:
            require(False, f"matrices {a} and {b} cannot be multiplied")
        return TensorType((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0] @ inputs[1])


@dataclass(frozen=True)
class Reduce(Op):
    """The reduced axes stay, with size 1."""

    kind: Reduction
    axes: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        return TensorType(tuple(1 if i in self.axes else size for i, size in enumerate(x.shape)), x.dtype)

    def reference(self, *inputs: Array) -> Array:
        (x,) = inputs
        if self.kind in ("max", "min"):
            return np.asarray(getattr(x, self.kind)(self.axes, keepdims=True, initial=self._neutral(x)))
        wide = np.float64 if x.dtype.kind == "f" else None
        total = (x.prod if self.kind == "prod" else x.sum)(self.axes, wide, keepdims=True)
        if self.kind == "mean":
            total = total / math.prod(x.shape[axis] for axis in self.axes)
        return np.asarray(total).astype(x.dtype)

    def _neutral(self, x: Array) -> float:
        ends: tuple[float, float] = (-np.inf, np.inf) if x.dtype.kind == "f" else (False, True)
        if x.dtype.kind in "iu":
            ends = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        return ends[self.kind == "min"]


@dataclass(frozen=True)
class Softmax(Op):
    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        return inputs[0]

    def reference(self, *inputs: Array) -> Array:
        (x,) = inputs
        powers = np.exp(x - x.max(self.axis, keepdims=True, initial=-np.inf))
        return np.asarray(powers / powers.sum(self.axis, keepdims=True))


@dataclass(frozen=True)
class CumSum(Op):
    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        return inputs[0]

    def reference(self, *inputs: Array) -> Array:
        return np.cumsum(inputs[0], self.axis, inputs[0].dtype)
