"""The driver for rewrite rules: it rebuilds a graph, offering each op to the rules for its kind."""

from collections.abc import Callable

from pvp.nn.builder import Builder
from pvp.nn.codegen.targets import Target
from pvp.nn.graph import Graph, Operand, Value
from pvp.nn.ops import FLOAT32, Concat, Dequantize, Op
from pvp.nn.weights import WeightStore

# (rewriter, op, *inputs) -> the op's result said another way, or None to decline.
Rule = Callable[..., Value | None]


RULES: dict[type[Op], list[Rule]] = {}


def rule(*kinds: type[Op]) -> Callable[[Rule], Rule]:
    """Rules for one kind of op are tried in the order of their definitions."""

    def register(function: Rule) -> Rule:
        for kind in kinds:
            RULES.setdefault(kind, []).append(function)
        return function

    return register


class Rewriter(Builder):
    """What a rule builds is itself offered to the rules. They see only ops with a non-empty float32 side."""

    def __init__(self, target: Target, store: WeightStore) -> None:
        super().__init__()
        self.target, self.store = target, store
        self.origin: dict[Value, tuple[Op, tuple[Value, ...]]] = {}  # What a rule replaced, and joins.
        self.unsigned: dict[Value, Value] = {}  # For signed bytes, the same plus 128.

    def apply_many(self, op: Op, *operands: Operand) -> tuple[Value, ...]:
        inputs = tuple(map(self.constant, operands))
        variable = [x for x in inputs if x.constant is None]
        if variable and all(x.size and (x.dtype == FLOAT32 or isinstance(op, Dequantize)) for x in variable):
            for rewritten in RULES.get(type(op), ()):
                if (result := rewritten(self, op, *inputs)) is not None:
                    # The outermost op counts, such as a Pad over its Concat, but the innermost steps.
                    if not isinstance(self.origin.get(result, (None,))[0], Dequantize):
                        self.origin[result] = op, inputs
                    return (result,)
        outputs = super().apply_many(op, *inputs)
        if isinstance(op, Concat):
            self.origin[outputs[0]] = op, inputs
        return outputs


def rewrite(graph: Graph, target: Target, store: WeightStore) -> Graph:
    rewriter = Rewriter(target, store)
    renamed = {value: Value(rewriter, value.type) for value in graph.inputs.values()}

    def new(value: Value) -> Value:
        return renamed[value] if value.constant is None else rewriter.constant(value.constant)

    for node in graph.nodes:
        rewriter.layer = node.layer
        renamed.update(zip(node.outputs, rewriter.apply_many(node.op, *map(new, node.inputs))))
    inputs, outputs = ({name: new(x) for name, x in ends.items()} for ends in (graph.inputs, graph.outputs))
    return Graph(inputs, rewriter.nodes, outputs).without_dead_nodes()
