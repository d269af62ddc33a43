"""Arithmetic, logic and casts."""

from functools import reduce
from typing import Literal

import numpy as np

from pvp.nn.builder import Builder
from pvp.nn.errors import ModelError
from pvp.nn.formats.onnx.layers.base import ElementType, Operator, number, onnx
from pvp.nn.formats.recipes import power
from pvp.nn.graph import Value
from pvp.nn.layer import Layer

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p Not Round"
)
_SAME_NAME += " Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh"
_UNARY = {name: name.lower() for name in _SAME_NAME.split()} | {"Neg": "negative", "BitwiseNot": "invert"}
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "PRelu": "prelu",
    "And": "and",
    "Or": "or",
    "Xor": "xor",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
}
_VARIADIC = {"Sum": "add", "Mean": "add", "Max": "maximum", "Min": "minimum"}

# The operator that says each of the engine's functions, where one does so with no attributes.
OPERATORS = {function: name for name, function in (_VARIADIC | _UNARY | _BINARY).items()}


@onnx(*_UNARY)
class Unary(Operator):
    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.elementwise(_UNARY[self.layer_type], x)


@onnx(*_BINARY)
class Binary(Operator):
    def lower(self, graph: Builder, a: Value, b: Value) -> Value:
        if self.layer_type == "PRelu" and self.opset < 7:
            b = graph.per_channel(a, b)
        return graph.elementwise(_BINARY[self.layer_type], a, b)


@onnx(*_VARIADIC)
class Variadic(Operator):
    def lower(self, graph: Builder, first: Value, *rest: Value) -> Value:
        result = reduce(lambda a, b: graph.elementwise(_VARIADIC[self.layer_type], a, b), rest, first)
        return result / (1 + len(rest)) if self.layer_type == "Mean" else result


@onnx("Greater", "GreaterOrEqual")
class Greater(Operator):
    def lower(self, graph: Builder, a: Value, b: Value) -> Value:
        return a > b if self.layer_type == "Greater" else a >= b


@onnx("Pow")
class Pow(Operator):
    def lower(self, graph: Builder, x: Value, exponent: Value) -> Value:
        if x.dtype.kind == "f" and exponent.constant is not None and exponent.ndim == 0:
            return power(graph, x, number(exponent))
        return x ** (exponent.astype(x.dtype) if x.dtype.kind == "f" else exponent)


@onnx("Reciprocal")
class Reciprocal(Operator):
    def lower(self, graph: Builder, x: Value) -> Value:
        return 1 / x


@onnx("Mod")
class Mod(Operator):
    fmod: bool = False

    def lower(self, graph: Builder, a: Value, b: Value) -> Value:
        return graph.elementwise("fmod" if self.fmod else "mod", a, b)


@onnx("BitShift")
class BitShift(Operator):
    direction: Literal["LEFT", "RIGHT"]

    def lower(self, graph: Builder, x: Value, places: Value) -> Value:
        return graph.elementwise(f"{self.direction.lower()}_shift", x, places)


@onnx("IsInf")
class IsInf(Operator):
    detect_negative: bool = True
    detect_positive: bool = True

    def lower(self, graph: Builder, x: Value) -> Value:
        signs = ((-np.inf, self.detect_negative), (np.inf, self.detect_positive))
        low, high = (graph.elementwise("equal", x, end if wanted else np.nan) for end, wanted in signs)
        return graph.elementwise("or", low, high)


@onnx("Where")
class Where(Operator):
    def lower(self, graph: Builder, condition: Value, a: Value, b: Value) -> Value:
        return graph.where(condition, a, b)


@onnx("Identity")
class Identity(Operator):
    def lower(self, graph: Builder, x: Value) -> Value:
        return x


@onnx("Dropout")
class Dropout(Operator):
    refuses = "Training mode, unless the ratio is 0."
    ignored = frozenset({"ratio", "seed", "is_test"})

    def lower(
        self, graph: Builder, x: Value, ratio: Value | None = None, training: Value | None = None
    ) -> list[Value]:
        if number(training, False) and number(ratio, 0.5):
            raise ModelError("training mode is not supported; export the model for inference")
        kept = np.ones((), bool if self.opset >= 10 else x.dtype)
        return [x, graph.broadcast_to(kept, x.shape)]


@onnx("Cast")
class Cast(Operator):
    ignored = frozenset({"saturate", "round_mode"})  # These are for 8-bit floats.

    to: ElementType

    def lower(self, graph: Builder, x: Value) -> Value:
        return x.astype(self.to)


@onnx("CastLike")
class CastLike(Operator):
    ignored = Cast.ignored

    def lower(self, graph: Builder, x: Value, like: Value) -> Value:
        return x.astype(like.dtype)


class ToHalf(Layer):
    def lower(self, graph: Builder, x: Value) -> Value:
        return x.astype(np.float16)
