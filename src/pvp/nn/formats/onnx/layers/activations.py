"""Activations, said in simpler functions so that they fuse into the layer before."""

import math
from typing import Literal

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.formats.onnx.layers.base import Operator, along, onnx
from pvp.nn.formats.recipes import elu, mish
from pvp.nn.graph import Value
from pvp.nn.ops.base import checked_axis


@onnx("Relu")
class Relu(Operator):
    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.relu(x)


@onnx("LeakyRelu")
class LeakyRelu(Operator):
    alpha: float = 0.01

    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.prelu(x, self.alpha)


@onnx("ThresholdedRelu")
class ThresholdedRelu(Operator):
    alpha: float = 1.0

    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.where(x > self.alpha, x, 0)


@onnx("Clip")
class Clip(Operator):
    min: float | None = None
    max: float | None = None

    def lower(self, graph: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
        for function, given, stated in (("maximum", low, self.min), ("minimum", high, self.max)):
            if (bound := stated if given is None else given.reshape(())) is not None:
                x = graph.elementwise(function, x, bound)
        return x


@onnx("Elu", "Celu")
class Elu(Operator):
    alpha: float = 1.0

    def lower(self, graph: Builder, x: Value) -> Value:
        if self.layer_type == "Celu":
            return elu(graph, x / self.alpha, 1) * self.alpha
        return elu(graph, x, self.alpha)


@onnx("Selu")
class Selu(Operator):
    alpha: float = 1.6732632423543772
    gamma: float = 1.0507009873554805

    def lower(self, graph: Builder, x: Value) -> Value:
        return elu(graph, x, self.alpha) * self.gamma


@onnx("HardSigmoid")
class HardSigmoid(Operator):
    alpha: float = 0.2
    beta: float = 0.5

    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.clip(x * self.alpha + self.beta, 0, 1)


@onnx("HardSwish")
class HardSwish(Operator):
    def lower(self, graph: Builder, x: Value) -> Value:
        return x * graph.clip(x * (1 / 6) + 0.5, 0, 1)


@onnx("Swish")
class Swish(Operator):
    alpha: float = 1.0

    def lower(self, graph: Builder, x: Value) -> Value:
        return x * graph.sigmoid(x if self.alpha == 1 else x * self.alpha)


@onnx("Mish")
class Mish(Operator):
    def lower(self, graph: Builder, x: Value) -> Value:
        return mish(graph, x)


@onnx("Gelu")
class Gelu(Operator):
    approximate: Literal["none", "tanh"] = "none"

    def lower(self, graph: Builder, x: Value) -> Value:
        if self.approximate == "tanh":
            curve = graph.tanh(x * (x * x * 0.044715 + 1) * math.sqrt(2 / math.pi))
        else:
            curve = graph.elementwise("erf", x * math.sqrt(0.5))
        return x * (curve * 0.5 + 0.5)


@onnx("Softsign")
class Softsign(Operator):
    def lower(self, graph: Builder, x: Value) -> Value:
        return x / (abs(x) + 1)


@onnx("Shrink")
class Shrink(Operator):
    bias: float = 0.0
    lambd: float = 0.5

    def lower(self, graph: Builder, x: Value) -> Value:
        above = graph.where(x > self.lambd, x - self.bias, 0)
        return graph.where(x < -self.lambd, x + self.bias, above).astype(x.dtype)


@onnx("Softmax", "LogSoftmax", "Hardmax")
class Softmax(Operator):
    axis: int | None = None

    def lower(self, graph: Builder, x: Value) -> Value:
        default = -1 if self.opset >= 13 else 1
        axis = checked_axis(default if self.axis is None else self.axis, x.ndim)
        if self.opset >= 13 or axis == x.ndim - 1:
            return self._along(graph, x, axis)
        rows = x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))  # Early opsets take all later axes too.
        return self._along(graph, rows, axis).reshape(x.shape)

    def _along(self, graph: Builder, x: Value, axis: int) -> Value:
        if self.layer_type == "Softmax":
            return graph.softmax(x, axis)
        if self.layer_type == "Hardmax":
            positions = along(graph.arange(x.shape[axis]), axis, x.ndim)
            return graph.elementwise("equal", graph.apply(ops.ArgMax(axis), x), positions).astype(x.dtype)
        shifted = x - x.max(axis, keepdims=True)
        # The maximum's own 1 is left out of the sum, where it would drown the small terms.
        rest = graph.where(shifted >= 0, 0, graph.exp(shifted)).sum(axis, keepdims=True)
        ties = (shifted >= 0).astype(x.dtype).sum(axis, keepdims=True) - 1
        return shifted - graph.elementwise("log1p", rest + ties)
