"""Evening out a tensor's channels, which must share one scale, by moving their sizes into the weights.

(x / s) · (s W) == x · W. Depthwise weights take any s for nothing, since each channel has a scale of its
own. Others meet it half way.
"""

from copy import deepcopy

import numpy as np
import onnx
from onnx import helper

from pvp.nn.ops import Array
from pvp.nn.quantization.calibration import Calibration
from pvp.nn.quantization.network import Network, Product, layer_of

# A channel that was nearly silent while calibrating may not stay so.
_LARGEST_GAIN = 32
_DEPTHWISE_SHARE = 0.8


def balanced(network: Network, seen: Calibration) -> Network:
    """The same function in float32. A tensor whose values change gets a new name."""
    nodes = {node.name: [deepcopy(node)] for node in network.nodes}
    constants, outputs = dict[str, Array](), {*network.outputs, *network.comparable()}

    def scale(node: onnx.NodeProto, index: int, factor: Array) -> None:
        own, name = nodes[node.name][0], f"{node.name}/{index}:balanced"
        constants[name] = (network.constants | constants)[own.input[index]] * factor
        own.input[index] = name

    def is_private(name: str) -> bool:
        return len(network.readers[name]) == 1 and name not in outputs

    for x in dict.fromkeys(product.input for product in network.products.values()):
        readers = [each for node in network.readers[x] if (each := network.products.get(node.name))]
        others = len(network.readers[x]) - sum(each.node.op_type == "Conv" for each in readers)
        if others or x in outputs or x not in network.writers:
            continue
        sizes, writer = _sizes(seen.peaks(x), readers), network.writers[x]
        spread = 1 / sizes.reshape(-1, *[1] * (readers[0].weight.ndim - 2))
        for reader in readers:
            scale(reader.node, 1, _for_inputs(sizes, reader.weight))
            nodes[reader.node.name][0].input[0] = f"{x}:balanced"
        source = writer
        if writer.op_type in ("Relu", "LeakyRelu") and is_private(writer.input[0]):
            source = network.writers.get(writer.input[0], writer)
        if source.op_type == "Conv" and source.name in network.products:
            for index, factor in zip(range(1, len(source.input)), (spread[:, None], 1 / sizes)):
                scale(source, index, factor)
            nodes[writer.name][0].input[0] += ":balanced" * (source is not writer)
            for node in (source, writer):
                nodes[node.name][0].output[0] = f"{node.output[0]}:balanced"
        else:
            constants[factor_name := f"{x}:gains"] = spread
            name = f"{layer_of(writer)}/balance:{len(constants)}"
            nodes[writer.name].append(helper.make_node("Mul", [x, factor_name], [f"{x}:balanced"], name))
    return Network(network.rebuilt([node for group in nodes.values() for node in group], constants))


def _sizes(peaks: Array, readers: list[Product]) -> Array:
    sizes = _floored(peaks)
    dense = [reader.weight for reader in readers if reader.weight.shape[1] > 1]
    if not dense:
        return sizes**_DEPTHWISE_SHARE
    weights = np.zeros_like(sizes)
    for weight in dense:
        pairs = np.abs(weight).max(tuple(range(2, weight.ndim)))
        shares = pairs / np.maximum(pairs.max(1, keepdims=True), np.float32(1e-20))
        grouped = shares.reshape(len(sizes) // weight.shape[1], -1, weight.shape[1])
        weights = np.maximum(weights, grouped.max(1).ravel())
    return np.asarray(np.sqrt(sizes / _floored(weights)))


def _floored(sizes: Array) -> Array:
    shares: Array = sizes / (sizes.max() or 1)
    return shares.clip(1 / _LARGEST_GAIN).astype(np.float32)


def _for_inputs(sizes: Array, weight: Array) -> Array:
    """A number for each input channel, shaped to multiply the weights of a convolution with any groups."""
    groups = sizes.reshape(-1, weight.shape[1], *[1] * (weight.ndim - 2))
    return groups.repeat(len(weight) // len(groups), 0)
