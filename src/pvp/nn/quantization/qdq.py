"""Rewriting a network in the QDQ form: uint8 into each product, and int8 weights with a scale per channel.

Nothing is rounded between a product and the additions and activations that follow it. Rounding there would
only lose accuracy, since they are computed as its sums are stored.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from pvp.nn.ops import Array
from pvp.nn.quantization.calibration import Calibration, Steps
from pvp.nn.quantization.network import Network, Product, layer_of

SWITCHES = "int8:switches"

# These only pick or move values, so rounding before them is the same as rounding after.
_MOVING = ("Concat", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_LARGEST_BIAS = 2**30


def to_qdq(network: Network, seen: Calibration, kept: Collection[str], *, clip: bool) -> onnx.ModelProto:
    """The `kept` layers stay in float32, and read values that are not rounded."""
    products = {name: x for name, x in network.products.items() if x.layer not in kept}
    out, read = _Writer(network, seen), dict.fromkeys(x.input for x in products.values())
    steps = dict[str, Steps]()
    for group in _sharing_steps(network, read):
        steps |= dict.fromkeys(group, seen.steps([name for name in group if name in read], clip=clip))

    def is_exact(node: onnx.NodeProto) -> bool:
        return node.name in network.products and node.name not in products

    rounded = {
        x.name: out.rounded(x.name, steps[x.name]) for x in network.proto.graph.input if x.name in steps
    }
    for node in network.nodes:
        inputs = [name if is_exact(node) else rounded.get(name, name) for name in node.input]
        result = node.output[0]
        is_wanted_whole = result in network.outputs or any(map(is_exact, network.readers[result]))
        if result in steps and not is_wanted_whole and _clips_no_more(network, node, steps[result]):
            out.rounded(inputs[0], steps[result], layer_of(node), result)
            continue
        if product := products.get(node.name):
            inputs[1:] = out.weights(product, steps[product.input])
        out.copy(node, inputs, node.output)
        if result in steps:
            rounded[result] = out.rounded(result, steps[result], layer_of(node))
    return out.model()


def with_switches(
    network: Network, seen: Calibration, layers: Sequence[str], *, clip: bool
) -> onnx.ModelProto:
    """Each of the layers in both precisions. A further input has 1 for those whose int8 result counts."""
    out = _Writer(network, seen)
    for node in network.nodes:
        product = network.products.get(node.name)
        if product is None or product.layer not in layers:
            out.copy(node, node.input, node.output)
            continue
        steps = seen.steps([product.input], clip=clip)
        exact, rough = out.fresh(node.name), out.fresh(node.name)
        out.copy(node, node.input, [exact])
        out.copy(node, [out.rounded(product.input, steps), *out.weights(product, steps)], [rough])
        switch = out.node("Gather", "switch", SWITCHES, np.array(layers.index(product.layer)))
        change = out.node("Mul", "change", out.node("Sub", "change", rough, exact), switch)
        out.node("Add", "blend", exact, change, result=node.output[0])
    model = out.model()
    model.graph.input.append(helper.make_tensor_value_info(SWITCHES, onnx.TensorProto.FLOAT, [len(layers)]))
    return model


def _sharing_steps(network: Network, read: Iterable[str]) -> list[list[str]]:
    """The tensors to round, in groups with one scale: those `read`, and what is only moved into them."""
    groups = {name: [name] for name in read}

    def moves_on(reader: onnx.NodeProto) -> bool:
        return reader.op_type in _MOVING and reader.output[0] in groups

    for node in filter(moves_on, reversed(network.nodes)):
        for name in node.input if node.op_type == "Concat" else node.input[:1]:
            if name in groups and node.op_type == "Concat" and len(network.readers[name]) > 1:
                continue  # Its other readers keep the finer steps.
            only_moved = name not in network.outputs and all(map(moves_on, network.readers[name]))
            if name in groups or (only_moved and name not in network.constants):
                joined = list(dict.fromkeys([*groups[node.output[0]], *groups.get(name, [name])]))
                groups |= dict.fromkeys(joined, joined)
    return list({group[0]: group for group in groups.values()}.values())


def _clips_no_more(network: Network, node: onnx.NodeProto, steps: Steps) -> bool:
    """Whether it is an activation that rounding to these steps does anyway."""
    if node.op_type not in ("Relu", "Clip"):
        return False
    given = [network.constants[name].item() for name in node.input[1:]] or [0.0]
    (lowest, highest, *_), (low, high) = (*given, np.inf), steps.ends
    return bool(lowest <= low and high <= highest * (1 + 1e-6))


class _Writer:
    def __init__(self, network: Network, seen: Calibration) -> None:
        self._network, self._seen = network, seen
        self._nodes, self._constants = list[onnx.NodeProto](), dict[str, Array]()
        self._taken = {*network.writers, *network.constants, *network.readers}
        self._uses = Counter[str]()
        # One node takes each layer's name, so that reports on the new file speak of the old layers.
        products = (product.node for product in network.products.values())
        self._namesakes = {layer_of(node): node for node in (*network.nodes, *products)}
        self._weights = dict[tuple[str, bytes], tuple[str, Array]]()  # An unrolled layer has many nodes.

    def model(self) -> onnx.ModelProto:
        return self._network.rebuilt(self._nodes, self._constants)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._taken.add(name)
        return name

    def node(
        self, operator: str, name: str, *inputs: str | Array, result: str = "", **attributes: Any
    ) -> str:
        names = [x if isinstance(x, str) else self.fresh(f"{name}/constant") for x in inputs]
        self._constants |= {key: x for key, x in zip(names, inputs) if not isinstance(x, str)}
        name = self.fresh(name)
        self._nodes.append(helper.make_node(operator, names, [result or name], name, **attributes))
        return result or name

    def copy(self, node: onnx.NodeProto, inputs: Iterable[str], outputs: Iterable[str]) -> None:
        name = layer_of(node) if self._namesakes[layer_of(node)] is node else node.name
        self._nodes.append(helper.make_node(node.op_type, list(inputs), list(outputs), name))
        self._nodes[-1].attribute.extend(node.attribute)

    def rounded(self, x: str, steps: Steps, layer: str = "", result: str = "") -> str:
        given = np.array(steps.scale, np.float32), np.array(steps.zero, np.uint8)
        whole = self.node("QuantizeLinear", f"{layer or x}/quantized", x, *given)
        return self.node("DequantizeLinear", f"{layer or x}/dequantized", whole, *given, result=result)

    def weights(self, product: Product, steps: Steps) -> list[str]:
        """The bias makes up for what rounding the weights would add to each output on average."""
        rows = np.moveaxis(product.weight, product.axis, 0)
        scales = np.maximum(rows.max(tuple(range(1, rows.ndim))), -rows.min(tuple(range(1, rows.ndim)))) / 127
        if product.bias is not None:  # A dead channel's scale must still leave its bias room in 32 bits.
            scales = np.maximum(scales, np.abs(product.bias) / np.float32(steps.scale * _LARGEST_BIAS))
        scales = np.maximum(scales, np.float32(1e-20))
        key = product.node.input[1], scales.tobytes()
        if key not in self._weights:
            self._weights[key] = self._rounded_weights(product, rows, scales)
        weight, excess = self._weights[key]
        if product.node.op_type == "MatMul":
            return [weight]
        means = self._seen.means(product.input).reshape(-1, 1, excess.shape[1])
        shift = (excess.reshape(len(means), -1, excess.shape[1]) * means).sum(2).ravel()
        scales = scales * np.float32(steps.scale)
        bias = np.rint(((0 if product.bias is None else product.bias) - shift) / scales).astype(np.int32)
        name = f"{product.layer}/bias"
        return [weight, self.node("DequantizeLinear", name, bias, scales, np.zeros_like(bias), axis=0)]

    def _rounded_weights(self, product: Product, rows: Array, scales: Array) -> tuple[str, Array]:
        """Their name, and what rounding added for each pair of channels."""
        spread = scales.reshape(-1, *[1] * (rows.ndim - 1))
        whole = np.rint(rows / spread).astype(np.int8)
        excess = (whole * spread - rows).reshape(*rows.shape[:2], -1).sum(2)
        inputs = np.moveaxis(whole, 0, product.axis), scales, np.zeros(len(scales), np.int8)
        return self.node("DequantizeLinear", f"{product.layer}/weight", *inputs, axis=product.axis), excess
