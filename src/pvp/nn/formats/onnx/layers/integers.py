"""Operators on quantised tensors. Each is said in the QDQ form: dequantise, the plain operator, quantise.

Those of com.microsoft are the ones that ONNX Runtime's quantiser writes.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.formats.onnx.layers.base import Operator, onnx
from pvp.nn.formats.onnx.layers.quantization import dequantized, quantized, spread
from pvp.nn.formats.onnx.layers.windows import Pooling, Windowed, with_bias
from pvp.nn.graph import Value
from pvp.nn.ops import Array
from pvp.nn.ops.base import checked_axis, require

Zero = Value | None


class _OnSteps(Operator):
    is_quantized = True

    def init(self, weights: list[Array]) -> None:
        self._files, self._converted = weights, dict[tuple[int, ...], Array]()

    def once(self, graph: Builder, convert: Callable[[], Value], *inputs: Value | None) -> Value:
        """The file's weights are converted once, so that the plans for all input sizes share them."""
        key = tuple(id(x.constant) for x in inputs if x is not None)
        if not set(key) <= set(map(id, self._files)):
            return convert()
        if key not in self._converted:
            self._converted[key] = convert().numpy()
        return graph.constant(self._converted[key])

    def real(self, graph: Builder, x: Value, scale: Value, zero: Zero, axis: int = 1) -> Value:
        return self.once(graph, lambda: dequantized(graph, x, scale, zero, axis), x, scale, zero)

    def whole(self, graph: Builder, x: Value, zero: Zero, axis: int) -> Value:
        """Steps from the zero point, in float64, where sums of their products are exact."""

        def centred() -> Value:
            return (x if zero is None else x.astype(np.float32) - spread(zero, x, axis)).astype(np.float64)

        return self.once(graph, centred, x, zero)


@onnx("QLinearConv")
class QLinearConv(_OnSteps, Windowed):
    group: PositiveInt = 1

    def lower(
        self,
        graph: Builder,
        x: Value,
        x_scale: Value,
        x_zero: Zero,
        w: Value,
        w_scale: Value,
        w_zero: Zero,
        scale: Value,
        zero: Zero,
        bias: Value | None = None,
    ) -> Value:
        conv = ops.Conv(self.window(x, w.shape[2:]), self.group)
        y = graph.apply(conv, self.real(graph, x, x_scale, x_zero), self.real(graph, w, w_scale, w_zero, 0))
        shift = None if bias is None else bias.astype(np.float32) * (x_scale * w_scale)
        return quantized(graph, with_bias(graph, y, shift), scale, zero, x.dtype)


@onnx("QLinearMatMul", "com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
class QLinearBinary(_OnSteps):
    def lower(
        self,
        graph: Builder,
        a: Value,
        a_scale: Value,
        a_zero: Zero,
        b: Value,
        b_scale: Value,
        b_zero: Zero,
        scale: Value,
        zero: Zero = None,
    ) -> Value:
        x, y = self.real(graph, a, a_scale, a_zero, -2), self.real(graph, b, b_scale, b_zero, -1)
        function = {
            "QLinearMatMul": Value.__matmul__,
            "QLinearAdd": Value.__add__,
            "QLinearMul": Value.__mul__,
        }
        return quantized(graph, function[self.layer_type](x, y), scale, zero, a.dtype, -2)


@onnx("com.microsoft.QGemm")
class QGemm(_OnSteps):
    alpha: float = 1.0
    transA: bool = False
    transB: bool = False

    def lower(
        self,
        graph: Builder,
        a: Value,
        a_scale: Value,
        a_zero: Zero,
        b: Value,
        b_scale: Value,
        b_zero: Zero = None,
        bias: Value | None = None,
        scale: Value | None = None,
        zero: Zero = None,
    ) -> Value:
        require(a.ndim == b.ndim == 2, "its inputs must be matrices")
        x, w = self.real(graph, a, a_scale, a_zero), self.real(graph, b, b_scale, b_zero, 1 - self.transB)
        y = (x.T if self.transA else x) @ (w.T if self.transB else w)
        y = y if bias is None else y + bias.astype(np.float32) * (a_scale * b_scale)
        y = y if self.alpha == 1 else y * self.alpha
        return y if scale is None else quantized(graph, y, scale, zero, a.dtype)


@onnx("ConvInteger")
class ConvInteger(_OnSteps, Windowed):
    group: PositiveInt = 1

    def lower(self, graph: Builder, x: Value, w: Value, x_zero: Zero = None, w_zero: Zero = None) -> Value:
        conv = ops.Conv(self.window(x, w.shape[2:]), self.group)
        sums = graph.apply(conv, self.whole(graph, x, x_zero, 1), self.whole(graph, w, w_zero, 0))
        return sums.astype(np.int32)


@onnx("MatMulInteger")
class MatMulInteger(_OnSteps):
    def lower(self, graph: Builder, a: Value, b: Value, a_zero: Zero = None, b_zero: Zero = None) -> Value:
        return (self.whole(graph, a, a_zero, -2) @ self.whole(graph, b, b_zero, -1)).astype(np.int32)


@onnx("com.microsoft.QLinearConcat")
class QLinearConcat(_OnSteps):
    axis: int

    def lower(self, graph: Builder, scale: Value, zero: Value, *parts: Value) -> Value:
        require(len(parts) % 3 == 0, "each part needs a scale and a zero point")
        real = [self.real(graph, *part) for part in zip(parts[::3], parts[1::3], parts[2::3])]
        return quantized(graph, graph.concat(real, self.axis), scale, zero, parts[0].dtype)


@onnx("com.microsoft.QLinearWhere")
class QLinearWhere(_OnSteps):
    def lower(self, graph: Builder, condition: Value, *rest: Value) -> Value:
        a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = rest
        chosen = graph.where(
            condition, self.real(graph, a, a_scale, a_zero), self.real(graph, b, b_scale, b_zero)
        )
        return quantized(graph, chosen, scale, zero, a.dtype)


class _Unary(_OnSteps):
    def lower(
        self, graph: Builder, x: Value, x_scale: Value, x_zero: Zero, scale: Value, zero: Zero = None
    ) -> Value:
        return quantized(graph, self.plain(graph, self.real(graph, x, x_scale, x_zero)), scale, zero, x.dtype)

    def plain(self, graph: Builder, x: Value) -> Value:
        raise NotImplementedError


@onnx("com.microsoft.QLinearSigmoid")
class QLinearSigmoid(_Unary):
    def plain(self, graph: Builder, x: Value) -> Value:
        return graph.sigmoid(x)


@onnx("com.microsoft.QLinearLeakyRelu")
class QLinearLeakyRelu(_Unary):
    alpha: float = 0.01

    def plain(self, graph: Builder, x: Value) -> Value:
        return graph.prelu(x, self.alpha)


@onnx("com.microsoft.QLinearSoftmax")
class QLinearSoftmax(_Unary):
    axis: int = -1

    def plain(self, graph: Builder, x: Value) -> Value:
        axis = checked_axis(self.axis, x.ndim)
        rows = x if self.opset >= 13 else x.reshape(*x.shape[:axis], -1)
        return graph.softmax(rows, axis).reshape(x.shape)


@onnx("com.microsoft.QLinearGlobalAveragePool")
class QLinearGlobalAveragePool(_Unary):
    refuses = "Channels last."

    channels_last: Literal[0] = 0

    def plain(self, graph: Builder, x: Value) -> Value:
        return x.mean(range(2, x.ndim), keepdims=True)


@onnx("com.microsoft.QLinearAveragePool")
class QLinearAveragePool(_Unary, Pooling):
    refuses = "Channels last."

    channels_last: Literal[0] = 0
    count_include_pad: bool = False

    def plain(self, graph: Builder, x: Value) -> Value:
        return graph.apply(self.pool("average", x, self.count_include_pad), x)
