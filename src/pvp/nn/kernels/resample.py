"""Outputs mixed from inputs that tables name: resizing, and taking by index."""

from dataclasses import dataclass

from pvp.nn.codegen.values import Index, Vector
from pvp.nn.kernels.base import Kernel, KernelCode
from pvp.nn.kernels.elements import Element
from pvp.nn.kernels.epilogue import Epilogue, Output


@dataclass(frozen=True)
class Resample(Kernel):
    """Each output row and column has a few offsets into the input and, if more than one, their weights."""

    row_taps: int
    column_taps: int
    channels: int
    source: Element
    epilogue: Epilogue

    def emit(self, code: KernelCode) -> None:
        height, width = code.number("out_height"), code.number("out_width")
        for image in code.loop(0, code.number("images")):
            source = code.pointer("x", self.source.ir) + image * code.number("image_stride")
            for y in code.loop(0, height):
                rows, row_weights = _table(code, "row", self.row_taps, y)
                for x in code.loop(0, width):
                    columns, column_weights = _table(code, "column", self.column_taps, x)
                    for channel, count in code.vectors(self.channels):
                        mixed = [
                            _mix(
                                [
                                    self.source.load(source + row + column + channel, count)
                                    for column in columns
                                ],
                                column_weights,
                            )
                            for row in rows
                        ]
                        pixel = (image * height + y) * width + x
                        self.epilogue.store(code, [Output(_mix(mixed, row_weights), pixel, channel, count)])


def _table(code: KernelCode, axis: str, taps: int, position: Index) -> tuple[list[Index], list[Vector]]:
    entries = [position * taps + tap for tap in range(taps)]
    weights = [code.broadcast(code.pointer(f"{axis}_weights") + i) for i in entries if taps > 1]
    return [code.pointer(f"{axis}_offsets", "i64")[i] for i in entries], weights


def _mix(values: list[Vector], weights: list[Vector]) -> Vector:
    total = values[0] * weights[0] if weights else values[0]
    for value, weight in zip(values[1:], weights[1:]):
        total = value.fma(weight, total)
    return total
