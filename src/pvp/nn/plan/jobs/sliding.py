"""Depthwise convolution, pooling and resampling."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from pvp.nn.codegen.targets import Target
from pvp.nn.formula import Formula
from pvp.nn.kernels.elements import BF16, BYTE, FP32, Element
from pvp.nn.kernels.epilogue import is_long
from pvp.nn.kernels.resample import Resample
from pvp.nn.kernels.sliding import Combine, Sliding
from pvp.nn.ops import Array, Window
from pvp.nn.plan.jobs.base import POINTWISE, Context, ImageJob, Part, Results, Share
from pvp.nn.plan.packing import pack_depthwise
from pvp.nn.plan.steps import Arguments, Call, Label, Task
from pvp.nn.plan.views import View, constant

# Operations in one tile, beyond which unrolled code stops fitting the instruction cache.
_MOST_UNROLLED = 512
_LOWEST: dict[Element, float] = {FP32: float(np.finfo(np.float32).min), BF16: -np.inf, BYTE: 0}


class SlidingJob(ImageJob):
    def __init__(
        self,
        context: Context,
        layer: str,
        source: View,
        window: Window,
        results: Results,
        weights: Array | Literal["average", "max"],
        fill: int = 0,
    ) -> None:
        super().__init__(source, window, results)
        target, taps, (_, height, width, channels) = context.target, math.prod(window.kernel), self.out.shape
        combine: Combine = weights if isinstance(weights, str) else "weighted"
        tile = _tile(target, window, height, width, results.formula)
        across = replace(window, pads=((0, 0), window.pads[1]))  # Rows are padded at run time.
        self.kernel = Sliding(combine, self.as_source(), across, tile, results.epilogue())
        neutral = _LOWEST[source.element] if self.kernel.combine == "max" else fill
        self._constants = Arguments(
            padding=self.padding_row(self.kernel.source, self.kernel.span(1), neutral)
        )
        if not isinstance(weights, str):
            packed = context.store.derive(pack_depthwise, weights, target.lanes)
            self._constants["weights"], self.weight_bytes = constant(packed, "packed"), packed.nbytes
        method = f"{weights} pool" if isinstance(weights, str) else "depthwise"
        self.label = Label(layer, method, 0 if isinstance(weights, str) else 2 * taps * self.out.size)
        self.cycles = (taps + 4) * self.out.size / channels * math.ceil(channels / target.lanes) / 2

    def _calls(self, part: Part, share: Share) -> Task:
        return [Call(self.kernel, self.window_arguments(part) | self._constants)]


def _tile(target: Target, window: Window, height: int, width: int, formula: Formula) -> tuple[int, int]:
    """Two rows pay when they share inputs. The weights of two kernel rows need registers too."""
    taps = math.prod(window.kernel)
    overlap = window.dilations[0] == 1 and window.kernel[0] > window.strides[0] + 1
    # NEON takes no operand from memory, so a large window and a polynomial's constants crowd out the sums.
    crowded = target.by_element and is_long(formula)
    if crowded or (target.by_element and taps > 9):
        overlap, width = False, min(width, 4) if crowded else width
    rows = 2 if overlap and height > 1 and 2 * taps <= _MOST_UNROLLED else 1
    room = min((target.registers - 2 - rows * window.kernel[1]) // rows, _MOST_UNROLLED // taps // rows)
    fitting = [n for n in (7, 5, 4, 2, 1) if n <= max(min(room, width), 1)]
    return rows, fitting[0] if width > 48 else min(fitting, key=lambda n: -(-width // n) * (n + 1))


class ResampleJob(ImageJob):
    """`rows` and `columns` each hold source indices and their weights, with one row for each output."""

    def __init__(
        self,
        layer: str,
        source: View,
        results: Results,
        rows: tuple[Array, Array],
        columns: tuple[Array, Array],
    ) -> None:
        super().__init__(source, POINTWISE, results)
        self._row_indices, taps = rows[0], (rows[0].shape[1], columns[0].shape[1])
        self.kernel = Resample(*taps, source.shape[3], source.element, results.epilogue())
        self._column_tables: Arguments = {
            "column_offsets": constant(columns[0] * source.strides[2]),
            "column_weights": constant(columns[1]),
        }
        self._row_tables = View.of_array(rows[0] * source.strides[1]), View.of_array(rows[1])
        self.label = Label(layer, "resample")
        self.cycles = self.out.size * (math.prod(taps) + 2) / min(source.shape[3], 16)

    def reach(self, rows: range) -> range:
        read = self._row_indices[rows.start : rows.stop]
        return range(int(read.min()), int(read.max()) + 1)

    def _calls(self, part: Part, share: Share) -> Task:
        offsets, weights = (table.at(part.rows.start) for table in self._row_tables)
        tables = {"x": self.source.at(part.images.start), "row_offsets": offsets, "row_weights": weights}
        return [Call(self.kernel, self.window_arguments(part) | self._column_tables | tables)]
