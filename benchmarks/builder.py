"""Describes a network once, with seeded weights, and writes it for ONNX and for ncnn."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

NCNN_FUSED_ACTIVATIONS = {None: "", "relu": "9=1", "relu6": "9=3 -23310=2,0.0,6.0", "sigmoid": "9=4"}


@dataclass(frozen=True)
class Blob:
    """One sample of a layer's output. Its name is the same in both formats."""

    name: str
    shape: tuple[int, ...]

    @property
    def channels(self) -> int:
        return self.shape[0]


@dataclass(frozen=True)
class NcnnLayer:
    kind: str
    inputs: list[str]
    outputs: list[str]
    settings: str = ""
    weights: tuple[np.ndarray, ...] = ()

    def line(self) -> str:
        counts = f"{len(self.inputs)} {len(self.outputs)}"
        return " ".join([self.kind, self.outputs[0], counts, *self.inputs, *self.outputs, self.settings])


class Builder:
    """Each method adds one layer. Batch normalisation is left out, as exporters fold it away."""

    def __init__(self, height: int, width: int):
        self.input = Blob("data", (3, height, width))
        self.flop = 0
        self._random = np.random.default_rng(0)
        self._nodes = []
        self._constants = []
        self._ncnn = [NcnnLayer("Input", [], ["data"], f"0={width} 1={height} 2=3")]

    def conv(self, x, channels, size, stride=1, *, pad=None, groups=1, activation="relu", gain=1.0):
        pad = size // 2 if pad is None else pad
        weight, bias = self._weights((channels, x.channels // groups, size, size), activation, gain)
        sides = [(side + 2 * pad - size) // stride + 1 for side in x.shape[1:]]
        self.flop += 2 * weight.size * math.prod(sides)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        name = self._onnx("Conv", x.name, weight, bias, group=groups, **window)
        settings = f"0={channels} 1={size} 3={stride} 4={pad} 5=1 6={weight.size} 7={groups}"
        kind = "Convolution" if groups == 1 else "ConvolutionDepthWise"
        layer = NcnnLayer(kind, [x.name], [name], settings, (weight, bias))
        return self._activated(layer, (channels, *sides), activation)

    def dense(self, x, channels, *, activation=None):
        weight, bias = self._weights((channels, math.prod(x.shape)), activation, 1.0)
        self.flop += 2 * weight.size
        flat = x.name if len(x.shape) == 1 else self._onnx("Flatten", x.name)
        name = self._onnx("Gemm", flat, weight, bias, transB=1)
        settings = f"0={channels} 1=1 2={weight.size}"
        layer = NcnnLayer("InnerProduct", [x.name], [name], settings, (weight, bias))
        return self._activated(layer, (channels,), activation)

    def max_pool(self, x, size, stride, *, pad=0, round_up=False):
        rounded = math.ceil if round_up else math.floor
        sides = [rounded((side + 2 * pad - size) / stride) + 1 for side in x.shape[1:]]
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        name = self._onnx("MaxPool", x.name, ceil_mode=int(round_up), **window)
        settings = f"0=0 1={size} 2={stride} 3={pad} 5={int(not round_up)}"
        return self._blob(NcnnLayer("Pooling", [x.name], [name], settings), (x.channels, *sides))

    def global_average(self, x):
        name = self._onnx("Flatten", self._onnx("GlobalAveragePool", x.name))
        return self._blob(NcnnLayer("Pooling", [x.name], [name], "0=1 4=1"), (x.channels,))

    def add(self, x, y, *, relu=False):
        name = self._onnx("Add", x.name, y.name)
        total = self._blob(NcnnLayer("BinaryOp", [x.name, y.name], [name], "0=0"), x.shape)
        return self._blob(NcnnLayer("ReLU", [name], [self._onnx("Relu", name)]), x.shape) if relu else total

    def concat(self, *parts):
        names = [part.name for part in parts]
        layer = NcnnLayer("Concat", names, [self._onnx("Concat", *names, axis=1)])
        return self._blob(layer, (sum(part.channels for part in parts), *parts[0].shape[1:]))

    def upsample(self, x, factor=2):
        scales = np.float32([1, 1, factor, factor])
        rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        name = self._onnx("Resize", x.name, "", scales, mode="nearest", **rounding)
        layer = NcnnLayer("Interp", [x.name], [name], f"0=1 1={factor:.1f} 2={factor:.1f}")
        return self._blob(layer, (x.channels, *(side * factor for side in x.shape[1:])))

    def to_onnx(self, *outputs: Blob) -> ModelProto:
        def declared(blob):
            return helper.make_tensor_value_info(blob.name, TensorProto.FLOAT, ["batch", *blob.shape])

        graph = helper.make_graph(
            self._nodes, "network", [declared(self.input)], list(map(declared, outputs)), self._constants
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)

    def write_ncnn(self, param: Path, weights: Path) -> None:
        layers = list(with_splits(self._ncnn))
        counts = f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"
        param.write_text("\n".join(["7767517", counts, *(layer.line() for layer in layers), ""]))
        with weights.open("wb") as file:
            for layer in layers:
                if layer.weights:
                    file.writelines([bytes(4), *layer.weights])  # A zero tag announces float32.

    def _weights(self, shape, activation, gain):
        """He's scaling keeps the activations of one size through the depth."""
        deviation = gain * math.sqrt((2 if activation else 1) / math.prod(shape[1:]))
        weight = self._random.standard_normal(shape, np.float32)
        weight *= deviation
        return weight, self._random.standard_normal(shape[0], np.float32) * 0.05

    def _activated(self, layer, shape, activation):
        """ONNX spells an activation as nodes of its own; ncnn fuses most, as its optimiser would."""
        (name,) = layer.outputs
        match activation:
            case "silu":
                self._ncnn.append(layer)
                product = self._onnx("Mul", name, self._onnx("Sigmoid", name))
                return self._blob(NcnnLayer("Swish", [name], [product]), shape)
            case "relu6":
                name = self._onnx("Clip", name, np.array(0, np.float32), np.array(6, np.float32))
            case "relu" | "sigmoid":
                name = self._onnx(activation.title(), name)
        settings = f"{layer.settings} {NCNN_FUSED_ACTIVATIONS[activation]}"
        return self._blob(replace(layer, outputs=[name], settings=settings), shape)

    def _onnx(self, op, *inputs, **attributes):
        name = f"{op.lower()}{len(self._nodes)}"
        names = []
        for index, value in enumerate(inputs):
            if isinstance(value, np.ndarray):
                self._constants.append(numpy_helper.from_array(value, f"{name}.{index}"))
            names.append(value if isinstance(value, str) else f"{name}.{index}")
        self._nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def _blob(self, layer, shape):
        self._ncnn.append(layer)
        return Blob(layer.outputs[0], shape)


def with_splits(layers):
    """ncnn gives each blob one reader, so a blob with several goes through a Split."""
    readers = Counter(name for layer in layers for name in layer.inputs)
    copies = {}
    for layer in layers:
        yield replace(layer, inputs=[copies[name].pop() if name in copies else name for name in layer.inputs])
        (name,) = layer.outputs
        if readers[name] > 1:
            copies[name] = [f"{name}_{index}" for index in range(readers[name])]
            yield NcnnLayer("Split", [name], list(copies[name]))
