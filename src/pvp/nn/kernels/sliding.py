"""Windows that keep channels apart: depthwise convolution and pooling."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

from pvp.nn.codegen.values import Index, Int, Pointer, Vector
from pvp.nn.kernels.base import Kernel, KernelCode
from pvp.nn.kernels.elements import to_float
from pvp.nn.kernels.epilogue import Epilogue, Output
from pvp.nn.kernels.source import Source
from pvp.nn.ops import Window

Combine = Literal["weighted", "average", "max"]
Position = tuple[int, int]


@dataclass(frozen=True)
class Sliding(Kernel):
    """A tile of outputs loads each of its inputs once."""

    combine: Combine
    source: Source
    window: Window
    tile: tuple[int, int]
    epilogue: Epilogue

    def span(self, axis: int) -> int:
        return (self.tile[axis] - 1) * self.window.strides[axis] + self.window.extents[axis]

    def _uses(self, axis: int) -> dict[int, list[tuple[int, int]]]:
        """For each input position in a tile, in order, the (output, tap) pairs that read it."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for output, tap in product(range(self.tile[axis]), range(self.window.kernel[axis])):
            position = output * self.window.strides[axis] + tap * self.window.dilations[axis]
            uses.setdefault(position, []).append((output, tap))
        return dict(sorted(uses.items()))

    def emit(self, code: KernelCode) -> None:
        height, width = code.number("out_height"), code.number("out_width")
        for image in code.loop(0, code.number("images")):
            for top in code.loop(0, height, self.tile[0]):
                # A row beyond the edge lands on the last one inside, which is stored after it.
                rows = [code.integer(top + i).at_most(height - 1) for i in range(self.tile[0])]
                starts = [(image * height + row) * width for row in rows]
                for column in code.loop(0, width, self.tile[1]):
                    left = code.integer(column).at_most(width - self.tile[1])
                    bases = self._bases(code, image, top, left)
                    for channel, count in code.vectors(self.source.channels):
                        totals = self._combine(code, bases, channel, count)
                        outputs = [
                            Output(totals[i, j], starts[i] + left + j, channel, count)
                            for i, j in sorted(totals, key=lambda position: -position[0])
                        ]
                        self.epilogue.store(code, outputs)

    def _bases(self, code: KernelCode, image: Index, top: Index, left: Int) -> dict[Position, Pointer]:
        """For each input, the row that it is read from. Only columns near a tile's sides can be padding."""
        (down, across), (before, after), bases = self.window.strides, self.window.pads[1], {}
        y, x = top * down + code.number("top"), left * across - before
        for i in self._uses(0):
            row = self.source.row(code, image, y + i, x)
            for j in self._uses(1):
                bases[i, j] = row
                if not before <= j < self.span(1) - after:
                    bases[i, j] = (x + j).within(code.number("width")).select(row, self.source.padding(code))
        return bases

    def _combine(
        self, code: KernelCode, bases: dict[Position, Pointer], channel: Index, count: Index
    ) -> dict[Position, Any]:
        totals: dict[Position, Any] = {}
        down, across, taps = self._uses(0), self._uses(1), math.prod(self.window.kernel)
        for (i, j), base in bases.items():
            x = self.source.element.load(base + channel + j * self.source.pixel_stride, count)
            x = x if self.combine == "max" else to_float(x)
            for (row, tap_row), (column, tap_column) in product(down[i], across[j]):
                total = totals.get((row, column))
                if self.combine == "weighted":
                    tap = tap_row * self.window.kernel[1] + tap_column
                    weight = code.load(
                        code.pointer("weights") + channel * taps + tap * code.lanes, fixed=True
                    )
                    totals[row, column] = x * weight if total is None else x.fma(weight, total)
                elif total is None:
                    totals[row, column] = x
                else:
                    totals[row, column] = total + x if self.combine == "average" else _larger(total, x)
        scale = 1 / taps if self.combine == "average" else 1
        return {position: total * scale for position, total in totals.items()}


def _larger(a: Vector | Int, b: Any) -> Vector | Int:
    return a.at_least(b) if isinstance(a, Vector) else a.intrinsic("umax", b)
