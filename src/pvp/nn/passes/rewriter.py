"""The driver for rewrite rules: it rebuilds a graph, offering each op to the rules for its kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from pvp.nn.builder import Builder
from pvp.nn.graph import Graph, Operand, Value
from pvp.nn.ops import FLOAT32, Op
from pvp.nn.weights import WeightStore

# (rewriter, op, *inputs) -> the op's result said another way, or None to decline.
Rule = Callable[..., Value | None]


class Rewriter(Builder):
    """What a rule builds is itself offered to the rules. They see only ops on non-empty float32 data."""

    def __init__(self, rules: Mapping[type[Op], Sequence[Rule]], lanes: int, store: WeightStore) -> None:
        super().__init__()
        self.rules, self.lanes, self.store = rules, lanes, store
        self.origin: dict[Value, tuple[Op, tuple[Value, ...]]] = {}  # As it was before any rule.

    def apply_many(self, op: Op, *operands: Operand) -> tuple[Value, ...]:
        inputs = tuple(map(self.constant, operands))
        variable = [x for x in inputs if x.constant is None]
        if variable and all(x.dtype == FLOAT32 and x.size for x in variable):
            for rule in self.rules.get(type(op), ()):
                if (result := rule(self, op, *inputs)) is not None:
                    self.origin.setdefault(result, (op, inputs))
                    return (result,)
        return super().apply_many(op, *inputs)


def rewrite(graph: Graph, rules: Mapping[type[Op], Sequence[Rule]], lanes: int, store: WeightStore) -> Graph:
    rewriter = Rewriter(rules, lanes, store)
    renamed = {value: Value(rewriter, value.type) for value in graph.inputs.values()}

    def new(value: Value) -> Value:
        return renamed[value] if value.constant is None else rewriter.constant(value.constant)

    for node in graph.nodes:
        rewriter.layer = node.layer
        renamed.update(zip(node.outputs, rewriter.apply_many(node.op, *map(new, node.inputs))))
    inputs, outputs = ({name: new(x) for name, x in ends.items()} for ends in (graph.inputs, graph.outputs))
    return Graph(inputs, rewriter.nodes, outputs).without_dead_nodes()
