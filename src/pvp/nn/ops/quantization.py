"""Between real numbers and 8-bit steps, with one scale for a whole tensor: x = (q - zero) · scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pvp.nn.ops.base import Array, Op, TensorType


@dataclass(frozen=True)
class Quantize(Op):
    """Ties round to even, and what is out of range saturates."""

    scale: float
    zero: int
    dtype: np.dtype[Any]

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].shape, self.dtype)

    def reference(self, *inputs: Array) -> Array:
        steps, limits = np.rint(inputs[0] / np.float32(self.scale)) + self.zero, np.iinfo(self.dtype)
        return np.asarray(np.clip(steps, limits.min, limits.max), self.dtype)


@dataclass(frozen=True)
class Dequantize(Op):
    scale: float
    zero: int

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].shape)

    def reference(self, *inputs: Array) -> Array:
        return (inputs[0].astype(np.float32) - self.zero) * np.float32(self.scale)
