"""A model at one set of input shapes: ops in execution order, joined by values."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pvp.nn import ops
from pvp.nn.errors import NotYetKnown
from pvp.nn.numpy_api.functions import call_function
from pvp.nn.numpy_api.promotion import floating
from pvp.nn.numpy_api.subscripts import subscripted
from pvp.nn.numpy_api.ufuncs import call_ufunc, needs_an_array
from pvp.nn.ops import Array, Op, Shape, TensorType
from pvp.nn.ops.base import checked_axis

if TYPE_CHECKING:
    from pvp.nn.builder import Builder

Axes = int | Sequence[int] | None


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


def _unary(ufunc: np.ufunc) -> Callable[[Value], Value]:
    return lambda x: call_ufunc(x.graph, ufunc, x)


def _binary(ufunc: np.ufunc) -> Callable[[Value, Operand], Value]:
    return lambda x, other: call_ufunc(x.graph, ufunc, x, other)


def _reflected(ufunc: np.ufunc) -> Callable[[Value, Operand], Value]:
    return lambda x, other: call_ufunc(x.graph, ufunc, other, x)


def _method(function: Callable[..., Any]) -> Callable[..., Value]:
    return lambda x, *arguments, **options: call_function(x.graph, function, (x, *arguments), options)


class Value:
    """A tensor whose shape is known and whose contents, unless it is a constant, are not.

    Arithmetic, comparison, indexing, ufuncs and the methods here mean what they do in NumPy, and add ops to
    the graph. Outside a user's `lower`, `==` is identity and types do not widen: see `follows_numpy`.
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

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self.constant is None:
            raise TypeError(
                "a value is not an array: its contents are not known in `lower`. Join values with np.stack,"
                " and look up with graph.take(array, x, axis). If x is small, x.numpy() gives its contents"
            )
        return np.array(self.constant, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Operand, **options: Any) -> Value:
        """NumPy comes here for `np.exp(value)`, and for `array * value`."""
        if method != "__call__" or options:
            raise needs_an_array(ufunc.__name__, "Give it operands alone, and write a = a + x for a += x")
        return call_ufunc(self.graph, ufunc, *operands)

    def __array_function__(
        self, function: Callable[..., Any], types: object, arguments: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        return call_function(self.graph, function, arguments, options)

    __add__, __radd__ = _binary(np.add), _reflected(np.add)
    __sub__, __rsub__ = _binary(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _binary(np.multiply), _reflected(np.multiply)
    __truediv__, __rtruediv__ = _binary(np.divide), _reflected(np.divide)
    __floordiv__, __rfloordiv__ = _binary(np.floor_divide), _reflected(np.floor_divide)
    __mod__, __rmod__ = _binary(np.mod), _reflected(np.mod)
    __pow__, __rpow__ = _binary(np.power), _reflected(np.power)
    __matmul__, __rmatmul__ = _binary(np.matmul), _reflected(np.matmul)
    __and__, __rand__ = _binary(np.bitwise_and), _reflected(np.bitwise_and)
    __or__, __ror__ = _binary(np.bitwise_or), _reflected(np.bitwise_or)
    __xor__, __rxor__ = _binary(np.bitwise_xor), _reflected(np.bitwise_xor)
    __lshift__, __rlshift__ = _binary(np.left_shift), _reflected(np.left_shift)
    __rshift__, __rrshift__ = _binary(np.right_shift), _reflected(np.right_shift)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.abs), _unary(np.invert)

    # No two values have the same hash, so dicts and sets never call `__eq__`.
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Any:
        if not self.graph.follows_numpy or other is None:  # None is an input that the model leaves out.
            return NotImplemented
        return call_ufunc(self.graph, np.equal, self, other)

    def __ne__(self, other: Any) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a value with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Value:
        return subscripted(self, index)

    def __setitem__(self, index: Any, item: Any) -> NoReturn:
        raise TypeError("a value cannot be changed: make a new one, with np.where or np.concatenate")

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
        return self.graph.reduce("mean", floating(self), axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return self.graph.reduce("max", self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return self.graph.reduce("min", self, axis, keepdims=keepdims)

    prod, var, std = _method(np.prod), _method(np.var), _method(np.std)
    any, all, cumsum = _method(np.any), _method(np.all), _method(np.cumsum)
    argmax, argmin = _method(np.argmax), _method(np.argmin)
    clip, round, dot = _method(np.clip), _method(np.round), _method(np.dot)
    squeeze, swapaxes = _method(np.squeeze), _method(np.swapaxes)
    take, repeat, copy = _method(np.take), _method(np.repeat), _method(np.copy)
    ravel = flatten = _method(np.ravel)


Operand = Value | ArrayLike
