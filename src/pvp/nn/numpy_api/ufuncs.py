"""NumPy's functions of each element, which Python's operators stand for too."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pvp.nn.numpy_api.promotion import common_dtype, floating
from pvp.nn.ops.elementwise import FUNCTIONS

if TYPE_CHECKING:
    from pvp.nn.builder import Builder
    from pvp.nn.graph import Operand, Value

_NAMES = {function: name for name, function in FUNCTIONS.items() if isinstance(function, np.ufunc)}


def call_ufunc(graph: Builder, ufunc: np.ufunc, *operands: Operand) -> Value:
    if spelt := _SPELT.get(ufunc):
        return spelt(graph, *operands)
    if ufunc not in _NAMES:
        raise needs_an_array(ufunc.__name__)
    return graph.elementwise(_NAMES[ufunc], *operands)


def needs_an_array(name: str, advice: str = "Say it with other functions") -> TypeError:
    return TypeError(
        f"this use of np.{name} needs an array, and `lower` has values. {advice}, or else give the layer"
        " a `forward` in place of `lower`"
    )


def _compared(graph: Builder, function: str, *operands: Any) -> Value:
    """A byte can be compared with 300, though it cannot be added to it."""
    if graph.follows_numpy and (dtype := common_dtype(operands)).kind in "iu":
        limits = np.iinfo(dtype)
        operands = tuple(
            np.int64(x) if type(x) is int and not limits.min <= x <= limits.max else x for x in operands
        )
    return graph.elementwise(function, *operands)


def _bitwise(graph: Builder, for_flags: str, for_integers: str, *operands: Operand) -> Value:
    """On flags the two are the same, and the logical one has a kernel."""
    return graph.elementwise(for_flags if common_dtype(operands).kind == "b" else for_integers, *operands)


def _numbers(graph: Builder, *operands: Operand) -> list[Value]:
    """For the functions that count flags as int8."""
    dtype = common_dtype(operands)
    return [graph.constant(x, np.int8 if dtype.kind == "b" else dtype) for x in operands]


def _divide(graph: Builder, a: Operand, b: Operand) -> Value:
    if graph.follows_numpy and common_dtype((a, b)).kind == "f":
        return graph.elementwise("divide", a, b)
    return graph.elementwise("divide", floating(a), floating(b))


def _floor_divide(graph: Builder, *operands: Operand) -> Value:
    a, b = _numbers(graph, *operands)
    if a.dtype.kind == "f":
        raise needs_an_array("floor_divide", "For floats, write np.floor(a / b)")
    rounded_up = ~graph.elementwise("equal", a % b, graph.elementwise("fmod", a, b))
    return graph.elementwise("divide", a, b) - rounded_up.astype(a.dtype)


def _power(graph: Builder, x: Operand, exponent: Operand) -> Value:
    if graph.follows_numpy:
        x, exponent = _numbers(graph, x, exponent)
        if x.dtype.kind == "i" and exponent.constant is not None and (exponent.constant < 0).any():
            raise ValueError("integers have no negative powers: write x.astype(np.float32) first")
    return graph.elementwise("power", x, exponent)


def _square(graph: Builder, operand: Operand) -> Value:
    (x,) = _numbers(graph, operand)
    return x * x


_SPELT: dict[np.ufunc, Callable[..., Value]] = {
    np.matmul: lambda graph, a, b: graph.matmul(a, b),
    np.divide: _divide,
    np.floor_divide: _floor_divide,
    np.power: _power,
    np.square: _square,
    np.positive: lambda graph, x: x,
    np.isinf: lambda graph, x: graph.elementwise("equal", abs(floating(x)), np.inf),
    np.isfinite: lambda graph, x: abs(floating(x)) < np.inf,
    np.equal: lambda graph, a, b: _compared(graph, "equal", a, b),
    np.not_equal: lambda graph, a, b: graph.elementwise("not", _compared(graph, "equal", a, b)),
    np.less: lambda graph, a, b: _compared(graph, "less", a, b),
    np.less_equal: lambda graph, a, b: _compared(graph, "less_equal", a, b),
    np.greater: lambda graph, a, b: _compared(graph, "less", b, a),
    np.greater_equal: lambda graph, a, b: _compared(graph, "less_equal", b, a),
    np.bitwise_and: lambda graph, a, b: _bitwise(graph, "and", "bitwise_and", a, b),
    np.bitwise_or: lambda graph, a, b: _bitwise(graph, "or", "bitwise_or", a, b),
    np.bitwise_xor: lambda graph, a, b: _bitwise(graph, "xor", "bitwise_xor", a, b),
    np.invert: lambda graph, x: _bitwise(graph, "not", "invert", x),
}
