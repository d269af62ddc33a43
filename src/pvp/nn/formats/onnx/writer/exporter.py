"""Collecting ONNX nodes, their constants and their names."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pvp.nn.errors import ModelError
from pvp.nn.formats.onnx.writer.probing import Probes, SizeBound, Step, Tensor, unrepeated
from pvp.nn.formats.onnx.writer.sizes import Formula, KnownSizes, Sizes, is_fixed
from pvp.nn.ops import UNKNOWN, Array

OPSET = 20
IR_VERSION = 10
MAX_WEIGHT_BYTES = 2_000_000_000  # Protobuf's limit, less room for the graph.

# A tensor of the graph, the name of an ONNX value, or a constant. Python's integers become int64.
Input = Tensor | str | Array | np.generic | int | Sequence[int]


class Exporter:
    def __init__(self, probes: Probes) -> None:
        self.probes, self.layer, self.sizes = probes, "", KnownSizes()
        self.opset = OPSET
        self.names = {tensor: name for name, tensor in probes.inputs.items()}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[object, tuple[str, Array]] = {}
        self._taken = {*probes.inputs, *probes.outputs, *probes.blobs.values()}
        self._formulas: dict[Formula, str] = {}
        self._readers: dict[Tensor, list[Step]] = defaultdict(list)
        for step in probes.steps:
            for tensor in step.inputs:
                self._readers[tensor].append(step)
        self.sizes.remember(probes.inputs.values())

    def node(self, operator: str, /, *inputs: Input, **attributes: Any) -> str:
        return self.nodes(operator, 1, *inputs, **attributes)[0]

    def nodes(self, operator: str, count: int, /, *inputs: Input, **attributes: Any) -> list[str]:
        """Add a node with `count` outputs, and give their names."""
        names = list(map(self._name, inputs))
        outputs = [self._fresh(operator) for _ in range(count)]
        self._nodes.append(helper.make_node(operator, names, outputs, f"{outputs[0]}:node", **attributes))
        return outputs

    def write(self, step: Step, operator: str, /, *inputs: Input, **attributes: Any) -> None:
        """Add the node that gives the outputs of `step`."""
        self.names.update(zip(step.outputs, self.nodes(operator, len(step.outputs), *inputs, **attributes)))

    def sole_reader(self, step: Step) -> Step | None:
        """The next step, if nothing else needs what this one gives."""
        readers = self._readers[step.outputs[0]]
        return (
            readers[0] if len(readers) == 1 and step.outputs[0] not in self.probes.outputs.values() else None
        )

    def absorb(self, step: Step) -> None:
        """Its result is never made, since it is part of the node for a later step."""
        self.names[step.outputs[0]] = ""

    def integers(self, entries: Sequence[Sizes], *near: Tensor) -> Input:
        """A vector of numbers, each given for every probe. Those that vary are computed from shapes."""
        if all(map(is_fixed, entries)):
            return [entry[0] for entry in entries]
        parts = [[x[0]] if is_fixed(x) else self._computed(self.sizes.formula(x, near)) for x in entries]
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=0)

    def size(self, x: Input, axis: int) -> str:
        return self.node("Gather", self.node("Shape", x), [axis])

    def cast(self, x: Input, dtype: Any) -> str:
        return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def model(self) -> onnx.ModelProto:
        self._name_values()
        if sum(array.nbytes for _, array in self._constants.values()) > MAX_WEIGHT_BYTES:
            raise ModelError("the weights are over 2 GB, which is more than one ONNX file holds")
        inputs, free = self.probes.inputs, self.probes.free
        symbols = {inputs[name].sizes(axis): symbol for (name, axis), symbol in free.items()}
        graph = helper.make_graph(
            self._nodes,
            "net",
            [_declared(name, x, symbols) for name, x in inputs.items()],
            [_declared(name, x, symbols) for name, x in self.probes.outputs.items()],
            [numpy_helper.from_array(array, name) for name, array in self._constants.values()],
        )
        return helper.make_model(
            graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", self.opset)],
            producer_name="pvp",
            producer_version=version("pvp-vision"),
        )

    def _name_values(self) -> None:
        """Values get the names of the model's outputs and blobs."""
        made, renamed = {name for node in self._nodes for name in node.output}, dict[str, str]()
        for name, tensor in self.probes.outputs.items():
            source = self._name(tensor)
            if source != name:
                renamed[source if source in made - renamed.keys() else self.node("Identity", source)] = name
        for tensor, name in self.probes.blobs.items():
            if self.names.get(tensor) in made and name not in self.probes.outputs:
                renamed.setdefault(self.names[tensor], name)
        for node in self._nodes:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]

    def _fresh(self, kind: str) -> str:
        name, count = f"{self.layer}/{kind}", len(self._taken)
        while name in self._taken:
            name, count = f"{self.layer}/{kind}_{count}", count + 1
        self._taken.add(name)
        return name

    def _name(self, x: Input) -> str:
        if isinstance(x, str):
            return x
        if isinstance(x, Tensor):
            if x not in self.names:
                self.names[x] = self._name(self._from_shapes(x) if x.constant is None else x.constant)
            return self.names[x]
        array = np.asarray(x, None if isinstance(x, np.ndarray | np.generic) else np.int64)
        key = (
            array.dtype,
            array.shape,
            array.tobytes() if array.size < 64 else (array.ctypes.data, array.strides),
        )
        if key not in self._constants:
            self._constants[key] = self._fresh("constant"), array
        return self._constants[key][0]

    def _from_shapes(self, x: Tensor) -> str:
        """A constant that differs between probes: one that is repeated to fit, or shape arithmetic."""
        if not is_fixed(x.shapes):
            cores = [unrepeated(value.numpy()) for value in x.values]
            if not all(np.array_equal(core, cores[0]) for core in cores):
                raise SizeBound
            return self.node("Expand", cores[0], self.integers(list(zip(*x.shapes))))
        table = np.array([value.numpy().ravel() for value in x.values])
        if not np.isfinite(table).all() or (table % 1).any():
            raise SizeBound
        vector = self.integers([tuple(map(int, column)) for column in table.T])
        return self.node("Reshape", self.cast(vector, x.first.dtype), x.first.shape)

    def _computed(self, formula: Formula) -> str:
        if formula not in self._formulas:
            sizes = [self.size(*axis) for axis in formula.axes]
            result = reduce(lambda a, b: self.node(formula.operator, a, b), sizes)
            line = ("Mul", formula.factor, 1), ("Add", formula.offset, 0), ("Div", formula.divisor, 1)
            for operator, operand, neutral in line:
                result = result if operand == neutral else self.node(operator, result, [operand])
            self._formulas[formula] = result
        return self._formulas[formula]


Rules = Mapping[type, Callable[[Exporter, Step], None]]


def _declared(name: str, tensor: Tensor, symbols: Mapping[Sizes, str]) -> onnx.ValueInfoProto:
    axes = enumerate(map(tensor.sizes, range(tensor.first.ndim)))
    shape = [
        x[0] if is_fixed(x) and x[0] != UNKNOWN else symbols.get(x, f"{name}_{axis}") for axis, x in axes
    ]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.first.dtype), shape)
