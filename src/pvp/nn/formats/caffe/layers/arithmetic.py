"""Products, sums and other combinations of blobs."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import PositiveInt

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.formats import recipes
from pvp.nn.formats.caffe.layers.base import BlobShape, Weighted, numbered
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Value
from pvp.nn.layer import Layer, layer
from pvp.nn.ops import Array, Shape
from pvp.nn.ops.base import checked_axis, require, show_shape


@layer("InnerProduct")
class InnerProduct(Weighted):
    num_output: PositiveInt
    bias_term: bool = True
    axis: int = 1
    transpose: bool = False

    def weight_shapes(self, *shapes: Shape) -> list[Shape]:
        depth = math.prod(shapes[0][checked_axis(self.axis, len(shapes[0])) :])
        matrix = (depth, self.num_output) if self.transpose else (self.num_output, depth)
        return [matrix, (self.num_output,)][: 1 + self.bias_term]

    def lower(self, graph: Builder, x: Value) -> Value:
        weight, *bias = self.fitted(x)
        matrix, outer = weight if self.transpose else weight.T, x.shape[: self.axis]
        product = x.reshape(math.prod(outer), len(matrix)) @ matrix
        return (product + bias[0] if bias else product).reshape(*outer, self.num_output)


@layer("Embed")
class Embed(Weighted):
    num_output: PositiveInt
    input_dim: PositiveInt
    bias_term: bool = True

    def weight_shapes(self, *shapes: Shape) -> list[Shape]:
        return [(self.input_dim, self.num_output), (self.num_output,)][: 1 + self.bias_term]

    def lower(self, graph: Builder, x: Value) -> Value:
        table, *bias = self.fitted(x)
        rows = graph.take(graph.constant(table), x.astype(np.int64), 0)
        return rows + bias[0] if bias else rows


@layer("Parameter")
class Parameter(Weighted):
    shape: BlobShape

    def weight_shapes(self, *shapes: Shape) -> list[Shape]:
        return [tuple(self.shape.dim)]

    def lower(self, graph: Builder) -> Array:
        return self.fitted()[0]


@layer("Bias")
class Bias(Weighted):
    axis: int = 1
    num_axes: int = 1

    def needs_blobs(self, input_count: int) -> bool:
        return input_count == 1

    def weight_shapes(self, *shapes: Shape) -> list[Shape]:
        return [self.operand_shape(*shapes)] * (len(shapes) == 1)

    def operand_shape(self, shape: Shape, given: Shape | None = None) -> Shape:
        if given is not None:
            return given
        return shape[self.axis :][: self.num_axes if self.num_axes >= 0 else None]

    def operands(self, graph: Builder, x: Value, other: Value | None) -> list[Value]:
        """The second bottom and the blobs, lined up with `x` from `axis` on."""
        given = [] if other is None else [other]
        operands = [*given, *map(graph.constant, self.fitted(x, *given))]
        shape = operands[0].shape
        if not shape:
            return operands
        axis = checked_axis(self.axis, x.ndim)
        require(
            x.shape[axis:][: len(shape)] == shape, f"{show_shape(shape)} does not match from axis {axis} on"
        )
        return [each.reshape(*shape, *[1] * (x.ndim - axis - len(shape))) for each in operands]

    def lower(self, graph: Builder, x: Value, other: Value | None = None) -> Value:
        return x + self.operands(graph, x, other)[0]


@layer("Scale")
class Scale(Bias):
    bias_term: bool = False

    def needs_blobs(self, input_count: int) -> bool:
        return input_count == 1 or self.bias_term

    def weight_shapes(self, *shapes: Shape) -> list[Shape]:
        return [self.operand_shape(*shapes)] * ((len(shapes) == 1) + self.bias_term)

    def lower(self, graph: Builder, x: Value, other: Value | None = None) -> Value:
        scale, *bias = self.operands(graph, x, other)
        return x * scale + bias[0] if bias else x * scale


@layer("Eltwise")
class Eltwise(Layer):
    ignored = frozenset({"stable_prod_grad"})

    operation: Annotated[Literal["PROD", "SUM", "MAX"], numbered("PROD", "SUM", "MAX")] = "SUM"
    coeff: tuple[float, ...] = ()

    def lower(self, graph: Builder, first: Value, second: Value, *rest: Value) -> Value:
        check(not (self.coeff and self.operation == "PROD"), "a product takes no coeff")
        function = {"PROD": "multiply", "SUM": "add", "MAX": "maximum"}[self.operation]
        return recipes.combined(graph, function, [first, second, *rest], self.coeff)


@layer("Reduction")
class Reduction(Layer):
    operation: Annotated[
        Literal["SUM", "ASUM", "SUMSQ", "MEAN"], numbered("SUM", "ASUM", "SUMSQ", "MEAN", start=1)
    ] = "SUM"
    axis: int = 0
    coeff: float = 1.0

    def lower(self, graph: Builder, x: Value) -> Value:
        axes = range(checked_axis(self.axis, x.ndim), x.ndim)
        terms = abs(x) if self.operation == "ASUM" else x * x if self.operation == "SUMSQ" else x
        return recipes.affine(terms.mean(axes) if self.operation == "MEAN" else terms.sum(axes), self.coeff)


@layer("ArgMax")
class ArgMax(Layer):
    out_max_val: bool = False
    top_k: PositiveInt = 1
    axis: int | None = None

    def lower(self, graph: Builder, x: Value) -> Value:
        if self.axis is not None:
            indices, values = self._largest(graph, x, checked_axis(self.axis, x.ndim))
            return values if self.out_max_val else indices
        found = self._largest(graph, x.reshape(x.shape[0], 1, math.prod(x.shape[1:])), 2)
        rows = graph.concat(found[: 1 + self.out_max_val], 1)
        return rows.reshape(*rows.shape, *[1] * (x.ndim - 3))

    def _largest(self, graph: Builder, x: Value, axis: int) -> tuple[Value, Value]:
        """Indices, as floats, and values. Of equal values the last comes first."""
        if self.top_k > 1:
            values, from_end = graph.apply_many(ops.TopK(self.top_k, axis), x[*[slice(None)] * axis, ::-1])
            return x.shape[axis] - 1 - from_end.astype(np.float32), values
        positions = np.arange(x.shape[axis], dtype=np.float32).reshape(-1, *[1] * (x.ndim - axis - 1))
        largest = x.max(axis, keepdims=True)
        return graph.where(x < largest, -1.0, positions).max(axis, keepdims=True), largest
