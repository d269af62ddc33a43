"""Identities that turn ops into the few forms that have kernels. A rule declines by returning None."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from pvp.nn import ops
from pvp.nn.graph import Value
from pvp.nn.ops import Array, Window
from pvp.nn.passes.rewriter import Rewriter, rule
from pvp.nn.weights import WeightStore


def _along(x: Value, axis: int, index: slice) -> Value:
    return x[*[slice(None)] * axis, index]


@rule(ops.Softmax)
def spell_out_softmax(graph: Rewriter, op: ops.Softmax, x: Value) -> Value:
    powers = graph.exp(x - x.max(op.axis, keepdims=True))
    return powers / powers.sum(op.axis, keepdims=True)


@rule(ops.Reduce)
def mean_as_sum(graph: Rewriter, op: ops.Reduce, x: Value) -> Value | None:
    if op.kind != "mean":
        return None
    return x.sum(op.axes, keepdims=True) * (1 / math.prod(x.shape[axis] for axis in op.axes))


@rule(ops.Reduce)
def unroll_short_reduction(graph: Rewriter, op: ops.Reduce, x: Value) -> Value | None:
    """sum(x) == x[0] + x[1] + ..., which fills the vectors along some other axis."""
    if len(op.axes) != 1 or x.shape[axis := op.axes[0]] > 4:
        return None
    function = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}[op.kind]
    parts = [_along(x, axis, slice(i, i + 1)) for i in range(x.shape[axis])]
    return reduce(lambda a, b: graph.elementwise(function, a, b), parts)


@rule(ops.Elementwise)
def expand_constant_power(graph: Rewriter, op: ops.Elementwise, x: Value, *rest: Value) -> Value | None:
    if op.function != "power" or rest[0].constant is None or rest[0].size != 1 or rest[0].ndim > x.ndim:
        return None
    exponent = float(rest[0].constant.item())
    if exponent < 0:
        return 1 / x**-exponent
    if exponent.is_integer():
        return math.prod([x] * (int(exponent) - 1), start=x) if 1 <= exponent <= 8 else None
    if exponent in (0.25, 0.5, 0.75):
        root = graph.sqrt(x)
        return root if exponent == 0.5 else graph.sqrt(root) if exponent == 0.25 else root * graph.sqrt(root)
    return graph.exp(graph.log(x) * exponent)


@rule(ops.Pad)
def pad_as_concat(graph: Rewriter, op: ops.Pad, x: Value) -> Value | None:
    for axis, (before, after) in reversed(list(enumerate(op.pads))):
        size, shapes = x.shape[axis], [(*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (before, after)]
        if op.mode == "constant":
            ends = [graph.broadcast_to(float(op.fill), shape) for shape in shapes]
        elif op.mode == "edge":
            edges = _along(x, axis, slice(1)), _along(x, axis, slice(-1, None))
            ends = [graph.broadcast_to(edge, shape) for edge, shape in zip(edges, shapes)]
        elif op.mode == "reflect" and max(before, after) < size:
            mirrored = _along(x, axis, slice(None, None, -1))
            ends = [
                _along(mirrored, axis, slice(-1 - before, -1)),
                _along(mirrored, axis, slice(1, 1 + after)),
            ]
        else:
            return None
        x = graph.concat([part for part in (ends[0], x, ends[1]) if part.size], axis)
    return x


@rule(ops.Conv, ops.ConvTranspose, ops.Pool)
def give_window_two_axes(graph: Rewriter, op: ops.Conv | ops.Pool, *inputs: Value) -> Value | None:
    old = op.window
    if len(old.kernel) != 1:
        return None
    window = Window((1, *old.kernel), (1, *old.strides), (1, *old.dilations), ((0, 0), *old.pads))
    return graph.apply(replace(op, window=window), *(x[:, :, None] for x in inputs))[:, :, 0]


@rule(ops.Conv)
def fold_pad_into_conv(graph: Rewriter, op: ops.Conv, x: Value, weight: Value) -> Value | None:
    pad, sources = graph.origin.get(x, (None, ()))
    if not isinstance(pad, ops.Pad) or pad.mode != "constant" or pad.fill or any(map(any, pad.pads[:2])):
        return None
    pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(op.window.pads, pad.pads[2:]))
    return graph.apply(replace(op, window=replace(op.window, pads=pads)), *sources, weight)


@rule(ops.Conv)
def merge_narrow_groups(graph: Rewriter, op: ops.Conv, x: Value, weight: Value) -> Value | None:
    """Groups that fill only part of a vector become one group with block-diagonal weights."""
    outputs, inputs = weight.shape[0] // op.groups, weight.shape[1]
    merged = max(n for n in range(1, max(graph.target.lanes // outputs, 1) + 1) if op.groups % n == 0)
    if weight.constant is None or merged == 1 or inputs == outputs == 1:
        return None
    wider = graph.store.derive(_block_diagonal, weight.constant, outputs, merged)
    return graph.apply(replace(op, groups=op.groups // merged), x, wider)


@rule(ops.Conv)
def undilate_by_phases(graph: Rewriter, op: ops.Conv, x: Value, weight: Value) -> Value | None:
    """Pixels a dilation apart form small images, on which the convolution is plain and Winograd applies."""
    window, step = op.window, op.window.dilations[0]
    if x.ndim != 4 or step == 1 or window.dilations != (step, step) or window.strides != (1, 1):
        return None
    (images, channels, *sizes), outputs = x.shape, op.infer(x.type, weight.type).shape
    if weight.dtype != x.dtype or isinstance(graph.origin.get(x, (None,))[0], ops.Dequantize):
        return None  # Quantised layers have no Winograd.
    if weight.size // op.groups < 9 * 64 * 64 or min(sizes) < 6 * step:
        return None  # The two copies pay only beside many multiplies, and tiles need room.
    if any(pad % step for pads in window.pads for pad in pads):
        return None
    height, width = (-(-size // step) for size in sizes)
    whole = graph.pad(x.transpose(0, 2, 3, 1), [0, *((0, -size % step) for size in sizes), 0])
    phases = whole.reshape(images, height, step, width, step, channels).transpose(0, 2, 4, 5, 1, 3)
    pads = [(before // step, after // step) for before, after in window.pads]
    y = graph.conv(phases.reshape(-1, channels, height, width), weight, pads=pads, groups=op.groups)
    merged = y.reshape(images, step, step, *y.shape[1:]).transpose(0, 3, 4, 1, 5, 2)
    return merged.reshape(*outputs[:2], y.shape[2] * step, -1)[:, :, : outputs[2], : outputs[3]]


def _block_diagonal(_: WeightStore, weight: Array, outputs: int, merged: int) -> Array:
    wider = np.zeros((len(weight), merged, *weight.shape[1:]), weight.dtype)
    channels = np.arange(len(weight))
    wider[channels, channels // outputs % merged] = weight
    return wider.reshape(len(weight), -1, *weight.shape[2:])


@rule(ops.ConvTranspose)
def transposed_conv_by_phases(
    graph: Rewriter, op: ops.ConvTranspose, x: Value, weight: Value
) -> Value | None:
    """Outputs at one phase of the stride are a plain convolution; all phases are one, then interleaved."""
    if weight.constant is None or x.ndim != 4:
        return None
    window, (images, channels, *sizes) = op.window, op.infer(x.type, weight.type).shape
    phased = graph.store.derive(_phase_weights, weight.constant, window.strides, window.dilations, op.groups)
    pads, crop = [], []
    for axis, (stride, (start, _)) in enumerate(zip(window.strides, window.pads)):
        first, last = start // stride, -(-(start + sizes[axis]) // stride)
        pads.append((phased.shape[3 + axis] - 1 - first, last - x.shape[2 + axis]))
        crop.append(slice(start % stride, start % stride + sizes[axis]))
    padded = graph.pad(x, [0, 0, *pads])
    if op.groups == 1:
        phases = graph.conv(padded, phased.reshape(-1, *phased.shape[2:]))
    else:
        phases = graph.concat([graph.conv(padded, one, groups=op.groups) for one in phased], 1)
    (height, width), (down, across) = phases.shape[2:], window.strides
    interleaved = phases.reshape(images, down, across, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    return interleaved.reshape(images, channels, height * down, width * across)[:, :, *crop]


def _phase_weights(
    _: WeightStore, weight: Array, strides: tuple[int, int], dilations: tuple[int, int], groups: int
) -> Array:
    inputs, outputs, *kernel = weight.shape
    rows, columns = ((size - 1) * d // s + 1 for size, d, s in zip(kernel, dilations, strides))
    spread = np.zeros((inputs, outputs, rows * strides[0], columns * strides[1]), weight.dtype)
    spread[:, :, :: dilations[0], :: dilations[1]][:, :, : kernel[0], : kernel[1]] = weight
    split = spread.reshape(groups, inputs // groups, outputs, rows, strides[0], columns, strides[1])
    flipped = split.transpose(4, 6, 0, 2, 1, 3, 5)[..., ::-1, ::-1]
    return flipped.reshape(-1, groups * outputs, inputs // groups, rows, columns)


@rule(ops.Pool)
def whole_image_pool_as_reduction(graph: Rewriter, op: ops.Pool, x: Value) -> Value | None:
    if op.window.kernel != x.shape[2:] or any(map(any, op.window.pads)):
        return None
    return graph.reduce("max" if op.kind == "max" else "mean", x, range(2, x.ndim), keepdims=True)


@rule(ops.Pool)
def make_pool_plain(graph: Rewriter, op: ops.Pool, x: Value) -> Value | None:
    """A plain pool has all its padding declared and divides by the whole window. Borders get a factor."""
    plain = ops.Pool(op.kind, op.full_window(x.shape[2:]), count_pads=True)
    if op == plain:
        return None
    pooled = graph.apply(plain, x)
    if op.kind == "max":
        return pooled
    factor = math.prod(op.window.kernel) / np.asarray(math.prod(np.ix_(*op.divisors(x.shape[2:]))))
    return pooled if np.all(factor == 1) else pooled * factor


@rule(ops.Pool)
def separate_large_pool(graph: Rewriter, op: ops.Pool, x: Value) -> Value | None:
    """Pooling a rectangle is pooling its columns, then the row of those."""
    old = op.window
    if x.ndim != 4 or min(old.kernel) == 1 or math.prod(old.kernel) <= 16:
        return None
    down = Window((old.kernel[0], 1), (old.strides[0], 1), (old.dilations[0], 1), (old.pads[0], (0, 0)))
    across = Window((1, old.kernel[1]), (1, old.strides[1]), (1, old.dilations[1]), ((0, 0), old.pads[1]))
    return graph.apply(replace(op, window=across), graph.apply(replace(op, window=down), x))


@rule(ops.Resize)
def resize_last_axes(graph: Rewriter, op: ops.Resize, x: Value) -> Value | None:
    changed = op.changed_axes(x.shape)
    if x.ndim == 3:
        return graph.apply(replace(op, shape=(1, *op.shape), scales=(1.0, *op.scales)), x[None])[0]
    if x.ndim != 4 or 1 not in changed or not set(changed) <= {1, 2}:
        return None
    order = (0, 3, 1, 2)
    moved = replace(op, shape=tuple(op.shape[i] for i in order), scales=tuple(op.scales[i] for i in order))
    return graph.apply(moved, x.transpose(order)).transpose(0, 2, 3, 1)
