"""Functions of single elements."""

import math

from pvp.nn.builder import Builder
from pvp.nn.formats import recipes
from pvp.nn.formats.caffe.layers.base import Weighted
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Value
from pvp.nn.layer import Layer, layer
from pvp.nn.ops import Array, Shape

_FUNCTIONS = {"AbsVal": "abs", "BNLL": "softplus", "Sigmoid": "sigmoid", "TanH": "tanh"}


@layer(*_FUNCTIONS)
class Function(Layer):
    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.elementwise(_FUNCTIONS[self.layer_type], x)


@layer("ReLU")
class ReLU(Layer):
    negative_slope: float = 0.0

    def lower(self, graph: Builder, x: Value) -> Value:
        return recipes.leaky_relu(graph, x, self.negative_slope)


@layer("ReLU6")
class ReLU6(Layer):
    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.clip(x, 0, 6)


@layer("PReLU")
class PReLU(Weighted):
    channel_shared: bool = False

    def weight_shapes(self, *shapes: Shape) -> list[Shape]:
        return [(1,) if self.channel_shared else shapes[0][1:2]]

    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.prelu(x, graph.per_channel(x, *self.fitted(x)))


@layer("ELU")
class ELU(Layer):
    alpha: float = 1.0

    def lower(self, graph: Builder, x: Value) -> Value:
        return recipes.elu(graph, x, self.alpha)


@layer("Swish")
class Swish(Layer):
    beta: float = 1.0

    def lower(self, graph: Builder, x: Value) -> Value:
        return x * graph.sigmoid(recipes.affine(x, self.beta))


@layer("Mish")
class Mish(Layer):
    def lower(self, graph: Builder, x: Value) -> Value:
        return recipes.mish(graph, x)


@layer("Clip")
class Clip(Layer):
    min: float
    max: float

    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.clip(x, self.min, self.max)


@layer("Threshold")
class Threshold(Layer):
    threshold: float = 0.0

    def lower(self, graph: Builder, x: Value) -> Value:
        return (x > self.threshold).astype(x.dtype)


@layer("Power")
class Power(Layer):
    power: float = 1.0
    scale: float = 1.0
    shift: float = 0.0

    def lower(self, graph: Builder, x: Value) -> Value:
        return recipes.power(graph, recipes.affine(x, self.scale, self.shift), self.power)


@layer("Exp", "Log")
class ExpOrLog(Layer):
    base: float = -1.0
    scale: float = 1.0
    shift: float = 0.0

    def init(self, weights: list[Array]) -> None:
        check(self.base == -1 or self.base > 0, "base must be positive, or -1 for e")
        self.log_base = 1.0 if self.base == -1 else math.log(self.base)

    def lower(self, graph: Builder, x: Value) -> Value:
        inner = recipes.affine(x, self.scale, self.shift)
        if self.layer_type == "Exp":
            return graph.exp(recipes.affine(inner, self.log_base))
        return recipes.affine(graph.log(inner), 1 / self.log_base)


@layer("Dropout")
class Dropout(Layer):
    dropout_ratio: float = 0.5
    scale_train: bool = True

    def lower(self, graph: Builder, x: Value) -> Value:
        return x if self.scale_train else x * (1 - self.dropout_ratio)
