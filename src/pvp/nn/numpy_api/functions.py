"""NumPy's functions of whole arrays. Each takes the graph, then NumPy's arguments under NumPy's names."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from pvp.nn import ops
from pvp.nn.numpy_api.promotion import common_dtype, floating, is_value, reduced_dtype
from pvp.nn.numpy_api.ufuncs import needs_an_array
from pvp.nn.ops.base import checked_axis, require
from pvp.nn.ops.reductions import Reduction

if TYPE_CHECKING:
    from pvp.nn.builder import Builder
    from pvp.nn.graph import Axes, Operand, Value


def call_function(
    graph: Builder, function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    if function not in FUNCTIONS:
        raise needs_an_array(name)
    signature = _signature(FUNCTIONS[function])
    try:
        signature.bind(*arguments, **options)
    except TypeError:
        raise needs_an_array(name, f"Keep to the arguments of np.{name}{signature}") from None
    return FUNCTIONS[function](graph, *arguments, **options)


@cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    _, *parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    return inspect.Signature([x.replace(annotation=x.empty) for x in parameters])


def _along(a: Value, axis: int | None) -> tuple[Value, int]:
    """With no axis, NumPy works on the flattened array."""
    return (a.reshape(a.size), 0) if axis is None else (a, checked_axis(axis, a.ndim))


def _reduce(kind: Reduction, graph: Builder, a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    return graph.reduce(kind, a, axis, keepdims=keepdims)


def _any(graph: Builder, a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    return a.astype(bool).astype(np.float32).sum(axis, keepdims=keepdims) > 0


def _all(graph: Builder, a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    return ~_any(graph, ~a.astype(bool), axis, keepdims=keepdims)


def _var(graph: Builder, a: Value, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Value:
    mean = a.mean(axis, keepdims=True)
    centred, count = a - mean, a.size // max(mean.size, 1)
    squares = centred * centred
    if ddof:
        return squares.sum(axis, keepdims=keepdims) / max(count - ddof, 0)
    return squares.mean(axis, keepdims=keepdims)


def _std(graph: Builder, a: Value, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Value:
    return graph.sqrt(_var(graph, a, axis, ddof=ddof, keepdims=keepdims))


def _norm(graph: Builder, x: Value, *, axis: Axes = None, keepdims: bool = False) -> Value:
    x = floating(x)
    return graph.sqrt((x * x).sum(axis, keepdims=keepdims))


def _best(
    largest: bool, graph: Builder, a: Value, axis: int | None = None, *, keepdims: bool = False
) -> Value:
    x, along = _along(a, axis)
    found = graph.apply(ops.ArgMax(along, largest), x)
    if not keepdims:
        return _squeeze(graph, found, along)
    return found.reshape([1] * a.ndim) if axis is None else found


def _cumsum(graph: Builder, a: Value, axis: int | None = None) -> Value:
    a, axis = _along(a, axis)
    return graph.apply(ops.CumSum(axis), a.astype(reduced_dtype("sum", a.dtype)))


def _clip(
    graph: Builder, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Value:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = graph.constant(a, common_dtype([each for each in (a, low, high) if each is not None]))
    if x.dtype.kind in "iu":  # A bound that the type cannot reach is no bound.
        low = None if type(low) is int and low < np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high > np.iinfo(x.dtype).max else high
    x = x if low is None else graph.maximum(x, low)
    return x if high is None else graph.minimum(x, high)


def _round(graph: Builder, a: Value, decimals: int = 0) -> Value:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    if decimals == 0:
        return graph.elementwise("round", a)
    if decimals < 0 or a.dtype.kind != "f":
        raise needs_an_array("round", "Scale the value, and round it to 0 decimals")
    return graph.elementwise("round", a * 10.0**decimals) / 10.0**decimals


def _dot(graph: Builder, a: Operand, b: Operand) -> Value:
    left, right = (graph.constant(x, common_dtype((a, b))) for x in (a, b))
    if left.ndim == 0 or right.ndim == 0:
        raise needs_an_array("dot", "For a number, write a * b")
    if left.ndim > 1 and right.ndim > 2:
        raise needs_an_array("dot", "For stacks of matrices, write a @ b")
    return left @ right


def _concatenate(graph: Builder, arrays: Sequence[Any], axis: int | None = 0) -> Value:
    parts = [x if is_value(x) else np.asarray(x) for x in arrays]
    return graph.concat([x.reshape(x.size) for x in parts] if axis is None else parts, axis or 0)


def _stack(graph: Builder, arrays: Sequence[Any], axis: int = 0) -> Value:
    parts: list[Any] = [x if is_value(x) else np.asarray(x) for x in arrays]
    return graph.stack(parts, axis)


def _split(graph: Builder, ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    axis, cuts = checked_axis(axis, ary.ndim), indices_or_sections
    if np.ndim(cuts) == 0:
        size = ary.shape[axis]
        require(cuts > 0 and size % cuts == 0, f"{size} elements do not make {cuts} equal parts")
        return graph.split(ary, [size // cuts] * cuts, axis)
    return [ary[*[slice(None)] * axis, start:stop] for start, stop in pairwise([0, *cuts, None])]


def _pad(
    graph: Builder, array: Value, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Value:
    if mode not in ("constant", "edge", "reflect", "wrap") or np.ndim(constant_values):
        raise needs_an_array("pad", 'Pad with one constant, or by "edge", "reflect" or "wrap"')
    pads = np.broadcast_to(pad_width, (array.ndim, 2))
    require(
        pads.dtype.kind in "iu" and np.all(pads >= 0), "np.pad takes whole numbers from 0: graph.pad crops"
    )
    return graph.pad(array, pads.tolist(), mode, np.asarray(constant_values).item())


def _tile(graph: Builder, A: Value, reps: Any) -> Value:
    counts = np.ravel(reps).tolist()
    counts = [1] * (A.ndim - len(counts)) + counts
    pairs = list(zip(counts, (1,) * (len(counts) - A.ndim) + A.shape))
    spaced = A.reshape([n for _, size in pairs for n in (1, size)])
    copies = graph.broadcast_to(spaced, [n for pair in pairs for n in pair])
    return copies.reshape([count * size for count, size in pairs])


def _repeat(graph: Builder, a: Value, repeats: Any, axis: int | None = None) -> Value:
    a, axis = _along(a, axis)
    if np.ndim(repeats):
        return graph.take(a, np.arange(a.shape[axis]).repeat(repeats), axis)
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    copies = graph.broadcast_to(a.reshape(*before, size, 1, *after), (*before, size, repeats, *after))
    return copies.reshape(*before, size * repeats, *after)


def _take(graph: Builder, a: Operand, indices: Operand, axis: int | None = None) -> Value:
    x, axis = _along(graph.constant(a), axis)
    picked = graph.constant(indices)
    return graph.take(x, picked.astype(np.int64) if picked.dtype == bool else picked, axis)  # Not a mask.


def _roll(graph: Builder, a: Value, shift: Any, axis: Axes = None) -> Value:
    if axis is None:
        return _roll(graph, a.reshape(a.size), shift, 0).reshape(a.shape)
    for places, each in np.broadcast(shift, axis):
        along = checked_axis(each, a.ndim)
        if cut := -int(places) % max(a.shape[along], 1):
            a = graph.concat(_split(graph, a, [cut], along)[::-1], along)
    return a


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(normalize_axis_tuple(axis, rank))


def _flip(graph: Builder, m: Value, axis: Axes = None) -> Value:
    axes = range(m.ndim) if axis is None else _axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


def _squeeze(graph: Builder, a: Value, axis: Axes = None) -> Value:
    axes = [i for i, size in enumerate(a.shape) if size == 1] if axis is None else _axes(axis, a.ndim)
    require(all(a.shape[i] == 1 for i in axes), "only an axis of size 1 can be squeezed")
    return a.reshape([size for i, size in enumerate(a.shape) if i not in axes])


def _expand_dims(graph: Builder, a: Value, axis: Any) -> Value:
    rank = a.ndim + np.size(axis)
    return a[tuple(None if i in _axes(axis, rank) else slice(None) for i in range(rank))]


def _reordered(function: Callable[..., Any], a: Value, *arguments: Any) -> Value:
    """NumPy moves the axes of an empty array whose sizes are their numbers."""
    return a.transpose(function(np.empty(range(a.ndim)), *arguments).shape)


def _full_like(graph: Builder, a: Value, fill_value: Operand, dtype: DTypeLike | None = None) -> Value:
    return graph.broadcast_to(graph.constant(fill_value, a.dtype if dtype is None else dtype), a.shape)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.shape: lambda graph, a: a.shape,
    np.ndim: lambda graph, a: a.ndim,
    np.size: lambda graph, a, axis=None: a.size if axis is None else a.shape[axis],
    np.sum: partial(_reduce, "sum"),
    np.mean: partial(_reduce, "mean"),
    np.prod: partial(_reduce, "prod"),
    **dict.fromkeys((np.max, np.amax), partial(_reduce, "max")),
    **dict.fromkeys((np.min, np.amin), partial(_reduce, "min")),
    np.any: _any,
    np.all: _all,
    np.var: _var,
    np.std: _std,
    np.linalg.norm: _norm,
    np.argmax: partial(_best, True),
    np.argmin: partial(_best, False),
    np.cumsum: _cumsum,
    np.clip: _clip,
    **dict.fromkeys((np.round, np.around), _round),
    np.where: lambda graph, condition, x, y: graph.where(graph.constant(condition, bool), x, y),
    np.dot: _dot,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.split: _split,
    np.pad: _pad,
    np.tile: _tile,
    np.repeat: _repeat,
    np.take: _take,
    np.roll: _roll,
    np.flip: _flip,
    np.copy: lambda graph, a: a,
    np.astype: lambda graph, x, dtype: x.astype(dtype),
    np.reshape: lambda graph, a, shape: a.reshape(shape),
    np.ravel: lambda graph, a: a.reshape(a.size),
    np.squeeze: _squeeze,
    np.expand_dims: _expand_dims,
    np.transpose: lambda graph, a, axes=None: a.T if axes is None else a.transpose(axes),
    np.moveaxis: lambda graph, a, source, destination: _reordered(np.moveaxis, a, source, destination),
    np.rollaxis: lambda graph, a, axis, start=0: _reordered(np.rollaxis, a, axis, start),
    np.swapaxes: lambda graph, a, axis1, axis2: _reordered(np.swapaxes, a, axis1, axis2),
    np.broadcast_to: lambda graph, array, shape: graph.broadcast_to(array, np.ravel(shape).tolist()),
    np.full_like: _full_like,
    np.zeros_like: lambda graph, a, dtype=None: _full_like(graph, a, 0, dtype),
    np.ones_like: lambda graph, a, dtype=None: _full_like(graph, a, 1, dtype),
}
