"""A float32 model as the ONNX writer gives it, and what the quantiser needs to know of its graph."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import numpy_helper

from pvp.nn.formats.onnx import read
from pvp.nn.model import Model
from pvp.nn.ops import Array

# After one of these, the least change can give other rows or another order.
_CHOOSING = ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK")


@dataclass(frozen=True)
class Product:
    """A convolution or matrix product with constant weights: what int8 makes faster."""

    node: onnx.NodeProto
    weight: Array
    bias: Array | None

    @property
    def layer(self) -> str:
        return layer_of(self.node)

    @property
    def input(self) -> str:
        return str(self.node.input[0])

    @property
    def axis(self) -> int:
        """That of the output channels in the weights. The writer's Gemm always has them transposed."""
        return int(self.node.op_type == "MatMul")


class Network:
    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto, self.nodes = proto, list(proto.graph.node)
        self.outputs = [x.name for x in proto.graph.output]
        self.constants = {x.name: numpy_helper.to_array(x) for x in proto.graph.initializer}
        self.writers = {name: node for node in self.nodes for name in node.output}
        self.readers = defaultdict[str, list[onnx.NodeProto]](list)
        for node in self.nodes:
            for name in node.input:
                self.readers[name].append(node)
        self.products = {node.name: x for node in self.nodes if (x := self._product(node))}

    def _product(self, node: onnx.NodeProto) -> Product | None:
        if node.op_type not in ("Conv", "Gemm", "MatMul") or node.input[1] not in self.constants:
            return None
        weight, *bias = (self.constants[name] for name in node.input[1:])
        fits = weight.dtype == np.float32 and weight.ndim in ((3, 4) if node.op_type == "Conv" else (2,))
        if not fits or not weight.size or not all(np.isfinite(x).all() for x in (weight, *bias)):
            return None
        return Product(node, weight, bias[0] if bias else None)

    def comparable(self) -> list[str]:
        """The outputs, or for those of a layer that ranks or selects, what that layer is given."""
        choosing = {layer_of(node) for node in self.nodes if node.op_type in _CHOOSING}
        affected, chosen, given = set[str](), set[str](), []
        for node in self.nodes:
            if layer_of(node) in choosing or not chosen.isdisjoint(node.input):
                chosen.update(node.output)
                given += [name for name in node.input if name in affected] * (node.op_type != "Shape")
            elif node.name in self.products or (
                node.op_type != "Shape" and affected.intersection(node.input)
            ):
                affected.update(node.output)
        return list(dict.fromkeys(name for name in (*self.outputs, *given) if name not in chosen))

    def rebuilt(self, nodes: Sequence[onnx.NodeProto], constants: dict[str, Array]) -> onnx.ModelProto:
        """With other nodes and more constants, less all that no output needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                kept.append(node)
        old, arrays = self.proto, self.constants | constants
        used = [numpy_helper.from_array(array, name) for name, array in arrays.items() if name in needed]
        graph = onnx.helper.make_graph(kept[::-1], old.graph.name, old.graph.input, old.graph.output, used)
        header = {field.name: value for field, value in old.ListFields()}
        return onnx.ModelProto(**header | {"graph": graph})


def layer_of(node: onnx.NodeProto) -> str:
    """The writer names a node LAYER/OPERATOR."""
    return str(node.name.rpartition("/")[0])


def layers_of(products: Iterable[Product]) -> list[str]:
    return list(dict.fromkeys(product.layer for product in products))


def as_model(proto: onnx.ModelProto) -> Model:
    """By way of a file, so that what is measured is what users will load."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "net.onnx")
        path.write_bytes(proto.SerializeToString())
        return read(path, {})
