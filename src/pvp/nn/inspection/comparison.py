"""How far one result is from another."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pvp.nn.model import LayerCall
from pvp.nn.ops import Array, TensorType
from pvp.nn.trace import fold_constant_layers

TOLERANCE = 1e-4
TOLERANCES = {"fp32": TOLERANCE, "bf16": 2e-2, "int8": 5e-3}  # The last allows one step in 255.

# Rounding leaves about this much in a result that should be all zeros.
_NOISE_FLOOR = 1e-6


class Difference(NamedTuple):
    error: float  # The largest, as a share of the largest expected value.
    where: str  # Reads as "... is 0.5 at [0, 2], not 0.25".


def difference(actual: Array, expected: Array, *, bytes_are_steps: bool = False) -> Difference:
    """Infinities and NaNs in the same places are equal. Steps differ by a share of the 255 that there are."""
    if (actual.shape, actual.dtype.kind) != (expected.shape, expected.dtype.kind):
        found, wanted = (TensorType(x.shape, x.dtype) for x in (actual, expected))
        return Difference(math.inf, f"is {found}, not {wanted}")
    same = (actual == expected) | ((actual != actual) & (expected != expected))
    if same.all():
        return Difference(0.0, "")
    with np.errstate(all="ignore"):
        gaps = np.where(same, 0, np.abs(np.subtract(actual, expected, dtype=np.float64)))
    place = np.unravel_index(np.argmax(gaps), gaps.shape)  # A NaN counts as the largest.
    where = f"is {actual[place].item():.7g} at {list(map(int, place))}, not {expected[place].item():.7g}"
    if bytes_are_steps and actual.dtype in (np.int8, np.uint8):
        return Difference(float(gaps[place]) / 255, where)
    if actual.dtype.kind != "f" or not np.isfinite(gaps[place]):
        return Difference(math.inf, where)
    largest = float(np.abs(expected[np.isfinite(expected)]).max())
    rounding = float(np.finfo(np.float16).eps) * largest if actual.dtype == np.float16 else 0.0
    return Difference(max(float(gaps[place]) - rounding, 0) / (largest + _NOISE_FLOOR / TOLERANCE), where)


def evaluated(call: LayerCall, blobs: Mapping[str, Array]) -> dict[str, Array]:
    """One layer's outputs, by the ops' NumPy references."""
    results = fold_constant_layers([call], {name: blobs[name] for name in call.inputs if name})[1]
    return {name: results[name] for name in call.outputs if name}
