"""The one way that results leave a kernel: through a formula, into a channels-last tensor."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

from pvp.nn.codegen import vector_math
from pvp.nn.codegen.values import Index, Register, Vector
from pvp.nn.formula import Formula
from pvp.nn.kernels.base import KernelCode
from pvp.nn.kernels.elements import Element, to_byte, to_float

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
    "byte_to_float": to_float,
    "to_byte": to_byte,
}
_AT_ONCE = 6  # Vectors through a long formula. The best of 2 to 12 for SiLU, on Zen 3.
_POLYNOMIALS = {"exp", "log", "erf", "tanh", "sigmoid", "sigmoid_times", "softplus"}


def is_long(formula: Formula) -> bool:
    return any(step.function in _POLYNOMIALS for step in formula.steps)


class Output(NamedTuple):
    result: Register
    pixel: Index
    channel: Index
    lanes: Index


class Operand(NamedTuple):
    """Strides of a formula's input, each 0 where it is broadcast."""

    pixel_stride: int
    channel_stride: int
    element: Element


class Epilogue(NamedTuple):
    """The formula's first input is the kernel's result. Pixels are counted across rows and images."""

    formula: Formula
    operands: tuple[Operand, ...]
    pixel_stride: int
    element: Element

    def store(self, code: KernelCode, outputs: Sequence[Output]) -> None:
        """In their order. Older x86 cores look too few steps ahead to overlap long formulas by themselves."""
        at_once = _AT_ONCE if is_long(self.formula) and code.target.name in ("avx2", "sse") else 1
        for group in batched(outputs, at_once, strict=False):
            inputs = [[output.result, *self._operands(code, output)] for output in group]
            values = code.interleaved([partial(self.formula.evaluate, VECTOR_FUNCTIONS, x) for x in inputs])
            for (_, pixel, channel, count), value in zip(group, values):
                destination = code.pointer("out", self.element.ir) + pixel * self.pixel_stride + channel
                self.element.store(destination, value, count)

    def _operands(self, code: KernelCode, output: Output) -> Iterator[Register]:
        for i, operand in enumerate(self.operands):
            address = code.pointer(f"operand{i}", operand.element.ir)
            if operand.pixel_stride:
                address += output.pixel * operand.pixel_stride
            if operand.channel_stride:
                yield operand.element.load(address + output.channel, output.lanes, fixed=True)
            else:
                single = operand.element.load_raw(address, 1, None, fixed=True)
                yield operand.element.widen(code.shuffle([single], [0] * code.lanes))

    def prefetch(self, code: KernelCode, pixel: Index, channel: Index) -> None:
        """Ask early for the lines that `store` will touch at this place."""
        for i, x in enumerate(self.operands):
            if x.pixel_stride and x.channel_stride:
                operand = code.pointer(f"operand{i}", x.element.ir)
                code.prefetch(operand + pixel * x.pixel_stride + channel, level=2)
        code.prefetch(code.pointer("out", self.element.ir) + pixel * self.pixel_stride + channel, level=2)
