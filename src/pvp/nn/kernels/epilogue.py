"""The one way that results leave a kernel: through a formula, into a channels-last tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from pvp.nn.codegen import vector_math
from pvp.nn.codegen.values import Index, Vector
from pvp.nn.formula import Formula
from pvp.nn.kernels.base import KernelCode

VECTOR_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "multiply_add": Vector.fma,
    "maximum": Vector.at_least,
    "minimum": Vector.at_most,
    "relu": lambda x: x.at_least(0),
    "prelu": lambda x, slope: (x < 0).select(x * slope, x),
    "negative": operator.neg,
    "abs": abs,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "exp": vector_math.exp,
    "log": vector_math.log,
    "erf": vector_math.erf,
    "tanh": vector_math.tanh,
    "sigmoid": lambda x: vector_math.sigmoid_times(x, 1),
    "sigmoid_times": vector_math.sigmoid_times,
    "softplus": vector_math.softplus,
    "round": vector_math.nearest,
    "floor": vector_math.floor,
    "ceil": lambda x: -vector_math.floor(-x),
    "equal": Vector.equals,
    "less": operator.lt,
    "less_equal": operator.le,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "where": lambda flag, then, otherwise: flag.select(then, otherwise),
    "flag_to_float": lambda flag: flag.select(flag.code.constant(1), 0),
    "byte_to_float": lambda x: x,  # Bytes are converted as they are loaded.
}


class Operand(NamedTuple):
    """Strides of a formula's input, each 0 where it is broadcast."""

    pixel_stride: int
    channel_stride: int


class Epilogue(NamedTuple):
    """The formula's first input is the kernel's result. Pixels are counted across rows and images."""

    formula: Formula
    operands: tuple[Operand, ...]
    pixel_stride: int

    def store(self, code: KernelCode, result: Vector, pixel: Index, channel: Index, count: Index) -> None:
        inputs = [result]
        for i, operand in enumerate(self.operands):
            address = code.pointer(f"operand{i}")
            if operand.pixel_stride:
                address += pixel * operand.pixel_stride
            if operand.channel_stride:
                inputs.append(code.load(address + channel, count, fixed=True))
            else:
                inputs.append(code.broadcast(address, fixed=True))
        destination = code.pointer("out") + pixel * self.pixel_stride + channel
        code.store(destination, self.formula.evaluate(VECTOR_FUNCTIONS, inputs), count)
