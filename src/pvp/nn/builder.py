"""The `graph` that a layer's `lower` receives: it says what the layer computes in built-in ops."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from pvp.errors import suggestion
from pvp.nn import ops
from pvp.nn.errors import ShapeError
from pvp.nn.graph import Axes, Node, Operand, Value
from pvp.nn.numpy_api.promotion import common_dtype, reduced_dtype
from pvp.nn.ops import Op, Shape, TensorType
from pvp.nn.ops.base import checked_axis, require
from pvp.nn.ops.elementwise import FUNCTIONS
from pvp.nn.ops.movement import PadMode
from pvp.nn.ops.reductions import Reduction
from pvp.nn.ops.resize import Coordinates, Interpolation, Rounding

MAX_TENSOR_BYTES = 8 << 30

PerAxis = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]


class Builder:
    """Operands may be values, arrays or numbers. Ops on constants alone are computed on the spot."""

    def __init__(self, *, skips_no_ops: bool = True, folds_sizes: bool = True) -> None:
        # Converting turns these off, so that graphs for different sizes differ in little but their sizes.
        self.skips_no_ops, self.folds_sizes = skips_no_ops, folds_sizes
        self.nodes: list[Node] = []
        self.layer = ""
        # On in a user's `lower`: types widen, and `==` compares elements. The formats have their own
        # rules for types, and the passes look values up in lists.
        self.follows_numpy = False

    def constant(self, array: Operand, dtype: DTypeLike | None = None) -> Value:
        """Python's floats become float32, since that is what a net computes in."""
        if isinstance(array, Value):
            return array if dtype is None else array.astype(dtype)
        contents = np.asarray(array, dtype)
        if dtype is None and contents.dtype == np.float64 and not isinstance(array, np.ndarray):
            contents = contents.astype(np.float32)
        return Value(self, TensorType(contents.shape, contents.dtype), contents)

    def arange(self, count: int) -> Value:
        _check_size(TensorType((count,), np.dtype(np.int64)))
        return self.constant(np.arange(count, dtype=np.int64))

    def measure(self, size: int) -> Value:
        """A size as a float32. What is computed from it follows the input's size in a converted model too."""
        if self.folds_sizes:
            return self.constant(size, np.float32)
        result = Value(self, TensorType(()))
        self.nodes.append(
            Node(ops.Cast(result.dtype), (self.constant(size, np.int64),), (result,), self.layer)
        )
        return result

    def positions(self, count: int) -> Value:
        """0, 1, ... in float32, for a count that follows the input's size as with `measure`."""
        return self.apply(ops.CumSum(0), self.broadcast_to(self.measure(1), [count])) - 1

    def apply(self, op: Op, *operands: Operand) -> Value:
        (result,) = self.apply_many(op, *operands)
        return result

    def apply_many(self, op: Op, *operands: Operand) -> tuple[Value, ...]:
        inputs = tuple(map(self.constant, operands))
        types = op.output_types(*(value.type for value in inputs))
        for result in types:
            _check_size(result)
        if all(value.constant is not None for value in inputs):
            return tuple(map(self.constant, op.evaluate(*(value.numpy() for value in inputs))))
        outputs = tuple(Value(self, result) for result in types)
        self.nodes.append(Node(op, inputs, outputs, self.layer))
        return outputs

    def rearranged(self, op: Op, x: Value, *, unchanged: bool) -> Value:
        return x if unchanged and self.skips_no_ops else self.apply(op, x)

    def elementwise(self, function: str, *operands: Operand) -> Value:
        """A function from `pvp.nn.ops.elementwise.FUNCTIONS`, of operands brought to one type."""
        if function not in FUNCTIONS:
            raise ShapeError(f'there is no function "{function}". {suggestion(function, FUNCTIONS)}')
        skip = function == "where"
        return self.apply(ops.Elementwise(function), *operands[:skip], *self._alike(operands[skip:]))

    def maximum(self, a: Operand, b: Operand) -> Value:
        return self.elementwise("maximum", a, b)

    def minimum(self, a: Operand, b: Operand) -> Value:
        return self.elementwise("minimum", a, b)

    def where(self, condition: Operand, a: Operand, b: Operand) -> Value:
        return self.elementwise("where", condition, a, b)

    def relu(self, x: Value) -> Value:
        return self.maximum(x, 0)

    def prelu(self, x: Value, slope: Operand) -> Value:
        return self.elementwise("prelu", x, slope)

    def clip(self, x: Value, low: Operand, high: Operand) -> Value:
        return self.minimum(self.maximum(x, low), high)

    def exp(self, x: Value) -> Value:
        return self.elementwise("exp", x)

    def log(self, x: Value) -> Value:
        return self.elementwise("log", x)

    def sqrt(self, x: Value) -> Value:
        return self.elementwise("sqrt", x)

    def sigmoid(self, x: Value) -> Value:
        return self.elementwise("sigmoid", x)

    def tanh(self, x: Value) -> Value:
        return self.elementwise("tanh", x)

    def softmax(self, x: Value, axis: int) -> Value:
        return self.apply(ops.Softmax(checked_axis(axis, x.ndim)), x)

    def reduce(self, kind: Reduction, x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
        listed = range(x.ndim) if axis is None else np.ravel(axis).tolist()
        axes = tuple(sorted({checked_axis(each, x.ndim) for each in listed}))
        if self.follows_numpy:
            defined = kind not in ("max", "min") or all(x.shape[each] for each in axes)
            require(defined, f"an empty axis has no {kind}")
            x = self.constant(x)
            x = x.astype(reduced_dtype(kind, x.dtype))
        result = self.apply(ops.Reduce(kind, axes), x) if axes else x
        return result if keepdims else result.reshape([n for i, n in enumerate(x.shape) if i not in axes])

    def matmul(self, left: Operand, right: Operand) -> Value:
        a, b = self._alike((left, right))
        if b.ndim == 1:
            return self.matmul(a, b[:, None])[..., 0]
        if a.ndim == 1:
            return self.matmul(a[None], b)[..., 0, :]
        return self.apply(ops.MatMul(), a, b)

    def conv(
        self,
        x: Value,
        weight: Operand,
        bias: Operand | None = None,
        *,
        strides: PerAxis = 1,
        pads: Padding = 0,
        dilations: PerAxis = 1,
        groups: int = 1,
        transposed: bool = False,
    ) -> Value:
        """Weights are (out, in / groups, *kernel), or (in, out / groups, *kernel) when `transposed`.

        `pads` is one number, or for each axis a number or a (before, after) pair.
        """
        x, weight = self._alike((x, weight))
        window = _window(weight.shape[2:], strides, dilations, pads)
        result = self.apply((ops.ConvTranspose if transposed else ops.Conv)(window, groups), x, weight)
        return result if bias is None else result + self.per_channel(result, bias)

    def pool(
        self,
        kind: Literal["max", "average"],
        x: Value,
        kernel: PerAxis,
        *,
        strides: PerAxis = 1,
        pads: Padding = 0,
        dilations: PerAxis = 1,
        ceil: bool = False,
        count_pads: bool = False,
    ) -> Value:
        window = _window(_per_axis(kernel, x.ndim - 2), strides, dilations, pads)
        return self.apply(ops.Pool(kind, window, ceil, count_pads), x)

    def per_channel(self, x: Value, vector: Operand) -> Value:
        """`vector`, shaped to broadcast along axis 1 of `x`."""
        value = self.constant(vector, x.dtype)
        if x.ndim < 2 or value.size not in (1, x.shape[1]):
            raise ShapeError(f"{value.size} values do not make one for each channel of {x.type}")
        return value.reshape(value.size, *[1] * (x.ndim - 2))

    def concat(self, operands: Sequence[Operand], axis: int = 0) -> Value:
        require(len(operands) > 0, "there is nothing to join")
        values = self._alike(operands)
        if len(values) == 1:
            return values[0]
        return self.apply(ops.Concat(checked_axis(axis, values[0].ndim)), *values)

    def stack(self, operands: Sequence[Value], axis: int = 0) -> Value:
        new = checked_axis(axis, operands[0].ndim + 1)
        return self.concat([x.reshape(*x.shape[:new], 1, *x.shape[new:]) for x in operands], new)

    def split(self, x: Value, sizes: Sequence[int], axis: int = 0) -> list[Value]:
        axis = checked_axis(axis, x.ndim)
        fits = sum(sizes) == x.shape[axis] and min(sizes, default=0) >= 0
        require(fits, f"parts of {list(sizes)} do not make up axis {axis}")
        return [x[*[slice(None)] * axis, end - size : end] for size, end in zip(sizes, accumulate(sizes))]

    def take(self, x: Value, indices: Operand, axis: int) -> Value:
        """The elements of one axis that `indices` lists, or that a boolean mask marks."""
        axis, picked = checked_axis(axis, x.ndim), self.constant(indices)
        size = x.shape[axis]
        if picked.dtype == bool:
            require(picked.shape == (size,), f"a mask of {picked.size} does not fit an axis of {size}")
            picked = self.constant(np.flatnonzero(picked.numpy()))
        if (known := picked.constant) is not None and known.dtype.kind in "iu":
            require(np.all((-size <= known) & (known < size)), f"an index is outside {size} elements")
            if known.ndim == 0:
                return x[*[slice(None)] * axis, int(known)]
        return self.apply(ops.Take(axis), x, picked)

    def broadcast_to(self, x: Operand, shape: Sequence[int]) -> Value:
        value, sizes = self.constant(x), tuple(map(int, shape))
        return self.rearranged(ops.Broadcast(sizes), value, unchanged=value.shape == sizes)

    def pad(self, x: Value, pads: Padding, mode: PadMode = "constant", fill: float = 0.0) -> Value:
        """`pads` covers every axis. Negative ones crop."""
        pairs = _pairs(pads, x.ndim)
        require(len(pairs) == x.ndim, f"{x.ndim} axes need that many pairs of pads")
        crop = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)
        # A crop that is longer than the axis goes on into the padding at the other end.
        grown = tuple(
            (max(a + min(n + b, 0), 0), max(b + min(n + a, 0), 0)) for n, (a, b) in zip(x.shape, pairs)
        )
        return self.rearranged(ops.Pad(grown, mode, fill), x[crop], unchanged=not any(map(any, grown)))

    def resize(
        self,
        x: Value,
        size: Sequence[int],
        mode: Interpolation = "nearest",
        *,
        coordinates: Coordinates = "half_pixel",
        rounding: Rounding = "round_prefer_floor",
        scales: Sequence[float] | None = None,
    ) -> Value:
        """Resize the last axes to `size`. `scales` maps coordinates, where it is not the ratio of sizes."""
        kept = x.ndim - len(size)
        require(kept >= 0 and x.size > 0, f"{x.type} cannot be resized to {list(size)}")
        shape = (*x.shape[:kept], *map(int, size))
        ratios = scales or [new / old for new, old in zip(size, x.shape[kept:])]
        return self.apply(ops.Resize(shape, (1.0,) * kept + tuple(ratios), mode, coordinates, rounding), x)

    def _alike(self, operands: Sequence[Operand]) -> list[Value]:
        """Values for all operands. Integer values beside floats become float32, as they widen in NumPy."""
        if self.follows_numpy:
            common = common_dtype(operands)
            return [self.constant(x, common) for x in operands]
        dtype = next((x.dtype for x in operands if isinstance(x, Value)), None)
        loose = (x for x in operands if not isinstance(x, Value))
        if dtype is not None and dtype.kind != "f" and any(np.asarray(x).dtype.kind == "f" for x in loose):
            return [self.constant(x, np.float32) for x in operands]
        return [x if isinstance(x, Value) else self.constant(x, dtype) for x in operands]


def _check_size(tensor: TensorType) -> None:
    if tensor.size * tensor.dtype.itemsize > MAX_TENSOR_BYTES:
        raise ShapeError(f"a tensor {tensor} is over the limit of {MAX_TENSOR_BYTES >> 30} GiB")


def _per_axis(given: PerAxis, rank: int) -> Shape:
    return (int(given),) * rank if isinstance(given, int | np.integer) else tuple(map(int, given))


def _pairs(pads: Padding, rank: int) -> tuple[tuple[int, int], ...]:
    listed = [pads] * rank if isinstance(pads, int | np.integer) else pads
    return tuple((before, after) for before, after in (_per_axis(pad, 2) for pad in listed))


def _window(kernel: Shape, strides: PerAxis, dilations: PerAxis, pads: Padding) -> ops.Window:
    rank = len(kernel)
    return ops.Window(kernel, _per_axis(strides, rank), _per_axis(dilations, rank), _pairs(pads, rank))
