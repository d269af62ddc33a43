"""From an ONNX file to a `Model`: nodes become layers, and calls of local functions their bodies."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from pvp.nn.errors import ModelError
from pvp.nn.formats.onnx.file import parse
from pvp.nn.formats.onnx.layers import LAYERS
from pvp.nn.formats.onnx.layers.base import Operator
from pvp.nn.formats.onnx.layers.control import Body
from pvp.nn.formats.onnx.layers.elementwise import ToHalf
from pvp.nn.formats.onnx.layers.sequences import without_sequences
from pvp.nn.formats.onnx.schema import pb
from pvp.nn.formats.onnx.tensors import computed_type, to_array
from pvp.nn.layer import Layer, LayerTable
from pvp.nn.model import InputSpec, LayerCall, Model
from pvp.nn.ops import Array
from pvp.nn.registry import UnsupportedLayers, Use, require_supported

CONVERTED_FROM = "pvp.converted_from"
NEWEST_OPSET = 29
MAX_CALL_DEPTH = 64
MAX_NODES = 200_000


def read(path: Path, layers: LayerTable) -> Model:
    """`layers` are the user's, by format and type. A type may name its domain: "com.example.Op"."""
    try:
        return _Reader(Path(path), layers).model()
    except UnsupportedLayers:
        raise
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    except TypeError as error:  # Protobuf hands over a name that is not UTF-8 as bytes.
        raise ModelError(f"{path}: it is damaged: a name in it is not text") from error


@dataclass(frozen=True)
class _Scope:
    """What names, attribute references and operators mean inside one call of a function."""

    opset: int | None
    prefix: str = ""
    depth: int = 0
    arguments: Mapping[str, str] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Array] = field(default_factory=dict)

    def names(self, names: Iterable[str]) -> tuple[str, ...]:
        renamed = [name and self.arguments.get(name, self.prefix + name) for name in names]
        while renamed and not renamed[-1]:
            renamed.pop()
        return tuple(renamed)


class _Reader:
    def __init__(self, path: Path, layers: LayerTable) -> None:
        self.path, self.users_layers, self.proto = path, layers, parse(path)
        self.functions = {(f.domain, f.name, f.overload): f for f in self.proto.functions}
        self.lacking: list[Use] = []
        self.problems: list[str] = []
        self.node_count = 0

    def model(self) -> Model:
        graph = self.proto.graph
        body = self.body(graph, _Scope(_opset(self.proto.opset_import)))
        require_supported("onnx", self.path, {}, self.lacking)
        if self.problems:
            raise ModelError("\n  ".join(self.problems[:20]))
        if body.captures:
            raise ModelError(f'nothing in the graph makes "{body.captures[0]}"')
        inputs = {x.name: _input_spec(x) for x in graph.input if x.name not in body.constants}
        types = {x.name: x.type.tensor_type.elem_type for x in graph.output}
        if pb.TensorProto.BFLOAT16 in types.values():
            raise ModelError("outputs of element type bfloat16 are not supported: NumPy has no such type")
        halves = {name for name in types if types[name] == pb.TensorProto.FLOAT16}
        origin = next((x.value for x in self.proto.metadata_props if x.key == CONVERTED_FROM), "")
        return Model("onnx", inputs, _narrowing(body.layers, halves), body.outputs, body.constants, origin)

    def body(self, graph: pb.GraphProto, scope: _Scope) -> Body:
        if graph.sparse_initializer:
            raise ModelError("sparse tensors are not supported")
        constants = {scope.prefix + x.name: to_array(x, self.path) for x in graph.initializer}
        scope = replace(scope, weights={**scope.weights, **constants})
        inputs = tuple(name for name in scope.names(x.name for x in graph.input) if name not in constants)
        outputs = scope.names(x.name for x in graph.output)
        layers = list(without_sequences(list(self.calls(graph.node, scope)), outputs))
        return Body(inputs, _in_order(layers, {*inputs, *constants}), outputs, constants)

    def calls(self, nodes: Iterable[pb.NodeProto], scope: _Scope) -> Iterator[LayerCall]:
        for node in nodes:
            self.node_count += 1
            if self.node_count > MAX_NODES:
                raise ModelError(f"it has more than {MAX_NODES} nodes, counting its functions' calls")
            standard = node.domain in ("", "ai.onnx")
            full_type = node.op_type if standard else f"{node.domain}.{node.op_type}"
            users = self.users_layers.get(("onnx", full_type), self.users_layers.get(("onnx", node.op_type)))
            function = self.functions.get((node.domain, node.op_type, node.overload))
            name = scope.prefix + (node.name or next(iter(node.output), node.op_type))
            if users is None and function is not None:
                yield from self.calls(function.node, self.entered(function, node, name, scope))
            elif (cls := users or LAYERS.get(("onnx", full_type))) is None:
                parameters = self.attributes(node.attribute, scope)
                self.lacking.append(Use(full_type, name, parameters, len(node.input), len(node.output)))
            else:
                try:
                    yield self.call(cls, node, name, scope)
                except ModelError as error:
                    self.problems.append(str(error))

    def call(self, cls: type[Layer], node: pb.NodeProto, name: str, scope: _Scope) -> LayerCall:
        inputs, outputs = scope.names(node.input), scope.names(node.output)
        parameters = self.attributes(node.attribute, scope)
        weights = [scope.weights[x] for x in inputs if x in scope.weights]
        if issubclass(cls, Operator):
            if scope.opset is None:
                raise ModelError("it does not say which opset it uses, so it may be truncated")
            parameters["opset"] = scope.opset
            bodies = [x for x in parameters.values() if isinstance(x, Body)]
            if bodies:
                parameters["captures"] = tuple({x: None for body in bodies for x in body.captures})
                inputs += parameters["captures"]
        layer = cls.create(name, node.op_type, parameters, weights, len(outputs))
        if not isinstance(layer, Operator) and not _has_room(layer, len(inputs)):
            inputs = tuple(x for x in inputs if x not in scope.weights)  # It takes those in `init` alone.
        layer.check_input_count(len(inputs))
        return LayerCall(layer, inputs, outputs)

    def entered(self, function: pb.FunctionProto, node: pb.NodeProto, name: str, scope: _Scope) -> _Scope:
        if scope.depth == MAX_CALL_DEPTH:
            raise ModelError(f'function "{function.name}" calls itself')
        arguments = dict.fromkeys(function.input, "") | dict(zip(function.input, scope.names(node.input)))
        arguments |= {formal: x for formal, x in zip(function.output, scope.names(node.output)) if x}
        attributes = self.attributes(function.attribute_proto, scope) | self.attributes(node.attribute, scope)
        opset = _opset(function.opset_import) or scope.opset
        prefix = f"{name}#{self.node_count}/"
        return _Scope(opset, prefix, scope.depth + 1, arguments, attributes, scope.weights)

    def attributes(self, attributes: Iterable[pb.AttributeProto], scope: _Scope) -> dict[str, Any]:
        return {
            x.name: scope.attributes[x.ref_attr_name] if x.ref_attr_name else self.attribute(x, scope)
            for x in attributes
            if not x.ref_attr_name or x.ref_attr_name in scope.attributes
        }

    def attribute(self, attribute: pb.AttributeProto, scope: _Scope) -> Any:
        match pb.AttributeProto.AttributeType.Name(attribute.type):
            case "INT" | "FLOAT" as kind:
                return attribute.i if kind == "INT" else attribute.f
            case "INTS" | "FLOATS":
                return [*attribute.ints, *attribute.floats]
            case "STRING":
                return attribute.s.decode(errors="surrogateescape")
            case "STRINGS":
                return [text.decode(errors="surrogateescape") for text in attribute.strings]
            case "TENSOR":
                return to_array(attribute.t, self.path)
            case "TENSORS":
                return [to_array(tensor, self.path) for tensor in attribute.tensors]
            case "GRAPH":
                return self.body(attribute.g, scope)
            case kind:
                raise ModelError(f'attribute "{attribute.name}" is of a type that is not supported: {kind}')


def _opset(imports: Iterable[pb.OperatorSetIdProto]) -> int | None:
    version = max((x.version for x in imports if x.domain in ("", "ai.onnx")), default=None)
    if version is not None and version > NEWEST_OPSET:
        raise ModelError(f"it uses opset {version}; export it for opset {NEWEST_OPSET} or earlier")
    return version


def _input_spec(declared: pb.ValueInfoProto) -> InputSpec:
    if not declared.type.HasField("tensor_type"):
        raise ModelError(f'input "{declared.name}" is not a tensor, which is not supported')
    tensor = declared.type.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    return InputSpec(shape if tensor.HasField("shape") else None, computed_type(tensor.elem_type))


def _has_room(layer: Layer, count: int) -> bool:
    try:
        layer.check_input_count(count)
    except ModelError:
        return False
    return True


def _in_order(calls: list[LayerCall], given: set[str]) -> list[LayerCall]:
    """The standard asks for sorted nodes, but graph editors do not always leave them so."""
    makers: dict[str, int] = {}
    for index, call in enumerate(calls):
        for name in filter(None, call.outputs):
            if name in makers or name in given:
                raise ModelError(f'"{name}" is written twice')
            makers[name] = index
    needs = {index: [makers[x] for x in call.inputs if x in makers] for index, call in enumerate(calls)}
    if all(maker < index for index, earlier in needs.items() for maker in earlier):
        return calls
    try:
        return [calls[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        raise ModelError(f'layer "{calls[error.args[1][0]].layer.layer_name}" depends on itself') from None


def _narrowing(calls: list[LayerCall], halves: set[str]) -> list[LayerCall]:
    """Outputs that are declared as float16 are rounded to it, at the very end."""
    wide = {name: f"{name}:float32" for call in calls for name in call.outputs if name in halves}

    def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(wide.get(name, name) for name in names)

    casts = [LayerCall(ToHalf.create(name, "Cast", {}, [], 1), (wide[name],), (name,)) for name in wide]
    return [LayerCall(call.layer, renamed(call.inputs), renamed(call.outputs)) for call in calls] + casts
