"""Windows that keep channels apart: depthwise convolution and pooling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from pvp.nn.codegen.values import Index, Int, Pointer, Vector
from pvp.nn.kernels.base import Kernel, KernelCode
from pvp.nn.kernels.elements import Element, to_float
from pvp.nn.kernels.epilogue import Epilogue


@dataclass(frozen=True)
class Sliding(Kernel):
    """A tile of outputs loads each of its inputs once. Padding is read from a row of neutral values."""

    combine: Literal["weighted", "average", "max"]
    channels: int
    pixel_stride: int
    source: Element
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    side_pads: tuple[int, int]
    tile: tuple[int, int]
    epilogue: Epilogue

    def span(self, axis: int) -> int:
        return (self.tile[axis] - 1) * self.strides[axis] + (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def _uses(self, axis: int) -> dict[int, list[tuple[int, int]]]:
        """For each input position in a tile, in order, the (output, tap) pairs that read it."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for output in range(self.tile[axis]):
            for tap in range(self.kernel[axis]):
                uses.setdefault(output * self.strides[axis] + tap * self.dilations[axis], []).append(
                    (output, tap)
                )
        return dict(sorted(uses.items()))

    def emit(self, code: KernelCode) -> None:
        height, width = code.number("out_height"), code.number("out_width")
        for image in code.loop(0, code.number("images")):
            for top in code.loop(0, height, self.tile[0]):
                # A row beyond the edge lands on the last one inside, which is stored after it.
                rows = [
                    (image * height + code.integer(top + i).at_most(height - 1)) * width
                    for i in range(self.tile[0])
                ]
                for start in code.loop(0, width, self.tile[1]):
                    left = code.integer(start).at_most(width - self.tile[1])
                    sources = self._sources(code, image, top, left)
                    for channel, count in code.vectors(self.channels):
                        totals = self._combine(code, sources, channel, count)
                        for (i, j), total in sorted(totals.items(), key=lambda item: -item[0][0]):
                            self.epilogue.store(code, total, rows[i] + left + j, channel, count)

    def _sources(
        self, code: KernelCode, image: Index, top: Index, left: Int
    ) -> dict[tuple[int, int], tuple[Pointer, int]]:
        """A base and an offset for each input. Only columns near a tile's sides can be padding."""
        neutral, sources = code.pointer("neutral", self.source.ir), {}
        y, x = top * self.strides[0] + code.number("top"), left * self.strides[1] - self.side_pads[0]
        corner = code.pointer("x", self.source.ir) + (
            image * code.number("image_stride") + x * self.pixel_stride
        )
        for i in self._uses(0):
            row = (
                (y + i)
                .within(code.number("height"))
                .select(corner + (y + i) * code.number("row_stride"), neutral)
            )
            for j in self._uses(1):
                inner = self.side_pads[0] <= j < self.span(1) - self.side_pads[1]
                base = row if inner else (x + j).within(code.number("width")).select(row, neutral)
                sources[i, j] = base, j * self.pixel_stride
        return sources

    def _combine(
        self,
        code: KernelCode,
        sources: dict[tuple[int, int], tuple[Pointer, int]],
        channel: Index,
        count: Index,
    ) -> dict[tuple[int, int], Any]:
        totals: dict[tuple[int, int], Any] = {}
        down, across = self._uses(0), self._uses(1)
        for (i, j), (base, offset) in sources.items():
            x = self.source.load(base + channel + offset, count)
            x = x if self.combine == "max" else to_float(x)
            for row, tap_row in down[i]:
                for column, tap_column in across[j]:
                    total = totals.get((row, column))
                    if self.combine == "weighted":
                        taps = code.pointer("weights") + channel * (self.kernel[0] * self.kernel[1])
                        weight = code.load(
                            taps + (tap_row * self.kernel[1] + tap_column) * code.lanes, fixed=True
                        )
                        totals[row, column] = x * weight if total is None else x.fma(weight, total)
                    elif total is None:
                        totals[row, column] = x
                    else:
                        totals[row, column] = total + x if self.combine == "average" else _larger(total, x)
        scale = 1 / (self.kernel[0] * self.kernel[1]) if self.combine == "average" else 1
        return {place: total * scale for place, total in totals.items()}


def _larger(a: Vector | Int, b: Any) -> Vector | Int:
    return a.at_least(b) if isinstance(a, Vector) else a.intrinsic("umax", b)
