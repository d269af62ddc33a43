"""Formulas, copies and reductions over views of any strides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from pvp.nn.formula import Formula
from pvp.nn.kernels.base import Kernel
from pvp.nn.kernels.strided import (
    OUTER_LOOPS,
    SHORT_STRIDE,
    Access,
    Interleave,
    Map,
    Reduction,
    Transposition,
)
from pvp.nn.plan.jobs.base import Job, Share
from pvp.nn.plan.steps import Arguments, Call, Label, Task
from pvp.nn.plan.views import Address, Buffer, Loop, View, merged_loops


@dataclass
class LoopJob(Job):
    """A kernel inside nested loops. The kernel's own loops are named after its size arguments."""

    kernel: Kernel
    views: Sequence[View]
    outer: list[Loop]
    inner: dict[str, Loop]
    arguments: dict[str, int]
    label: Label
    cycles: float

    def buffers(self) -> set[Buffer]:
        return {view.buffer for view in self.views}

    def task(self, share: Share) -> Task:
        loops, starts = [*self.outer, *self.inner.values()], [view.offset for view in self.views]
        if share.total > 1:
            if not loops:
                return [] if share.number else self.task(Share())
            # The outermost loop that divides fairly, so that a thread keeps to the rows it has cached.
            fair = (
                i for i, (size, _) in enumerate(loops) if size % share.total == 0 or size > 6 * share.total
            )
            cut = next(fair, max(range(len(loops)), key=lambda i: loops[i].size))
            if not (kept := share.of(range(loops[cut].size), 16 if cut >= len(self.outer) else 1)):
                return []
            starts = [start + kept.start * stride for start, stride in zip(starts, loops[cut].strides)]
            loops[cut] = Loop(len(kept), loops[cut].strides)
        outer = [Loop(1, (0,) * len(starts))] * (OUTER_LOOPS - len(self.outer)) + loops[: len(self.outer)]
        arguments: Arguments = dict(self.arguments)
        arguments.update(zip(self.inner, (loop.size for loop in loops[len(self.outer) :])))
        for level, loop in enumerate(outer[-OUTER_LOOPS:]):
            arguments[f"size{level}"] = loop.size
            arguments.update((f"stride{i}_{level}", stride) for i, stride in enumerate(loop.strides))
        surplus, calls = outer[:-OUTER_LOOPS], []
        for index in product(*(range(loop.size) for loop in surplus)):
            tensors = {}
            for i, (view, start) in enumerate(zip(self.views, starts)):
                offset = start + sum(n * loop.strides[i] for n, loop in zip(index, surplus))
                tensors[f"tensor{i}"] = Address(view.buffer, offset * view.dtype.itemsize)
            calls.append(Call(self.kernel, arguments | tensors))
        return calls


def _with_dense_inner_loop(views: Sequence[View]) -> tuple[list[Loop], Loop]:
    loops = merged_loops(views, views[0].order())
    if loops and loops[-1].strides[0] == 1:
        return loops[:-1], loops[-1]
    return loops, Loop(1, (1,) * len(views))


def map_job(layer: str, formula: Formula, out: View, sources: Sequence[View]) -> LoopJob:
    views = [out, *sources]
    outer, inner = _with_dense_inner_loop(views)
    accesses = tuple(
        Access(view.element, step if 0 <= step <= SHORT_STRIDE else None)
        for view, step in zip(views, inner.strides)
    )
    steps = {f"step{i}": step for i, step in enumerate(inner.strides)}
    cycles = out.size / inner.size * math.ceil(inner.size / 16) * (2 * len(views) + len(formula.steps))
    label = Label(layer, str(formula) or "copy")
    return LoopJob(Map(formula, accesses), views, outer, {"length": inner}, steps, label, cycles)


def copy_job(layer: str, out: View, source: View) -> LoopJob:
    outer, rows = _with_dense_inner_loop([out, source])
    columns = next((loop for loop in outer if loop.strides[1] == 1), None)
    short = 0 <= rows.strides[1] <= SHORT_STRIDE and (rows.size > SHORT_STRIDE or rows.strides[1] <= 1)
    if columns is None or short or out.dtype != source.dtype:
        return map_job(layer, Formula(), out, [source])
    outer.remove(columns)
    strides = {"row_stride": rows.strides[1], "column_stride": columns.strides[0]}
    kernel: Kernel = Transposition(out.element)
    inner = {"columns": columns, "rows": rows}
    if columns.strides[0] == rows.size <= SHORT_STRIDE:
        kernel, inner = Interleave(rows.size, out.element), {"columns": columns}
    return LoopJob(kernel, [out, source], outer, inner, strides, Label(layer, "transpose"), out.size / 2)


def reduction_job(layer: str, kind: str, out: View, source: View) -> LoopJob | None:
    """None if the reduced axes are not one run in memory, or nothing is adjacent in the source."""
    order = source.order()
    reduced = merged_loops([source], [axis for axis in order if out.shape[axis] == 1]) or [Loop(1, (1,))]
    outer = merged_loops([out, source], order)
    (count, (step,)), adjacent = reduced[0], reduced[0].strides == (1,)
    if len(reduced) > 1 or not (adjacent or (outer and outer[-1].strides == (1, 1))):
        return None
    inner = {} if adjacent else {"length": outer.pop()}
    arguments, cycles = {"count": count, "step": step}, source.size / 8 + 8 * out.size * adjacent
    kernel, label = Reduction(kind, adjacent), Label(layer, kind)
    return LoopJob(kernel, [out, source], outer, inner, arguments, label, cycles)
