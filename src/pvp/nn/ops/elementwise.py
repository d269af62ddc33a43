"""Functions of single elements, with NumPy's broadcasting."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from pvp.nn.errors import ShapeError
from pvp.nn.ops.base import Array, Op, TensorType, broadcast_shapes, require


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _divide(a: Array, b: Array) -> Any:
    """Integers round toward zero, as in C."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(x: Array, y: Array) -> Any:
    """NumPy refuses negative powers of integers, which round toward zero here."""
    negative = x.dtype.kind != "f" and (y < 0).any()
    return (np.float_power if negative else np.power)(x, y).astype(x.dtype)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
    "power": _power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mod": np.mod,
    "fmod": np.fmod,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "negative": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "erf": _erf,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "expm1": np.expm1,
    "log1p": np.log1p,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "equal": np.equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
    "not": np.logical_not,
    "isnan": np.isnan,
    "invert": np.invert,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "left_shift": np.left_shift,
    "right_shift": np.right_shift,
    "where": np.where,
}


@cache
def _result_dtype(function: str, *dtypes: np.dtype[Any]) -> np.dtype[Any]:
    try:
        return np.result_type(FUNCTIONS[function](*(np.empty(0, dtype) for dtype in dtypes)))
    except TypeError:
        raise ShapeError(f"{function} cannot take {' and '.join(map(str, dtypes))}") from None


@dataclass(frozen=True)
class Elementwise(Op):
    function: str

    def infer(self, *inputs: TensorType) -> TensorType:
        alike = {"where": inputs[1:], "power": inputs[:1]}.get(self.function, inputs)
        if len({x.dtype for x in alike}) > 1:
            require(False, f"{self.function} needs one element type, not {' and '.join(map(str, alike))}")
        shape = broadcast_shapes(*(x.shape for x in inputs))
        return TensorType(shape, _result_dtype(self.function, *(x.dtype for x in inputs)))

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(FUNCTIONS[self.function](*inputs))


@dataclass(frozen=True)
class Cast(Op):
    dtype: np.dtype[Any]

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].shape, self.dtype)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].astype(self.dtype)
