"""The element types of results. They are NumPy's, except that floats do not become float64 unasked."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeIs

import numpy as np

from pvp.nn.ops import FLOAT32

if TYPE_CHECKING:
    from pvp.nn.graph import Operand, Value


def is_value(x: object) -> TypeIs[Value]:
    return hasattr(x, "graph")  # The class's own module imports this one.


def floating(x: Any) -> Any:
    return x.astype(FLOAT32) if is_value(x) and x.dtype.kind != "f" else x


def common_dtype(operands: Sequence[Operand]) -> np.dtype[Any]:
    """Python's numbers adapt to the others, and arrays adapt to a value of floats."""
    given: list[Any] = [
        x.dtype if is_value(x) else x if type(x) in (int, float) else np.asarray(x).dtype for x in operands
    ]
    kinds = {np.result_type(x).kind for x in given}
    if not kinds <= set("biuf"):
        raise TypeError("values mix only with real numbers, and with arrays of them")
    if "f" not in kinds:
        return np.result_type(*given)
    values = [x.dtype for x in operands if is_value(x)]
    if np.dtype(np.float64) in values:
        return np.dtype(np.float64)
    return np.dtype(np.float16) if np.float16 in values and np.result_type(*values) == np.float16 else FLOAT32


def reduced_dtype(kind: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "f" or kind in ("max", "min"):
        return dtype
    return FLOAT32 if kind == "mean" else np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
