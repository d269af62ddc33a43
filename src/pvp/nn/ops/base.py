"""What every op provides: a shape rule, and a NumPy reference that is the oracle for all kernels."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pvp.nn.errors import InputError, ShapeError

Array = NDArray[Any]
Shape = tuple[int, ...]
FLOAT32 = np.dtype(np.float32)

# Stands for a size that depends on the data, such as a number of detections.
UNKNOWN = -1


class TensorType(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any] = FLOAT32

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{show_shape(self.shape)}"


@dataclass(frozen=True)
class Op:
    """An operation and its attributes. One that has no kernel runs as its reference."""

    def infer(self, *inputs: TensorType) -> TensorType | tuple[TensorType, ...]:
        """The type of the result, or a plain tuple of types. Raises `ShapeError`."""
        raise NotImplementedError

    def reference(self, *inputs: Any) -> Array | tuple[Array, ...]:
        raise NotImplementedError

    def output_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        inferred = self.infer(*inputs)
        return (inferred,) if isinstance(inferred, TensorType) else inferred

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        try:
            with np.errstate(all="ignore"):  # Infinities and NaNs are results, as they are in kernels.
                results = self.reference(*inputs)
        except IndexError as error:
            raise InputError(f"the net computed an index that is out of range: {error}") from None
        return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))


def show_shape(shape: tuple[int | None, ...]) -> str:
    return "[" + ", ".join("?" if size in (None, UNKNOWN) else str(size) for size in shape) + "]"


def require(condition: object, message: str) -> None:
    if not condition:
        raise ShapeError(message)


def checked_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} does not exist in a tensor of {rank} axes")
    return int(axis) % rank


def broadcast_shapes(*shapes: Shape) -> Shape:
    if len(set(shapes) - {()}) <= 1:
        return max(shapes)
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(f"shapes {' and '.join(map(show_shape, shapes))} do not broadcast") from None
