"""Gives every value a place in memory and every op a job.

Shapes stay in the model's order of axes; layout is only a matter of strides. Convolutions write channels
last, element-wise ops follow their input, and a result is written straight to where it is wanted (its
part of a concatenation, or the caller's array) whenever the kernel can.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from pvp.nn import ops
from pvp.nn.codegen.targets import CACHE_LINE, Target
from pvp.nn.formula import Formula
from pvp.nn.graph import Graph, Node, Value
from pvp.nn.kernels.elements import BF16, ELEMENTS, FP32, Element
from pvp.nn.kernels.strided import SHORT_STRIDE
from pvp.nn.ops import FLOAT32, UNKNOWN, Shape, TensorType
from pvp.nn.passes.density import densities
from pvp.nn.passes.fusion import Fused
from pvp.nn.passes.integers import ByteConv
from pvp.nn.passes.storage import narrow_values
from pvp.nn.plan.jobs.base import POINTWISE, Context, Job, Results, pixel_stride
from pvp.nn.plan.jobs.convolution import conv_job
from pvp.nn.plan.jobs.direct import ProductJob
from pvp.nn.plan.jobs.sliding import ResampleJob, SlidingJob
from pvp.nn.plan.jobs.strided import copy_job, map_job, reduction_job
from pvp.nn.plan.schedule import schedule
from pvp.nn.plan.steps import Label, NumpyStep, Plan
from pvp.nn.plan.views import View, matching_axes, merged_loops
from pvp.nn.weights import WeightStore

CHANNELS_LAST = (0, 2, 3, 1)
# Weights of up to this size, with Winograd's growth, are still in the last-level cache at the next run.
_CACHED_WEIGHTS = 6 << 20

# Sees a tensor as (image, row, column, channel), or gives None if its strides do not allow that.
AsImage = Callable[[View], View | None]


def make_plan(graph: Graph, target: Target, products: Element, store: WeightStore, threads: int) -> Plan:
    anchored = (node.inputs[: node.op.anchor_inputs] for node in graph.nodes if isinstance(node.op, Fused))
    weights = sum(
        x.size * x.dtype.itemsize for inputs in anchored for x in inputs[1:] if x.constant is not None
    )
    planner = _Planner(graph, Context(target, store, products, weights <= _CACHED_WEIGHTS))
    for node in graph.nodes:
        planner.add(node)
    for name, value in graph.outputs.items():
        planner.copy(planner.outputs[name], planner.view(value))
    return Plan(planner.inputs, planner.outputs, schedule(planner.jobs, target, threads), threads)


class _Planner:
    def __init__(self, graph: Graph, context: Context) -> None:
        self.context, self.layer = context, ""
        self.jobs: list[Job | NumpyStep] = []
        self.inputs = {name: View.fresh("input", x.type) for name, x in graph.inputs.items()}
        self.outputs = {name: View.fresh("output", x.type) for name, x in graph.outputs.items()}
        self._views = {x: self.inputs[name] for name, x in graph.inputs.items()}
        self._results = {x: self.outputs[name] for name, x in graph.outputs.items()}
        self._narrow = narrow_values(graph) if context.products is BF16 else set()
        self._density = densities(graph)
        self._readers: dict[Value, list[Node]] = {}
        for node in graph.nodes:
            for value in node.inputs:
                self._readers.setdefault(value, []).append(node)

    # Places

    def view(self, value: Value) -> View:
        if value not in self._views:
            self._views[value] = View.of_array(value.numpy())
        return self._views[value]

    def _place(self, value: Value, order: Sequence[int], fits: Callable[[View], bool] | None = None) -> View:
        """Where to write `value`: where it is wanted, if that has the same innermost axis and `fits`."""
        inner = [axis for axis in order if value.shape[axis] > 1][-1:]
        wanted = self._wanted(value, order)
        if (
            wanted is None
            or (wanted.dtype != value.dtype and value not in self._narrow)
            or not (fits(wanted) if fits else all(map(wanted.is_dense_along, inner)))
        ):
            wanted = _temporary(
                TensorType(value.shape, BF16.dtype) if value in self._narrow else value.type, order
            )
        self._views[value] = wanted
        return wanted

    def _wanted(self, value: Value, order: Sequence[int]) -> View | None:
        """A place for `value` that would spare a later copy."""
        if value in self._results:
            return self._results[value]
        for reader in self._readers.get(value, ()):
            (result, *_), wanted = reader.outputs, None
            match reader.op:
                case ops.Concat(axis) if reader.inputs.count(value) == 1:
                    whole = self._views.get(result) or self._place(result, order)
                    start = sum(x.shape[axis] for x in reader.inputs[: reader.inputs.index(value)])
                    wanted = whole.narrow(axis, range(start, start + value.shape[axis]))
                case ops.Transpose(axes):
                    wanted = self._wanted(result, [axes.index(axis) for axis in order])
                    wanted = wanted and wanted.untranspose(axes)
                case ops.Reshape():
                    ideal = View.fresh("arena", value.type, order).reshape(result.shape)
                    wanted = self._wanted(result, ideal.order()) if ideal else None
                    wanted = wanted and wanted.reshape(value.shape)
            if wanted:
                return wanted
        return None

    def copy(self, out: View, source: View) -> View:
        if out.same_place(source) or not out.size:
            pass
        elif out.dtype in ELEMENTS:
            self.jobs.append(copy_job(self.layer, out, source))
        else:
            self.jobs.append(NumpyStep(ops.Reshape(out.shape), [source], [out], [Label(self.layer, "NumPy")]))
        return out

    def _dense(self, view: View, order: Sequence[int] | None = None) -> View:
        return self.copy(View.fresh("arena", view.type, order), view)

    def _stored_as(self, view: View, element: Element) -> View:
        if view.element is element:
            return view
        return self.copy(_temporary(TensorType(view.shape, element.dtype), view.order()), view)

    # Ops

    def add(self, node: Node) -> None:
        self.layer, (result, *_), first = node.layer, node.outputs, node.inputs[0]
        floats = first.dtype == FLOAT32 and first.size and result.size
        match node.op:
            case Fused(anchor=None):
                self._map(
                    node.op.formula, result, [self.view(x).broadcast(result.shape) for x in node.inputs]
                )
            case Fused(anchor=ops.MatMul()):
                self._product(node.op.formula, result, *node.inputs)
            case Fused():
                self._image_op(node.op, result, *node.inputs)
            case ops.Transpose(axes):
                self._views[result] = self.view(first).transpose(axes)
            case ops.Broadcast(shape):
                self._views[result] = self.view(first).broadcast(shape)
            case ops.Slice(ranges):
                self._views[result] = self.view(first)
                for axis, kept in enumerate(ranges):
                    self._views[result] = self._views[result].narrow(axis, kept)
            case ops.Reshape(shape):
                self._views[result] = self.view(first).reshape(shape) or self._reshaped_copy(
                    result, self.view(first)
                )
            case ops.Concat(axis):
                self._concat(axis, result, node.inputs)
            case ops.Reduce(kind) if floats:
                self._reduce(kind, result, self.view(first))
            case ops.Take(axis) if floats and node.inputs[1].constant is not None:
                self._take(axis, result, self.view(first), node.inputs[1].constant)
            case _:
                self._numpy(node)

    def _numpy(self, node: Node) -> None:
        inputs = [self.view(x) for x in node.inputs]
        for i, view in enumerate(inputs):  # A kernel changes the layout much faster than NumPy reads it.
            if (
                view.dtype == FLOAT32
                and view.size > 256
                and view.buffer.contents is None
                and not view.reshape((view.size,))
            ):
                inputs[i] = self._dense(view)
        for value in node.outputs:
            unknown = View.fresh("output", value.type) if UNKNOWN in value.shape else None
            self._views[value] = self._results.get(value) or unknown or View.fresh("arena", value.type)
        outputs = [self._views[value] for value in node.outputs]
        self.jobs.append(NumpyStep(node.op, inputs, outputs, [Label(node.layer, "NumPy")]))

    def _map(self, formula: Formula, result: Value, sources: list[View]) -> None:
        def extent(view: View) -> int:
            return math.prod(size for axis, size in enumerate(view.shape) if view.moves(axis))

        order = max(sources, key=extent).order()
        loops = merged_loops(sources, order)
        if len(loops) > 1 and loops[-1].size <= SHORT_STRIDE < loops[-2].size:
            order = (
                [order[0], order[-1], *order[1:-1]] if len(order) > 2 else order[::-1]
            )  # To fill the vectors.
        inner = [axis for axis in order if result.shape[axis] > 1][-1:]
        for i, view in enumerate(sources):
            if (
                inner
                and view.strides[inner[0]] > SHORT_STRIDE
                and extent(view) == view.size > 256
                and view.dtype == FLOAT32
            ):
                sources[i] = (
                    self._dense(view, order) if any(map(view.moves, order)) and 1 in view.strides else view
                )
        self.jobs.append(map_job(self.layer, formula, self._place(result, order), sources))

    def _concat(self, axis: int, result: Value, parts: Sequence[Value]) -> None:
        largest = max(parts, key=lambda x: (x.constant is None, x.size))
        whole, start = self._views.get(result) or self._place(result, self.view(largest).order()), 0
        for part in parts:
            self.copy(whole.narrow(axis, range(start, start := start + part.shape[axis])), self.view(part))

    def _reshaped_copy(self, result: Value, source: View) -> View:
        """Runs of axes that the reshape merges come together. Otherwise the layout stays as it was."""
        runs = list(matching_axes(source.shape, result.shape))
        runs.sort(key=lambda run: -max(abs(source.strides[axis]) for axis in run[0]))
        order = [axis for axis, size in enumerate(result.shape) if size == 1] + [
            axis for _, new in runs for axis in new
        ]
        out = self._wanted(result, order)
        if not (out and out.is_dense_along(order[-1]) and out.reshape(source.shape)):
            out = View.fresh("arena", result.type, order)
        self.copy(_certain(out.reshape(source.shape)), source)
        return out

    def _reduce(self, kind: str, result: Value, source: View) -> None:
        order = source.order()
        out = self._views[result] = View.fresh("arena", result.type, order)
        if (job := reduction_job(self.layer, kind, out, source)) is None:
            order.sort(key=lambda axis: result.shape[axis] == 1)
            job = reduction_job(self.layer, kind, out, self._dense(source, order))
        assert job is not None
        self.jobs.append(job)

    def _take(self, axis: int, result: Value, source: View, indices: ops.Array) -> None:
        """With `axis` innermost, this is resampling the columns of a one-channel image."""
        order = [other for other in source.order() if other != axis] + [axis]
        size, shape = source.shape[axis], (*source.shape[:axis], indices.size, *source.shape[axis + 1 :])
        taken = View.fresh("arena", TensorType(shape), order)
        rows = source.size // size
        image = source.transpose(order).reshape((rows, 1, size, 1))
        image = image or _certain(self._dense(source, order).transpose(order).reshape((rows, 1, size, 1)))
        out = _certain(taken.transpose(order).reshape((rows, 1, indices.size, 1)))
        tables = [
            (np.reshape(x, (-1, 1)).astype(np.int64), np.ones(1, np.float32)) for x in (0, indices % size)
        ]
        self.jobs.append(ResampleJob(self.layer, image, Results(out, Formula(), []), *tables))
        self._views[result] = _certain(taken.reshape(result.shape))

    def _image_op(self, op: Fused, result: Value, x: Value, *others: Value) -> None:
        source, operands = self.view(x).transpose(CHANNELS_LAST), others[op.anchor_inputs - 1 :]
        anchor, channels = op.anchor, x.shape[1]
        mixes = isinstance(anchor, ops.Conv) and not 1 < anchor.groups == channels == result.shape[1]
        # A dense convolution rearranges a few colour planes itself, band by band.
        if not (source.is_dense_along(3) and min(source.strides) >= 0) and not (
            mixes and channels <= SHORT_STRIDE
        ):
            source = self.copy(_temporary(source.type, range(4)), source)
        results = self._image_results(
            op.formula, result, operands, CHANNELS_LAST, lambda v: v.transpose(CHANNELS_LAST)
        )
        fill = anchor.fill if isinstance(anchor, ByteConv) else 0
        job: Job
        match anchor:
            case ops.Conv(window) if mixes:
                job = conv_job(
                    self.context,
                    self.layer,
                    source,
                    self._stored_as,
                    window,
                    results,
                    others[0].numpy(),
                    self._density[x],
                    fill,
                )
            case ops.Conv(window):
                job = SlidingJob(self.context, self.layer, source, window, results, others[0].numpy(), fill)
            case ops.Pool(kind, window):
                job = SlidingJob(self.context, self.layer, source, window, results, kind)
            case ops.Resize():
                job = ResampleJob(
                    self.layer, source, results, anchor.taps(2, x.shape[2]), anchor.taps(3, x.shape[3])
                )
        self.jobs.append(job)

    def _product(self, formula: Formula, result: Value, left: Value, right: Value, *operands: Value) -> None:
        *batch, rows, _ = result.shape
        packable = right.constant is not None and right.size == math.prod(right.shape[-2:])
        leading = (rows, 1, 1) if packable and not batch else (math.prod(batch), rows, 1)

        def matrices(value: Value, leading: Shape) -> View:
            view, shape = self.view(value).broadcast((*batch, *value.shape[-2:])), (*leading, value.shape[-1])
            seen = view.reshape(shape) if view.is_dense_along(-1) else None
            return seen or _certain(self._dense(view).reshape(shape))

        source, order = matrices(left, leading), range(result.ndim)
        results = self._image_results(
            formula, result, operands, order, lambda v: v.reshape((*leading, v.shape[-1]))
        )
        if packable:
            weight = right.numpy().reshape(right.shape[-2:]).T[:, :, None, None]
            self.jobs.append(
                conv_job(
                    self.context,
                    self.layer,
                    source,
                    self._stored_as,
                    POINTWISE,
                    results,
                    weight,
                    self._density[left],
                )
            )
        else:
            factor = matrices(right, (leading[0], right.shape[-2]))
            self.jobs.append(
                ProductJob(
                    self.context.target,
                    self.layer,
                    self._stored_as(source, FP32),
                    self._stored_as(factor, FP32),
                    results,
                )
            )

    def _image_results(
        self,
        formula: Formula,
        result: Value,
        operands: Sequence[Value],
        order: Sequence[int],
        as_image: AsImage,
    ) -> Results:
        def readable(view: View) -> bool:
            image = as_image(view)
            return (
                image is not None
                and pixel_stride(image) is not None
                and (image.is_dense_along(3) or not image.moves(3))
            )

        views = [self.view(x).broadcast(result.shape) for x in operands]
        views = [view if readable(view) else self._dense(view, order) for view in views]
        out = self._place(result, order, readable)
        return Results(_certain(as_image(out)), formula, [_certain(as_image(view)) for view in views])


def _temporary(type: TensorType, order: Sequence[int]) -> View:
    """Rows a multiple of 1 KB apart would crowd into a few cache sets, so they get a spare line."""
    inner, size = type.shape[order[-1]] if order else 1, type.dtype.itemsize
    return View.fresh(
        "arena",
        type,
        order,
        spare=CACHE_LINE // size * (inner * size % 1024 == 0 and 0 < 16 * inner < type.size),
    )


def _certain(view: View | None) -> View:
    assert view is not None
    return view
