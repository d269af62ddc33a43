"""Ops that read or write the places which a tensor of indices names. Negative ones count from the end."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pvp.nn.ops.base import Array, Op, Shape, TensorType, require

Combining = Literal["none", "add", "mul", "max", "min"]
_COMBINERS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _check_along(x: TensorType, indices: TensorType, axis: int) -> None:
    within = all(i == axis or n <= size for i, (n, size) in enumerate(zip(indices.shape, x.shape)))
    fits = indices.dtype.kind in "iu" and len(indices.shape) == len(x.shape) and within
    require(fits, f"indices {indices} do not fit {x}")


def _places_along(indices: Array, axis: int) -> tuple[Array, ...]:
    places = np.indices(indices.shape, sparse=True)
    return (*places[:axis], indices, *places[axis + 1 :])


def _shape_at(x: TensorType, indices: TensorType, batch_axes: int) -> Shape:
    require(indices.dtype.kind in "iu" and len(indices.shape) > batch_axes, f"{indices} cannot be indices")
    named = batch_axes + indices.shape[-1]
    require(named <= len(x.shape), f"indices {indices} name more axes than {x} has")
    return indices.shape[:-1] + x.shape[named:]


def _places_at(indices: Array, batch_axes: int) -> tuple[Array, ...]:
    return (*np.indices(indices.shape[:-1], sparse=True)[:batch_axes], *np.moveaxis(indices, -1, 0))


def _scattered(x: Array, places: tuple[Array, ...], updates: Array, combining: Combining) -> Array:
    result = np.array(x, order="C")
    if combining == "none":
        result[places] = updates
    else:
        _COMBINERS[combining].at(result, places, updates)
    return result


@dataclass(frozen=True)
class TakeAlong(Op):
    """Inputs: x, and indices of the same rank, each of which replaces its own position on `axis`."""

    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        x, indices = inputs
        _check_along(x, indices, self.axis)
        return TensorType(indices.shape, x.dtype)

    def reference(self, *inputs: Array) -> Array:
        taken: Array = inputs[0][_places_along(inputs[1], self.axis)]
        return taken


@dataclass(frozen=True)
class TakeAt(Op):
    """Inputs: x, and indices whose last axis holds positions in the axes of x after the batch axes."""

    batch_axes: int = 0

    def infer(self, *inputs: TensorType) -> TensorType:
        x, indices = inputs
        return TensorType(_shape_at(x, indices, self.batch_axes), x.dtype)

    def reference(self, *inputs: Array) -> Array:
        taken: Array = inputs[0][_places_at(inputs[1], self.batch_axes)]
        return taken


@dataclass(frozen=True)
class ScatterAlong(Op):
    """Inputs: x, indices and updates. A copy of x with the updates where `TakeAlong` would read."""

    axis: int
    combining: Combining = "none"

    def infer(self, *inputs: TensorType) -> TensorType:
        x, indices, updates = inputs
        _check_along(x, indices, self.axis)
        require(updates.shape == indices.shape, f"updates {updates} do not match indices {indices}")
        return x

    def reference(self, *inputs: Array) -> Array:
        x, indices, updates = inputs
        return _scattered(x, _places_along(indices, self.axis), updates, self.combining)


@dataclass(frozen=True)
class ScatterAt(Op):
    """Inputs: x, indices and updates. A copy of x with the updates where `TakeAt` would read."""

    combining: Combining = "none"

    def infer(self, *inputs: TensorType) -> TensorType:
        x, indices, updates = inputs
        require(
            updates.shape == _shape_at(x, indices, 0), f"updates {updates} do not match indices {indices}"
        )
        return x

    def reference(self, *inputs: Array) -> Array:
        x, indices, updates = inputs
        return _scattered(x, _places_at(indices, 0), updates, self.combining)
