"""Turns each op into a view or a job. Convolutions write channels last; the rest follow their input."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pvp.nn import ops
from pvp.nn.codegen.targets import Target
from pvp.nn.formula import Formula
from pvp.nn.graph import Graph, Node, Value
from pvp.nn.kernels.elements import BF16, ELEMENTS, FP32, Element
from pvp.nn.kernels.strided import SHORT_STRIDE
from pvp.nn.ops import FLOAT32, Shape, TensorType
from pvp.nn.passes.density import densities
from pvp.nn.passes.fusion import Fused
from pvp.nn.passes.integers import ByteConv
from pvp.nn.passes.storage import narrow_values
from pvp.nn.plan.jobs.base import POINTWISE, Context, Convolution, Job, Results, pixel_stride
from pvp.nn.plan.jobs.convolution import conv_job
from pvp.nn.plan.jobs.direct import ProductJob
from pvp.nn.plan.jobs.sliding import ResampleJob, SlidingJob
from pvp.nn.plan.jobs.strided import copy_job, map_job, reduction_job
from pvp.nn.plan.placement import Places, temporary
from pvp.nn.plan.schedule import schedule
from pvp.nn.plan.steps import Label, NumpyStep, Plan
from pvp.nn.plan.views import View, matching_axes, merged_loops
from pvp.nn.weights import WeightStore

CHANNELS_LAST = (0, 2, 3, 1)
# Weights of up to this size, with Winograd's growth, are still in the last-level cache at the next run.
_CACHED_WEIGHTS = 6 << 20
# Reading this many elements with awkward strides costs less than a copy that mends them.
_TOO_SMALL_TO_COPY = 256

# Sees a tensor as (image, row, column, channel), or gives None if its strides do not allow that.
AsImage = Callable[[View], View | None]


def make_plan(graph: Graph, target: Target, products: Element, store: WeightStore, threads: int) -> Plan:
    anchored = (node.inputs[1 : node.op.anchor_inputs] for node in graph.nodes if isinstance(node.op, Fused))
    weights = sum(x.constant.nbytes for inputs in anchored for x in inputs if x.constant is not None)
    places = Places(graph, narrow_values(graph) if products is BF16 else set())
    planner = _Planner(Context(target, store, products, weights <= _CACHED_WEIGHTS), places, densities(graph))
    for node in graph.nodes:
        planner.add(node)
    for name, value in graph.outputs.items():
        planner.copy(places.outputs[name], places[value])
    return Plan(places.inputs, places.outputs, schedule(planner.jobs, target, threads), threads)


class _Planner:
    def __init__(self, context: Context, places: Places, density: dict[Value, float]) -> None:
        self.context, self.places, self.density = context, places, density
        self.jobs: list[Job | NumpyStep] = []
        self.layer = ""

    def add(self, node: Node) -> None:
        self.layer, places, result, first = node.layer, self.places, node.outputs[0], node.inputs[0]
        floats = first.dtype == FLOAT32 and first.size and result.size
        match node.op:
            case Fused(anchor=None):
                self._map(node.op.formula, result, [places[x].broadcast(result.shape) for x in node.inputs])
            case Fused(anchor=ops.MatMul()):
                self.jobs.append(self._product(node.op.formula, result, *node.inputs))
            case Fused():
                self.jobs.append(self._image_op(node.op, result, *node.inputs))
            case ops.Transpose(axes):
                places[result] = places[first].transpose(axes)
            case ops.Broadcast(shape):
                places[result] = places[first].broadcast(shape)
            case ops.Slice(ranges):
                places[result] = places[first]
                for axis, kept in enumerate(ranges):
                    places[result] = places[result].narrow(axis, kept)
            case ops.Reshape(shape):
                places[result] = places[first].reshape(shape) or self._reshaped_copy(result, places[first])
            case ops.Concat(axis):
                self._concat(axis, result, node.inputs)
            case ops.Reduce(kind) if floats:
                places[result] = self._reduce(kind, result, places[first])
            case ops.Take(axis) if floats and node.inputs[1].constant is not None:
                places[result] = self._take(axis, result, places[first], node.inputs[1].constant)
            case _:
                inputs = [self._for_numpy(places[x]) for x in node.inputs]
                outputs = [places.choose_for_numpy(x) for x in node.outputs]
                self.jobs.append(NumpyStep(node.op, inputs, outputs, [Label(node.layer, "NumPy")]))

    # Copies

    def copy(self, out: View, source: View) -> View:
        if out.same_place(source) or not out.size:
            return out
        if out.dtype in ELEMENTS:
            self.jobs.append(copy_job(self.layer, out, source))
        else:
            self.jobs.append(NumpyStep(ops.Reshape(out.shape), [source], [out], [Label(self.layer, "NumPy")]))
        return out

    def _dense(self, view: View, order: Sequence[int] | None = None) -> View:
        return self.copy(View.fresh("arena", view.type, order), view)

    def _stored_as(self, view: View, element: Element) -> View:
        if view.element is element:
            return view
        return self.copy(temporary(TensorType(view.shape, element.dtype), view.order()), view)

    def _for_numpy(self, view: View) -> View:
        """A kernel changes the layout much faster than NumPy reads a strange one."""
        movable = view.dtype == FLOAT32 and view.size > _TOO_SMALL_TO_COPY and view.buffer.contents is None
        return self._dense(view) if movable and not view.reshape((view.size,)) else view

    def _concat(self, axis: int, result: Value, parts: Sequence[Value]) -> None:
        largest = max(parts, key=lambda x: (x.constant is None, x.size))
        whole, start = self.places.choose(result, self.places[largest].order()), 0
        for part in parts:
            self.copy(whole.narrow(axis, range(start, start := start + part.shape[axis])), self.places[part])

    def _reshaped_copy(self, result: Value, source: View) -> View:
        """Runs of axes that the reshape merges come together. Otherwise the layout stays as it was."""
        runs = list(matching_axes(source.shape, result.shape))
        runs.sort(key=lambda run: -max(abs(source.strides[axis]) for axis in run[0]))
        order = [axis for axis, size in enumerate(result.shape) if size == 1]
        order += [axis for _, new in runs for axis in new]
        out = self.places.wanted(result, order)
        if not (out and out.is_dense_along(order[-1]) and out.reshape(source.shape)):
            out = View.fresh("arena", result.type, order)
        self.copy(_certain(out.reshape(source.shape)), source)
        return out

    # Ops on any strides

    def _map(self, formula: Formula, result: Value, sources: list[View]) -> None:
        order = max(sources, key=lambda view: view.distinct_elements).order()
        loops = merged_loops(sources, order)
        if len(loops) > 1 and loops[-1].size <= SHORT_STRIDE < loops[-2].size:
            # So short an axis would leave the vectors empty, so it moves outward.
            order = [order[0], order[-1], *order[1:-1]] if len(order) > 2 else order[::-1]
        inner = [axis for axis in order if result.shape[axis] > 1][-1:]
        for i, view in enumerate(sources):
            crosswise = any(view.strides[axis] > SHORT_STRIDE for axis in inner) and 1 in view.strides
            if crosswise and view.distinct_elements == view.size > _TOO_SMALL_TO_COPY:
                sources[i] = self._dense(view, order)
        self.jobs.append(map_job(self.layer, formula, self.places.choose(result, order), sources))

    def _reduce(self, kind: str, result: Value, source: View) -> View:
        order = source.order()
        out = View.fresh("arena", result.type, order)
        if (job := reduction_job(self.layer, kind, out, source)) is None:
            order.sort(key=lambda axis: result.shape[axis] == 1)
            job = reduction_job(self.layer, kind, out, self._dense(source, order))
        assert job is not None
        self.jobs.append(job)
        return out

    def _take(self, axis: int, result: Value, source: View, indices: ops.Array) -> View:
        """With `axis` innermost, this is resampling the columns of a one-channel image."""
        order = [other for other in source.order() if other != axis] + [axis]
        shape = (*source.shape[:axis], indices.size, *source.shape[axis + 1 :])
        taken = View.fresh("arena", TensorType(shape), order)

        def as_image(view: View) -> View | None:
            return view.transpose(order).reshape((view.size // view.shape[axis], 1, view.shape[axis], 1))

        image = as_image(source) or _certain(as_image(self._dense(source, order)))
        results, unweighted = Results(_certain(as_image(taken)), Formula(), []), np.ones(1, np.float32)
        rows, columns = (
            np.zeros((1, 1), np.int64),
            indices.astype(np.int64).reshape(-1, 1) % source.shape[axis],
        )
        self.jobs.append(ResampleJob(self.layer, image, results, (rows, unweighted), (columns, unweighted)))
        return _certain(taken.reshape(result.shape))

    # Ops with an epilogue

    def _image_op(self, op: Fused, result: Value, x: Value, *others: Value) -> Job:
        anchor, source, channels = op.anchor, self.places[x].transpose(CHANNELS_LAST), x.shape[1]
        mixes = isinstance(anchor, ops.Conv) and not 1 < anchor.groups == channels == result.shape[1]
        stages_itself = mixes and channels <= SHORT_STRIDE  # A few colour planes, band by band.
        if not (stages_itself or (source.is_dense_along(3) and min(source.strides) >= 0)):
            source = self.copy(temporary(source.type, range(4)), source)
        operands, fill = others[op.anchor_inputs - 1 :], anchor.fill if isinstance(anchor, ByteConv) else 0
        results = self._results(op.formula, result, operands, CHANNELS_LAST, _channels_last)
        match anchor:
            case ops.Conv(window) if mixes:
                conv = Convolution(source, window, results, others[0].numpy(), fill)
                return conv_job(self.context, self.layer, conv, self.density[x], self._stored_as)
            case ops.Conv(window):
                return SlidingJob(self.context, self.layer, source, window, results, others[0].numpy(), fill)
            case ops.Pool(kind, window):
                return SlidingJob(self.context, self.layer, source, window, results, kind)
        assert isinstance(anchor, ops.Resize)
        return ResampleJob(self.layer, source, results, *(anchor.taps(i, x.shape[i]) for i in (2, 3)))

    def _product(self, formula: Formula, result: Value, left: Value, right: Value, *operands: Value) -> Job:
        """A matrix is an image of one column. With weights on the right, this is a 1×1 convolution."""
        *batch, rows, _ = result.shape
        packable = right.constant is not None and right.size == math.prod(right.shape[-2:])
        pixels = (rows, 1, 1) if packable and not batch else (math.prod(batch), rows, 1)

        def matrices(value: Value, leading: Shape) -> View:
            view = self.places[value].broadcast((*batch, *value.shape[-2:]))
            shape = (*leading, value.shape[-1])
            seen = view.reshape(shape) if view.is_dense_along(-1) else None
            return seen or _certain(self._dense(view).reshape(shape))

        def as_image(view: View) -> View | None:
            return view.reshape((*pixels, view.shape[-1]))

        source = matrices(left, pixels)
        results = self._results(formula, result, operands, range(result.ndim), as_image)
        if packable:
            weight = right.numpy().reshape(right.shape[-2:]).T[:, :, None, None]
            conv = Convolution(source, POINTWISE, results, weight)
            return conv_job(self.context, self.layer, conv, self.density[left], self._stored_as)
        factors = (self._stored_as(x, FP32) for x in (source, matrices(right, (pixels[0], right.shape[-2]))))
        return ProductJob(self.context.target, self.layer, results, *factors)

    def _results(
        self, formula: Formula, result: Value, operands: Sequence[Value], order: Sequence[int], seen: AsImage
    ) -> Results:
        def suits_an_epilogue(view: View) -> bool:
            if (image := seen(view)) is None or pixel_stride(image) is None:
                return False
            return image.is_dense_along(3) or not image.moves(3)

        views = [self.places[x].broadcast(result.shape) for x in operands]
        views = [view if suits_an_epilogue(view) else self._dense(view, order) for view in views]
        out = self.places.choose(result, order, suits_an_epilogue)
        return Results(_certain(seen(out)), formula, [_certain(seen(view)) for view in views])


def _channels_last(view: View) -> View:
    return view.transpose(CHANNELS_LAST)


def _certain(view: View | None) -> View:
    assert view is not None
    return view
