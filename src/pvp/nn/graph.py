"""A model at one set of input shapes: ops in execution order, joined by values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pvp.nn import ops
from pvp.nn.errors import NotYetKnown
from pvp.nn.ops import Array, Op, Shape, TensorType
from pvp.nn.ops.base import checked_axis, require
from pvp.nn.ops.elementwise import FUNCTIONS

if TYPE_CHECKING:
    from pvp.nn.builder import Builder

Axes = int | Sequence[int] | None

_UFUNCS = {f: name for name, f in FUNCTIONS.items() if isinstance(f, np.ufunc)} | {np.power: "power"}
_MIRRORED: dict[np.ufunc, np.ufunc] = {np.greater: np.less, np.greater_equal: np.less_equal}


@dataclass(eq=False)
class Node:
    op: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    layer: str  # The name of the model's layer that it came from.


@dataclass
class Graph:
    inputs: dict[str, Value] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    outputs: dict[str, Value] = field(default_factory=dict)

    def without_dead_nodes(self) -> Graph:
        needed, kept = set(self.outputs.values()), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return Graph(self.inputs, kept[::-1], self.outputs)

    def evaluate(self, feeds: dict[str, Array]) -> dict[str, Array]:
        """Run on the ops' NumPy references."""
        arrays = {value: feeds[name] for name, value in self.inputs.items()}
        last_reader = {value: node for node in self.nodes for value in node.inputs}
        results = set(self.outputs.values())

        def array(value: Value) -> Array:
            return arrays[value] if value.constant is None else value.constant

        for node in self.nodes:
            arrays.update(zip(node.outputs, node.op.evaluate(*map(array, node.inputs))))
            for value in node.inputs:
                if last_reader[value] is node and value not in results:
                    arrays.pop(value, None)
        return {name: np.array(array(value), order="C") for name, value in self.outputs.items()}


class Value:
    """A tensor whose shape is known and whose contents, unless it is a constant, are not.

    Arithmetic, comparison, indexing, ufuncs and the methods here mean what they do in NumPy, and add ops to
    the graph. The exception is `==`, which is identity: write `graph.elementwise("equal", a, b)`.
    """

    __slots__ = ("constant", "graph", "type")

    def __init__(self, graph: Builder, type: TensorType, constant: Array | None = None) -> None:
        self.graph, self.type, self.constant = graph, type, constant

    def __repr__(self) -> str:
        return f"<{'value' if self.constant is None else 'constant'} {self.type}>"

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return self.type.size

    def numpy(self) -> Array:
        """The contents. If they depend on the input, the layer is lowered anew for each contents."""
        if self.constant is None:
            raise NotYetKnown(self)
        return self.constant

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Operand, **options: Any) -> Value:
        """NumPy comes here for `np.exp(value)`, and for `array * value`."""
        if method == "__call__" and not options:
            if ufunc in _MIRRORED:
                ufunc, operands = _MIRRORED[ufunc], operands[::-1]
            if ufunc is np.matmul:
                return self.graph.matmul(*operands)
            if ufunc is np.divide:
                return self.graph.elementwise("divide", *map(_floating, operands))
            if ufunc in _UFUNCS:
                return self.graph.elementwise(_UFUNCS[ufunc], *operands)
        raise TypeError(
            f"this use of np.{ufunc.__name__} needs an array. In `lower`, use the graph's methods."
        )

    def __add__(self, other: Operand) -> Value:
        return self.graph.elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return self.graph.elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return self.graph.elementwise("subtract", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self.graph.elementwise("subtract", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.graph.elementwise("multiply", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return self.graph.elementwise("multiply", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self.graph.elementwise("divide", _floating(self), _floating(other))

    def __rtruediv__(self, other: Operand) -> Value:
        return self.graph.elementwise("divide", _floating(other), _floating(self))

    def __pow__(self, other: Operand) -> Value:
        return self.graph.elementwise("power", self, other)

    def __neg__(self) -> Value:
        return self.graph.elementwise("negative", self)

    def __abs__(self) -> Value:
        return self.graph.elementwise("abs", self)

    def __lt__(self, other: Operand) -> Value:
        return self.graph.elementwise("less", self, other)

    def __le__(self, other: Operand) -> Value:
        return self.graph.elementwise("less_equal", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.graph.elementwise("less", other, self)

    def __ge__(self, other: Operand) -> Value:
        return self.graph.elementwise("less_equal", other, self)

    def __matmul__(self, other: Operand) -> Value:
        return self.graph.matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Value:
        return self.graph.matmul(other, self)

    def __getitem__(self, index: Any) -> Value:
        """Integers, slices, `None` and `...`, and on one axis a list of indices or a mask."""
        entries = list(index) if isinstance(index, tuple) else [index]
        given = sum(entry is not None and entry is not ... for entry in entries)
        require(given <= self.ndim, f"{given} indices are too many for {self.ndim} axes")
        gap = next((i for i, entry in enumerate(entries) if entry is ...), len(entries))
        entries[gap : gap + 1] = [slice(None)] * (self.ndim - given)
        ranges: list[range] = []
        shape: list[int] = []
        picks = []
        for entry in entries:
            if entry is None:
                shape.append(1)
                continue
            whole = range(self.shape[len(ranges)])
            if isinstance(entry, int | np.integer):
                require(-len(whole) <= entry < len(whole), f"index {entry} is outside {len(whole)} elements")
                ranges.append(range(whole[entry], whole[entry] + 1))
                continue
            if not isinstance(entry, slice):
                picks.append((entry, len(shape)))
            ranges.append(whole[entry] if isinstance(entry, slice) else whole)
            shape.append(len(ranges[-1]))
        require(len(picks) <= 1, "only one axis at a time can be indexed by an array")
        untouched = all(kept == range(size) for kept, size in zip(ranges, self.shape))
        result = self.graph.rearranged(ops.Slice(tuple(ranges)), self, unchanged=untouched).reshape(shape)
        return self.graph.take(result, *picks[0]) if picks else result

    def reshape(self, *shape: int | Sequence[int] | Array) -> Value:
        sizes = [int(size) for part in shape for size in (part if np.iterable(part) else [part])]
        if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0 and self.size % rest == 0:
            sizes[sizes.index(-1)] = self.size // rest
        return self.graph.rearranged(ops.Reshape(tuple(sizes)), self, unchanged=tuple(sizes) == self.shape)

    def transpose(self, *axes: int | Sequence[int] | Array) -> Value:
        given = np.ravel(np.array(axes, int)).tolist() if axes else range(self.ndim)[::-1]
        order = tuple(checked_axis(axis, self.ndim) for axis in given)
        return self if order == tuple(range(self.ndim)) else self.graph.apply(ops.Transpose(order), self)

    @property
    def T(self) -> Value:
        return self.transpose()

    def astype(self, dtype: DTypeLike) -> Value:
        return self if self.dtype == dtype else self.graph.apply(ops.Cast(np.dtype(dtype)), self)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return self.graph.reduce("sum", self, axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return self.graph.reduce("mean", _floating(self), axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return self.graph.reduce("max", self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return self.graph.reduce("min", self, axis, keepdims=keepdims)


Operand = Value | ArrayLike


def _floating(x: Any) -> Any:
    return x.astype(np.float32) if isinstance(x, Value) and x.dtype.kind != "f" else x
