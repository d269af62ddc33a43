"""The ONNX form of each op that is written by itself."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from pvp.nn import ops
from pvp.nn.formats.onnx.writer.exporter import Exporter, Rules
from pvp.nn.formats.onnx.writer.probing import SizeBound, Step
from pvp.nn.formats.onnx.writer.sizes import Sizes, is_fixed

_FAR = 2**31 - 1  # Past the end of any axis, also for runtimes that count in 32 bits.


def _flat(pads: Sequence[tuple[int, int]]) -> list[int]:
    return [pair[end] for end in (0, 1) for pair in pads]


def window_attributes(step: Step, windows: list[ops.Window]) -> dict[str, Any]:
    first = windows[0]
    attributes = {"kernel_shape": first.kernel, "strides": first.strides}
    attributes |= {"dilations": first.dilations} if max(first.dilations) > 1 else {}
    if is_fixed(windows):
        return {**attributes, "pads": _flat(first.pads)}
    if "dilations" not in attributes and not isinstance(step.op, ops.ConvTranspose):
        for mode in ("SAME_UPPER", "SAME_LOWER"):
            sizes = (shape[2:] for shape in step.inputs[0].shapes)
            if windows == [first.padded_to_same(each, extra_first=mode == "SAME_LOWER") for each in sizes]:
                return {**attributes, "auto_pad": mode}
    raise SizeBound


def _pool_attributes(out: Exporter, step: Step, pools: list[ops.Pool]) -> dict[str, Any]:
    if not is_fixed([(pool.ceil, pool.count_pads) for pool in pools]):
        raise SizeBound
    window = pools[0].window
    ceil = pools[0].ceil and max(window.strides) > 1
    if ceil and any(pad[1] + s > e for pad, s, e in zip(window.pads, window.strides, window.extents)):
        out.opset = 22  # The first that drops a window which starts past the input's end.
    return {"ceil_mode": ceil, **window_attributes(step, [pool.window for pool in pools])}


def _pool(out: Exporter, step: Step) -> None:
    attributes = _pool_attributes(out, step, step.ops)
    if step.op.kind == "max":
        out.write(step, "MaxPool", *step.inputs, **attributes)
    else:
        out.write(step, "AveragePool", *step.inputs, count_include_pad=step.op.count_pads, **attributes)


def _arg_max_pool(out: Exporter, step: Step) -> None:
    _, places = out.nodes(
        "MaxPool", 2, *step.inputs, **_pool_attributes(out, step, [op.pool for op in step.ops])
    )
    out.write(step, "Mod", places, out.node("ReduceProd", out.node("Shape", *step.inputs, start=2)))


def _reduce(out: Exporter, step: Step) -> None:
    (x,), op = step.inputs, step.fixed_op
    if op.kind in ("mean", "max") and op.axes == (2, 3) and x.first.type == ops.TensorType(x.first.shape[:4]):
        out.write(step, "GlobalAveragePool" if op.kind == "mean" else "GlobalMaxPool", x)
    elif x.first.dtype == np.uint64 and op.kind in ("sum", "prod"):  # ONNX Runtime lacks it. Both wrap alike.
        signed = out.node(f"Reduce{op.kind.title()}", out.cast(x, np.int64), op.axes)
        out.write(step, "Cast", signed, to=TensorProto.UINT64)
    else:
        out.write(step, f"Reduce{op.kind.title()}", x, op.axes)


def _reshape(out: Exporter, step: Step) -> None:
    """ONNX can say "as in the input" with 0, and once "all that remains" with -1."""
    (x,), (result,) = step.inputs, step.outputs
    entries, count = [result.sizes(axis) for axis in range(result.first.ndim)], len(step.ops)
    given = [x.sizes(axis) for axis in range(x.first.ndim)]
    if added := _extra_ones(entries, given):
        return out.write(step, "Unsqueeze", x, added)
    if dropped := _extra_ones(given, entries):
        return out.write(step, "Squeeze", x, dropped)
    if not x.first.size:
        return out.write(step, "Reshape", x, out.integers(entries, x), allowzero=1)
    for axis in range(min(x.first.ndim, len(entries))):
        if not is_fixed(entries[axis]) and entries[axis] == given[axis]:
            entries[axis] = (0,) * count
    if varying := [axis for axis, entry in enumerate(entries) if not is_fixed(entry)]:
        hardest = max(varying, key=lambda axis: (entries[axis] not in out.sizes.axes, entries[axis]))
        entries[hardest] = (-1,) * count
    return out.write(step, "Reshape", x, out.integers(entries, x))


def _extra_ones(longer: list[Sizes], shorter: list[Sizes]) -> list[int]:
    """The axes of size 1 that are all the difference between two shapes, if there are such."""
    extra: list[int] = []
    for axis, sizes in enumerate(longer):
        if [sizes] != shorter[axis - len(extra) :][:1]:
            extra.append(axis)
    matched = len(longer) - len(extra) == len(shorter)
    return extra if matched and all(set(longer[axis]) == {1} for axis in extra) else []


def _slice(out: Exporter, step: Step) -> None:
    (x,) = step.inputs
    starts, ends, axes, strides = [], [], [], []
    for axis in range(x.first.ndim):
        ranges, sizes = [op.ranges[axis] for op in step.ops], x.sizes(axis)
        if not is_fixed([kept.step for kept in ranges]):
            raise SizeBound
        if all(kept == range(size) for kept, size in zip(ranges, sizes)):
            continue
        stride = ranges[0].step
        starts.append(_position(tuple(kept.start for kept in ranges), sizes))
        if all(kept == range(size)[kept.start :: stride] for kept, size in zip(ranges, sizes)):
            ends.append((_FAR if stride > 0 else -_FAR,) * len(sizes))
        else:
            ends.append(_position(tuple(kept.stop for kept in ranges), sizes))
        axes.append(axis)
        strides.append(stride)
    if axes:
        out.write(step, "Slice", x, out.integers(starts, x), out.integers(ends, x), axes, strides)
    else:
        out.write(step, "Identity", x)


def _position(positions: Sizes, sizes: Sizes) -> Sizes:
    """Counted from the end, if that makes it one number."""
    back = tuple(position - size for position, size in zip(positions, sizes))
    return back if not is_fixed(positions) and is_fixed(back) and back[0] < 0 else positions


def _broadcast(out: Exporter, step: Step) -> None:
    (x,) = step.inputs
    shapes = [op.shape for op in step.ops]
    out.write(step, "Expand", x, out.integers(list(zip(*shapes)), x))


def _pad(out: Exporter, step: Step) -> None:
    (x,), op = step.inputs, step.op
    pads = out.integers(list(zip(*(_flat(each.pads) for each in step.ops))), x)
    fill = [np.array(op.fill, x.first.dtype)] if op.fill else []
    out.write(step, "Pad", x, pads, *fill, mode=op.mode)


def _resize(out: Exporter, step: Step) -> None:
    (x,), op = step.inputs, step.op
    pairs = list(zip(step.ops, x.shapes))
    attributes = {"mode": op.mode, "coordinate_transformation_mode": op.coordinates}
    attributes |= {"nearest_mode": op.rounding} if op.mode == "nearest" else {}
    attributes |= {"cubic_coeff_a": op.cubic_coefficient} if op.mode == "cubic" else {}
    attributes |= {name: 1 for name in ("antialias", "exclude_outside") if getattr(op, name)}
    scales = np.array(op.scales, np.float32)
    scaled = (tuple(np.float32(scales * shape).astype(int)) == each.shape for each, shape in pairs)
    exact = (np.allclose(np.multiply(each.scales, shape), each.shape, 1e-7) for each, shape in pairs)
    if op.coordinates == "tf_half_pixel_for_nn" or not is_fixed(
        [replace(x, shape=(), scales=()) for x in step.ops]
    ):
        _resize_by_table(out, step)
    elif is_fixed([each.scales for each in step.ops]) and all(scaled):
        out.write(step, "Resize", x, "", scales, **attributes)
    elif op.coordinates == "align_corners" or all(exact):
        sizes = out.integers(list(zip(*(each.shape for each in step.ops))), x)
        out.write(step, "Resize", x, "", "", sizes, **attributes)
    else:
        _resize_by_table(out, step)


def _resize_by_table(out: Exporter, step: Step) -> None:
    """For a mapping of coordinates that ONNX's Resize does not have."""
    (x,), op = step.inputs, step.op
    result = out.node("Identity", x)
    for axis in {axis for each, shape in zip(step.ops, x.shapes) for axis in each.changed_axes(shape)}:
        if not is_fixed(
            [(each.shape[axis], each.scales[axis], n) for each, n in zip(step.ops, x.sizes(axis))]
        ):
            raise SizeBound
        indices, weights = op.taps(axis, x.first.shape[axis])
        weights = weights.reshape(*weights.shape, *[1] * (x.first.ndim - 1 - axis)).astype(x.first.dtype)
        weighted = out.node("Mul", out.node("Gather", result, indices, axis=axis), weights)
        result = out.node("ReduceSum", weighted, [axis + 1], keepdims=0)
    out.names[step.outputs[0]] = result


def _top_k(out: Exporter, step: Step) -> None:
    count = out.integers([tuple(op.count for op in step.ops)], *step.inputs)
    out.write(step, "TopK", *step.inputs, count, axis=step.op.axis, largest=step.op.largest)


def _arg_max(out: Exporter, step: Step) -> None:
    out.write(step, "ArgMax" if step.op.largest else "ArgMin", *step.inputs, axis=step.fixed_op.axis)


def _suppression(out: Exporter, step: Step) -> None:
    op = step.fixed_op
    settings = [op.limit], np.array([op.overlap], np.float32), np.array([op.threshold], np.float32)
    out.write(step, "NonMaxSuppression", *step.inputs, *settings, center_point_box=op.centered)


def _grid_sample(out: Exporter, step: Step) -> None:
    (x, given), op = step.inputs, step.fixed_op
    grid: Any = given
    if op.in_pixels:
        dtype = given.first.dtype
        sizes = out.cast(out.integers([x.sizes(axis) for axis in range(x.first.ndim - 1, 1, -1)], x), dtype)
        centered = out.node("Sub", out.node("Add", grid, grid), out.node("Sub", sizes, np.ones((), dtype)))
        grid = out.node("Div", centered, out.node("Sub", sizes, np.array(op.align_corners, dtype)))
    out.write(
        step, "GridSample", x, grid, mode=op.mode, padding_mode=op.outside, align_corners=op.align_corners
    )


def _at(operator: str, attributes: Callable[[Any], dict[str, Any]]) -> Callable[[Exporter, Step], None]:
    def rule(out: Exporter, step: Step) -> None:
        x, indices, *updates = step.inputs
        wide = indices if indices.first.dtype == np.int64 else out.cast(indices, np.int64)
        out.write(step, operator, x, wide, *updates, **attributes(step.fixed_op))

    return rule


def _as(operator: str, attributes: Callable[[Any], dict[str, Any]]) -> Callable[[Exporter, Step], None]:
    return lambda out, step: out.write(step, operator, *step.inputs, **attributes(step.fixed_op))


def _quantization(out: Exporter, step: Step) -> None:
    op, (x,) = step.fixed_op, step.inputs
    operator, dtype = (
        ("QuantizeLinear", op.dtype) if isinstance(op, ops.Quantize) else ("DequantizeLinear", x.first.dtype)
    )
    out.write(step, operator, x, np.array(op.scale, np.float32), np.array(op.zero, dtype))


def _roi_align(op: ops.RoiAlign) -> dict[str, Any]:
    return {
        "output_height": op.size[0],
        "output_width": op.size[1],
        "spatial_scale": float(op.scale),
        "sampling_ratio": op.samples,
        "mode": op.mode,
        "coordinate_transformation_mode": "half_pixel" if op.centered else "output_half_pixel",
    }


RULES: Rules = {
    ops.ArgMax: _arg_max,
    ops.ArgMaxPool: _arg_max_pool,
    ops.Broadcast: _broadcast,
    ops.Cast: _as("Cast", lambda op: {"to": helper.np_dtype_to_tensor_dtype(op.dtype)}),
    ops.Concat: _as("Concat", lambda op: {"axis": op.axis}),
    ops.CumSum: lambda out, step: out.write(step, "CumSum", *step.inputs, step.fixed_op.axis),
    ops.Dequantize: _quantization,
    ops.GridSample: _grid_sample,
    ops.NonMaxSuppression: _suppression,
    ops.NonZero: _as("NonZero", lambda op: {}),
    ops.Pad: _pad,
    ops.Pool: _pool,
    ops.Quantize: _quantization,
    ops.Reduce: _reduce,
    ops.Reshape: _reshape,
    ops.Resize: _resize,
    ops.RoiAlign: _as("RoiAlign", _roi_align),
    ops.RoiPool: _as("MaxRoiPool", lambda op: {"pooled_shape": op.size, "spatial_scale": float(op.scale)}),
    ops.ScatterAlong: _as("ScatterElements", lambda op: {"axis": op.axis, "reduction": op.combining}),
    ops.ScatterAt: _at("ScatterND", lambda op: {"reduction": op.combining}),
    ops.Slice: _slice,
    ops.Softmax: _as("Softmax", lambda op: {"axis": op.axis}),
    ops.Take: _as("Gather", lambda op: {"axis": op.axis}),
    ops.TakeAlong: _as("GatherElements", lambda op: {"axis": op.axis}),
    ops.TakeAt: _at("GatherND", lambda op: {"batch_dims": op.batch_axes}),
    ops.TopK: _top_k,
    ops.Transpose: _as("Transpose", lambda op: {"perm": op.axes}),
}
