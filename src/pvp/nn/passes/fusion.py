"""Gathers element-wise ops into formulas, each joined to the op that produces its input if it can be.

This is what folds bias, batch norm, residual sums and activations into a convolution's stores.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pvp.nn import ops
from pvp.nn.formula import Formula, Step
from pvp.nn.graph import Graph, Node, Value
from pvp.nn.kernels.epilogue import VECTOR_FUNCTIONS
from pvp.nn.ops import FLOAT32, Array, Op, TensorType
from pvp.nn.ops.elementwise import FUNCTIONS
from pvp.nn.passes.integers import ByteConv, ToByte

# Longer formulas run out of registers, and take long to compile into every store of a tile.
MAX_OPS = 32
MAX_TAPS = 2048  # Windows are unrolled.

_CASTS = {np.dtype(np.uint8): "byte_to_float", np.dtype(bool): "flag_to_float"}
# outer(inner(a, ...), b) as merged(a, ..., b), which takes an instruction fewer.
_MERGED = {("add", "multiply"): "multiply_add", ("multiply", "sigmoid"): "sigmoid_times"}
_REFERENCES: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    **dict.fromkeys(_CASTS.values(), lambda x: x.astype(FLOAT32)),
    "multiply_add": lambda x, factor, addend: x * factor + addend,
    "sigmoid_times": lambda x, factor: factor / (1 + np.exp(-x)),
    "to_byte": ToByte().reference,
    "relu": lambda x: np.maximum(x, 0),
}


@dataclass(frozen=True)
class Fused(Op):
    """Inputs: the anchor's, then the formula's own. The anchor's result is the formula's first input."""

    formula: Formula
    anchor: Op | None
    anchor_inputs: int
    result: TensorType

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.result

    def reference(self, *inputs: Array) -> Array:
        anchored = self.anchor.evaluate(*inputs[: self.anchor_inputs]) if self.anchor else ()
        return np.asarray(self.formula.evaluate(_REFERENCES, [*anchored, *inputs[self.anchor_inputs :]]))


def _vector_function(node: Node) -> str | None:
    """What a formula calls this node's op, if it can hold it."""
    op, dtypes = node.op, [x.dtype for x in node.inputs]
    if isinstance(op, ToByte):
        return "to_byte"
    if isinstance(op, ops.Cast) and op.dtype == FLOAT32:
        return _CASTS.get(dtypes[0])
    if not isinstance(op, ops.Elementwise) or op.function not in VECTOR_FUNCTIONS:
        return None
    flags = {"and": 2, "or": 2, "xor": 2, "not": 1, "where": 1}.get(op.function, 0)
    return op.function if dtypes == [bool] * flags + [FLOAT32] * (len(dtypes) - flags) else None


def _is_anchor(node: Node) -> bool:
    """Whether the node has a kernel that ends in an epilogue."""
    op, dtype = node.op, node.inputs[0].dtype
    takes_bytes = isinstance(op, ByteConv) or (isinstance(op, ops.Pool) and op.kind == "max")
    if not all(x.size for x in node.inputs) or not (dtype == FLOAT32 or (takes_bytes and dtype == np.uint8)):
        return False
    match op, node.inputs:
        case ops.Conv(), (x, weight):
            unrolls = weight.shape[1] > 1 or math.prod(weight.shape[2:]) <= MAX_TAPS
            return x.ndim == 4 and weight.constant is not None and unrolls
        case ops.Pool(window=window), (x,):
            return x.ndim == 4 and math.prod(window.kernel) <= MAX_TAPS
        case ops.Resize() as resize, (x,):
            if x.ndim != 4 or not set(resize.changed_axes(x.shape)) <= {2, 3}:
                return False
            return math.prod(resize.taps(axis, x.shape[axis])[0].shape[1] for axis in (2, 3)) <= MAX_TAPS
    return isinstance(node.op, ops.MatMul)


@dataclass(eq=False)
class _Group:
    last: Node
    anchor: Node | None = None
    members: list[Node] = field(default_factory=list)  # Latest first.

    def admits(self, node: Node) -> bool:
        (value,), (result,) = node.outputs, self.last.outputs
        if self.anchor is self.last or value.shape != result.shape:
            return False
        if _vector_function(node):
            return len(self.members) < MAX_OPS
        return not self.anchor


def fuse(graph: Graph) -> Graph:
    """Going backwards, a node joins a group that holds all its readers. Outputs count as read outside."""
    readers: dict[Value, set[_Group | None]] = {value: {None} for value in graph.outputs.values()}
    steps: list[Node | _Group] = []
    for node in reversed(graph.nodes):
        group, is_anchor = None, _is_anchor(node)
        if (is_anchor or _vector_function(node)) and node.outputs[0].size:
            group, *others = readers[node.outputs[0]]
            if others or group is None or not group.admits(node):
                steps.append(group := _Group(node))
            if is_anchor:
                group.anchor = node
            else:
                group.members.append(node)
        else:
            steps.append(node)
        for value in node.inputs:
            readers.setdefault(value, set()).add(None if is_anchor else group)
    nodes = [step if isinstance(step, Node) else _fused_node(step) for step in reversed(steps)]
    return Graph(graph.inputs, nodes, graph.outputs)


@dataclass(frozen=True, eq=False)
class _Term:
    function: str
    arguments: tuple[_Term | Value, ...]


def _fused_node(group: _Group) -> Node:
    terms: dict[Value, _Term | Value] = {}
    for node in reversed(group.members):
        arguments = tuple(terms.get(x, x) for x in node.inputs)
        terms[node.outputs[0]] = _simplified(str(_vector_function(node)), arguments)
    anchor, (result,) = group.anchor, group.last.outputs
    anchored, anchor_inputs = (anchor.outputs, anchor.inputs) if anchor else ((), ())
    formula, inputs = _flattened(terms.get(result, result), anchored)
    op = Fused(formula, anchor.op if anchor else None, len(anchor_inputs), result.type)
    return Node(op, (*anchor_inputs, *inputs[len(anchored) :]), (result,), (anchor or group.last).layer)


def _constant(term: _Term | Value) -> Value | None:
    return term if isinstance(term, Value) and term.constant is not None else None


def _simplified(function: str, arguments: tuple[_Term | Value, ...]) -> _Term:
    """Constants go last, and a run of constant sums and products shrinks to one x · scale + shift."""
    if function in ("add", "multiply", "maximum", "minimum") and _constant(arguments[0]) is not None:
        arguments = arguments[::-1]
    if len(arguments) != 2 or (last := _constant(arguments[1])) is None:
        return _Term(function, arguments)
    x = arguments[0]
    if function == "subtract":
        function, last = "add", -last
    if function == "add" and not last.numpy().any() and isinstance(x, _Term):
        return x
    if function == "maximum" and not last.numpy().any():
        return _Term("relu", (x,))
    earlier = _constant(x.arguments[-1]) if isinstance(x, _Term) else None
    # Constants along different axes would merge into one as large as the tensor.
    if isinstance(x, _Term) and earlier is not None and _nested(earlier, last):
        if function == x.function and function in ("add", "multiply"):
            return _Term(function, (x.arguments[0], last.graph.elementwise(function, earlier, last)))
        steps = isinstance(x.arguments[0], _Term) and x.arguments[0].function == "byte_to_float"
        # A zero point must come out as exactly 0, which it would not with the product taken first.
        if (x.function, function) == ("add", "multiply") and np.isfinite(last.numpy()).all() and not steps:
            return _Term("add", (_simplified("multiply", (x.arguments[0], last)), earlier * last))
    return _Term(function, (x, last))


def _nested(a: Value, b: Value) -> bool:
    return a.shape == b.shape or math.prod(np.broadcast_shapes(a.shape, b.shape)) == max(a.size, b.size)


def _flattened(root: _Term | Value, first_inputs: tuple[Value, ...]) -> tuple[Formula, list[Value]]:
    uses: Counter[_Term | Value] = Counter(first_inputs)
    ordered: list[_Term] = []

    def visit(term: _Term | Value) -> None:
        uses[term] += 1
        if isinstance(term, _Term) and uses[term] == 1:
            for argument in term.arguments:
                visit(argument)
            ordered.append(term)

    visit(root)
    steps: dict[_Term, _Term] = {}
    for term in ordered:
        steps[term] = term
        for inner, other in (term.arguments, term.arguments[::-1]) if len(term.arguments) == 2 else ():
            if not isinstance(inner, _Term) or uses[inner] > 1:
                continue
            if merged := _MERGED.get((term.function, steps[inner].function)):
                steps[term] = _Term(merged, (*steps.pop(inner).arguments, other))
                break
    inputs = [x for x in uses if isinstance(x, Value)]
    number = {x: i for i, x in enumerate([*inputs, *steps])}
    numbered = (Step(x.function, tuple(number[a] for a in x.arguments)) for x in steps.values())
    return Formula(tuple(numbered)), inputs
