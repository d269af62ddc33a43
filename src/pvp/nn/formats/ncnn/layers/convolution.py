"""Layers that multiply by a weight matrix, and may have an activation fused in."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats import recipes
from pvp.nn.formats.ncnn.layers.base import (
    UNSET,
    batched,
    first_given,
    halves,
    ncnn_layer,
    same_pads,
    stated_pads,
)
from pvp.nn.formats.ncnn.weights import WeightFile
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Value
from pvp.nn.layer import Id, Layer
from pvp.nn.ops import Array, Shape
from pvp.nn.ops.base import require

SAME_ODD_FIRST = -234


class Product(Layer):
    """An int8 layer rounds its input as ncnn does, and then computes in float32."""

    num_output: PositiveInt
    int8_scale_term: Annotated[int, Id(8)] = 0
    activation_type: Literal[0, 1, 2, 3, 4, 5, 6] = 0
    activation_params: tuple[float, ...] = ()

    def read_product(
        self, file: WeightFile, count: int, kernel: Shape, bias: bool, scales: int
    ) -> list[Array]:
        """The weights, then a bias and the int8 scales of weights and input, each empty if absent."""
        depth, rest = divmod(count, self.num_output * math.prod(kernel))
        check(depth and not rest, f"{count} weights do not fit its outputs and kernel")
        arrays = [file.tagged(self.num_output, depth, *kernel)]
        quantized = bool(self.int8_scale_term)
        arrays += [file.raw(size) for size in (self.num_output * bias, scales * quantized, int(quantized))]
        if self.int8_scale_term > 100:
            file.raw(1)  # The output's scale, which the next layer has as its input's.
        return arrays

    def init(self, weights: list[Array]) -> None:
        needed = {2: 1, 3: 2, 6: 2}.get(self.activation_type, 0)
        check(len(self.activation_params) >= needed, f"its activation needs {needed} parameters")
        self.weight, self.bias, scales, self.input_scale = weights
        check(scales.size or self.weight.dtype != np.int8, "its weights are int8, but it has no scales")
        if scales.size:
            rows = scales.repeat(self.num_output // scales.size).reshape(-1, *[1] * (self.weight.ndim - 1))
            steps = (
                self.weight if self.weight.dtype == np.int8 else np.rint(self.weight * rows).clip(-127, 127)
            )
            self.weight = np.divide(
                steps, rows * self.input_scale, np.zeros(steps.shape, np.float32), where=rows != 0
            )

    def quantized(self, graph: Builder, x: Value) -> Value:
        if not self.input_scale.size:
            return x
        return graph.clip(graph.elementwise("round", x * self.input_scale[0]), -127, 127)

    def finished(self, graph: Builder, x: Value) -> Value:
        if self.bias.size:
            x = x + graph.per_channel(x, self.bias)
        first, second = (*self.activation_params, 0.0, 0.0)[:2]
        match self.activation_type:
            case 1:
                return graph.relu(x)
            case 2:
                return recipes.leaky_relu(graph, x, first)
            case 3:
                return graph.clip(x, first, second)
            case 4:
                return graph.sigmoid(x)
            case 5:
                return recipes.mish(graph, x)
            case 6:
                return x * graph.clip(x * first + second, 0, 1)
        return x


@ncnn_layer("InnerProduct")
class InnerProduct(Product):
    bias_term: Annotated[bool, Id(1)] = False
    weight_data_size: PositiveInt

    def read_weights(self, file: WeightFile) -> list[Array]:
        return self.read_product(file, self.weight_data_size, (), self.bias_term, self.num_output)

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        depth = self.weight.shape[1]
        has_rows = x.ndim == 3 and x.shape[2] == depth
        require(has_rows or x.size == depth, f"the weights are for {depth} values, not {x.size}")
        product = self.finished(graph, self.quantized(graph, x).reshape(-1, depth) @ self.weight.T)
        return product[None] if has_rows else product


class Windowed(Product):
    refuses = "Dynamic weights."

    kernel_w: Annotated[PositiveInt, Id(1)]
    dilation_w: PositiveInt = 1
    stride_w: PositiveInt = 1
    pad_left: int = 0
    bias_term: bool = False
    weight_data_size: PositiveInt
    group: PositiveInt = 1
    kernel_h: Annotated[PositiveInt | None, Id(11)] = None
    dilation_h: PositiveInt | None = None
    stride_h: PositiveInt | None = None
    pad_top: int | None = None
    pad_right: int | None = None
    pad_bottom: int | None = None

    def read_weights(self, file: WeightFile) -> list[Array]:
        self.kernel = self.kernel_h or self.kernel_w, self.kernel_w
        self.strides = self.stride_h or self.stride_w, self.stride_w
        self.dilations = self.dilation_h or self.dilation_w, self.dilation_w
        self.extents = [(size - 1) * step + 1 for size, step in zip(self.kernel, self.dilations)]
        self.pads = stated_pads(self.pad_left, self.pad_top, self.pad_right, self.pad_bottom)
        check(self.num_output % self.group == 0, f"its outputs do not split into {self.group} groups")
        scales = self.num_output
        if self.layer_type.endswith("DepthWise"):
            scales = self.group if self.int8_scale_term % 100 == 1 else 1
        return self.read_product(file, self.weight_data_size, self.kernel, self.bias_term, scales)

    def convolved(
        self, graph: Builder, x: Value, pads: list[tuple[int, int]], *, transposed: bool = False
    ) -> Value:
        result = graph.conv(
            x,
            self.weight,
            strides=self.strides,
            pads=pads,
            dilations=self.dilations,
            groups=self.group,
            transposed=transposed,
        )
        return self.finished(graph, result)


def _as_image(x: Value) -> Value:
    require(x.ndim in (3, 4), "the input must be [channels, height, width]: ncnn has no batch axis")
    return x[None] if x.ndim == 3 else x


@ncnn_layer("Convolution", "ConvolutionDepthWise")
class Convolution(Windowed):
    pad_value: Annotated[float, Id(18)] = 0.0
    dynamic_weight: Literal[0] = 0

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        if x.ndim == 2 and self.kernel == (1, 1):  # After global pooling, which gives a vector.
            return self.convolved(graph, self.quantized(graph, x)[:, :, None, None], [(0, 0)] * 2)[:, :, 0, 0]
        x, pads = _as_image(x), self.pads
        if self.pad_left in (UNSET, SAME_ODD_FIRST):
            axes = zip(x.shape[2:], self.extents, self.strides)
            pads = [same_pads(*axis, odd_first=self.pad_left == SAME_ODD_FIRST) for axis in axes]
        if self.pad_value:
            x, pads = graph.pad(x, [0, 0, *pads], fill=self.pad_value), [(0, 0)] * 2
        return self.convolved(graph, self.quantized(graph, x), pads)


@ncnn_layer("Deconvolution", "DeconvolutionDepthWise")
class Deconvolution(Windowed):
    output_pad_right: Annotated[int, Id(18)] = 0
    output_pad_bottom: int | None = None
    output_w: int = 0
    output_h: int | None = None
    dynamic_weight: Annotated[Literal[0], Id(28)] = 0

    def init(self, weights: list[Array]) -> None:
        super().init(weights)
        outputs = self.num_output // self.group
        grouped = self.weight.reshape(self.group, outputs, -1, *self.kernel)
        self.weight = np.ascontiguousarray(grouped.swapaxes(1, 2)).reshape(-1, outputs, *self.kernel)

    @batched
    def lower(self, graph: Builder, x: Value) -> Value:
        x = _as_image(x)
        extra = first_given(self.output_pad_bottom, self.output_pad_right), self.output_pad_right
        wanted = first_given(self.output_h, self.output_w), self.output_w
        cuts = [(max(before, 0), max(after, 0)) for before, after in self.pads]
        if min(wanted) > 0 and not any(map(any, cuts)):
            check(self.pad_left in (UNSET, SAME_ODD_FIRST), "an output size needs pads of -233 or -234")
            full = [
                (n - 1) * s + e + more
                for n, s, e, more in zip(x.shape[2:], self.strides, self.extents, extra)
            ]
            cuts = [
                halves(n - size, odd_first=self.pad_left == SAME_ODD_FIRST) for n, size in zip(full, wanted)
            ]
        pads = [(before, after - more) for (before, after), more in zip(cuts, extra)]
        return self.convolved(graph, x, pads, transposed=True)
