"""Activations, and arithmetic between blobs."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats import recipes
from pvp.nn.formats.ncnn.layers.base import Weighted, batched, batched_axis, ncnn_layer
from pvp.nn.formats.ncnn.weights import WeightFile
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Value
from pvp.nn.layer import Layer
from pvp.nn.ops import Array

_LARGEST = float(np.finfo(np.float32).max)

Unary = str | Callable[[Builder, Value], Value]
_ACTIVATIONS: dict[str, Unary] = {
    "AbsVal": "abs",
    "BNLL": "softplus",
    "Mish": recipes.mish,
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Swish": lambda graph, x: x * graph.sigmoid(x),
    "TanH": "tanh",
}
_UNARY: dict[int, Unary] = {
    **dict(enumerate(["abs", "negative", "floor", "ceil"])),
    4: lambda graph, x: x * x,
    5: "sqrt",
    6: lambda graph, x: 1 / graph.sqrt(x),
    **dict(enumerate(["exp", "log", "sin", "cos"], 7)),
    11: lambda graph, x: graph.elementwise("sin", x) / graph.elementwise("cos", x),
    15: lambda graph, x: 1 / x,
    16: "tanh",
    17: lambda graph, x: graph.log(x) * (1 / math.log(10)),
    18: "round",
    19: lambda graph, x: graph.elementwise("sign", x) * graph.elementwise("floor", abs(x)),
}
_BINARY = dict(enumerate(["add", "subtract", "multiply", "divide", "maximum", "minimum", "power"])) | {
    12: "fmod"
}
_REVERSED = {7: "subtract", 8: "divide", 9: "power", 13: "fmod"}


def _applied(graph: Builder, function: Unary, x: Value) -> Value:
    return graph.elementwise(function, x) if isinstance(function, str) else function(graph, x)


@ncnn_layer(*_ACTIVATIONS)
class Activation(Layer):
    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return _applied(graph, _ACTIVATIONS[self.layer_type], x)


@ncnn_layer("UnaryOp")
class UnaryOp(Layer):
    refuses = "Operations 12 to 14 (inverse trigonometry), and those from 20 on."

    op_type: int = 0

    def init(self, weights: list[Array]) -> None:
        check(self.op_type in _UNARY, f"operation {self.op_type} is not supported")

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return _applied(graph, _UNARY[self.op_type], x)


@ncnn_layer("BinaryOp")
class BinaryOp(Layer):
    refuses = "Operations 10 and 11 (atan2), and those from 14 on."

    op_type: int = 0
    with_scalar: bool = False
    scalar: float = 0.0

    def init(self, weights: list[Array]) -> None:
        check(self.op_type in _BINARY | _REVERSED, f"operation {self.op_type} is not supported")

    @batched
    def lower(self, graph: Builder, a: Value, b: Value | None = None) -> Value:
        check(self.with_scalar == (b is None), "it takes either a scalar or a second input")
        if b is None and _BINARY.get(self.op_type) == "power":
            return recipes.power(graph, a, self.scalar)
        operands = (a, self.scalar) if b is None else (_aligned(a, b), _aligned(b, a))
        if self.op_type in _REVERSED:
            return graph.elementwise(_REVERSED[self.op_type], *operands[::-1])
        return graph.elementwise(_BINARY[self.op_type], *operands)


def _aligned(x: Value, other: Value) -> Value:
    """Axes line up from the outermost, except for a vector that fits only the innermost."""
    ones = [1] * (other.ndim - x.ndim)
    if x.ndim == 2 and x.shape[1] != other.shape[1]:
        return x.reshape(*ones, *x.shape)
    return x.reshape(*x.shape, *ones)


@ncnn_layer("Eltwise")
class Eltwise(Layer):
    op_type: Literal[0, 1, 2] = 0
    coeffs: tuple[float, ...] = ()

    @batched
    def lower(self, graph: Builder, first: Value, *rest: Value) -> Value:
        return recipes.combined(
            graph, ("multiply", "add", "maximum")[self.op_type], [first, *rest], self.coeffs
        )


@ncnn_layer("MatMul")
class MatMul(Layer):
    transpose_b: bool = False

    def lower(self, graph: Builder, a: Value, b: Value) -> Value:
        if self.transpose_b and b.ndim > 1:
            b = b.transpose(*range(b.ndim - 2), -1, -2)
        product = a @ b
        return product if product.ndim else product[None]


@ncnn_layer("Reduction")
class Reduction(Layer):
    refuses = "Operations 9 and 10 (logarithms of sums)."

    operation: Literal[0, 1, 2, 3, 4, 5, 6, 7, 8] = 0
    reduce_all: bool = True
    coeff: float = 1.0
    axes: tuple[int, ...] = ()
    keepdims: bool = False
    axes_are_fixed: bool = False

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        check(
            self.axes_are_fixed or not self.axes, "an old converter wrote its axes wrongly: convert it again"
        )
        axes = range(1, x.ndim) if self.reduce_all else [batched_axis(axis, x) for axis in self.axes]
        terms = abs(x) if self.operation in (1, 7) else x * x if self.operation in (2, 8) else x
        kinds: dict[int, Literal["mean", "max", "min", "prod"]] = {3: "mean", 4: "max", 5: "min", 6: "prod"}
        result = graph.reduce(kinds.get(self.operation, "sum"), terms, axes, keepdims=self.keepdims)
        result = recipes.affine(graph.sqrt(result) if self.operation == 8 else result, self.coeff)
        return result if result.ndim > 1 else result[None]


@ncnn_layer("ReLU")
class ReLU(Layer):
    slope: float = 0.0

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return recipes.leaky_relu(graph, x, self.slope)


@ncnn_layer("PReLU")
class PReLU(Weighted):
    num_slope: PositiveInt

    def read_weights(self, file: WeightFile) -> list[Array]:
        return [file.raw(self.num_slope)]

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.prelu(x, graph.per_channel(x, self.weights[0]))


@ncnn_layer("ELU")
class ELU(Layer):
    alpha: float = 0.1

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return recipes.elu(graph, x, self.alpha)


@ncnn_layer("GELU")
class GELU(Layer):
    fast: bool = False

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        if self.fast:
            return x * 0.5 * (graph.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
        return x * 0.5 * (graph.elementwise("erf", x * math.sqrt(0.5)) + 1)


@ncnn_layer("Clip")
class Clip(Layer):
    min: float = -_LARGEST
    max: float = _LARGEST

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.clip(x, max(self.min, -_LARGEST), min(self.max, _LARGEST))


@ncnn_layer("HardSigmoid", "HardSwish")
class HardGate(Layer):
    alpha: float = 0.2
    beta: float = 0.5

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        gate = graph.clip(x * self.alpha + self.beta, 0, 1)
        return x * gate if self.layer_type == "HardSwish" else gate


@ncnn_layer("Power")
class Power(Layer):
    power: float = 1.0
    scale: float = 1.0
    shift: float = 0.0

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return recipes.power(graph, recipes.affine(x, self.scale, self.shift), self.power)


@ncnn_layer("Dropout")
class Dropout(Layer):
    scale: float = 1.0

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        return recipes.affine(x, self.scale)
