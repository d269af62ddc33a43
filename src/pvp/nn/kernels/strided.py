"""Kernels over tensors of any shape and strides: formulas, transposing copies and reductions."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pvp.nn.codegen.values import Index, Int, Pointer, Variable, Vector
from pvp.nn.formula import Formula
from pvp.nn.kernels.base import Kernel, KernelCode
from pvp.nn.kernels.elements import FP32, Element
from pvp.nn.kernels.epilogue import VECTOR_FUNCTIONS

# Loops around a kernel's own axes. Loop k runs `size{k}` times and moves tensor i by `stride{i}_{k}`.
OUTER_LOOPS = 3
# Up to this stride, loading all that lies between and shuffling beats loading lane by lane.
SHORT_STRIDE = 4


def _outer_loops(code: KernelCode, elements: Sequence[Element]) -> Iterator[list[Pointer]]:
    def nest(level: int, tensors: list[Pointer]) -> Iterator[list[Pointer]]:
        if level == OUTER_LOOPS:
            yield tensors
            return
        for index in code.loop(0, code.number(f"size{level}")):
            moved = [x + index * code.number(f"stride{i}_{level}") for i, x in enumerate(tensors)]
            yield from nest(level + 1, moved)

    return nest(0, [code.pointer(f"tensor{i}", element.ir) for i, element in enumerate(elements)])


class Access(NamedTuple):
    element: Element
    step: int | None  # Along the inner axis. None is any stride, given at run time.


@dataclass(frozen=True)
class Map(Kernel):
    """tensor0 = formula(tensor1, ...). With no steps it is a copy."""

    formula: Formula
    accesses: tuple[Access, ...]

    def emit(self, code: KernelCode) -> None:
        for out, *sources in _outer_loops(code, [access.element for access in self.accesses]):
            for start, count in code.vectors(code.number("length")):
                inputs = [self._load(code, i, source, start, count) for i, source in enumerate(sources, 1)]
                result = self.formula.evaluate(VECTOR_FUNCTIONS, inputs)
                self.accesses[0].element.store(out + start, result, count)

    def _load(self, code: KernelCode, i: int, source: Pointer, start: Index, count: Index) -> Any:
        (element, step), lanes = self.accesses[i], code.lanes
        if step is None or step == 0:
            stride = code.number(f"step{i}") if step is None else 0
            last = start + count - 1
            places = [code.integer(start + k).at_most(last) for k in range(1 if step == 0 else lanes)]
            singles = [element.load_raw(source + place * stride, 1, None) for place in places]
            raw = code.shuffle(singles, [k % len(singles) for k in range(lanes)])
        else:
            reach = (count - 1) * step + 1
            if isinstance(reach, int) and step > 1:
                # Whole vectors, the last drawn back to end on the last element.
                offsets = [min(k * lanes, reach - lanes) for k in range(step)]
                parts = [element.load_raw(source + start * step + offset, lanes, None) for offset in offsets]
                held = [offset + lane for offset in offsets for lane in range(lanes)]
                raw = code.shuffle(parts, [held.index(k * step) for k in range(lanes)])
            else:
                wide = element.load_raw(source + start * step, lanes * step, reach)
                raw = code.shuffle([wide], range(0, lanes * step, step))
        return element.widen(raw)


@dataclass(frozen=True)
class Transposition(Kernel):
    """tensor0[c, r] = tensor1[r, c], in square blocks."""

    element: Element

    def emit(self, code: KernelCode) -> None:
        lanes, half = code.lanes, code.lanes // 2
        for out, source in _outer_loops(code, [self.element] * 2):
            for column, columns in code.vectors(code.number("columns")):
                for row, rows in code.vectors(code.number("rows")):
                    block = [
                        self.element.load_raw(
                            source + (row + _clamp(i, rows)) * code.number("row_stride") + column,
                            code.lanes,
                            columns,
                        )
                        for i in range(lanes)
                    ]
                    for _ in range(lanes.bit_length() - 1):  # log₂(lanes) perfect shuffles transpose it.
                        block = [
                            code.shuffle(
                                [block[i], block[i + half]],
                                [start + k // 2 + k % 2 * lanes for k in range(lanes)],
                            )
                            for i in range(half)
                            for start in (0, half)
                        ]
                    for i in reversed(
                        range(lanes)
                    ):  # Surplus columns land on the last, which comes after them.
                        destination = out + (column + _clamp(i, columns)) * code.number("column_stride") + row
                        code.store(destination, block[i], rows)


def _clamp(index: int, count: Index) -> Index:
    return (count - 1).at_most(index) if isinstance(count, Int) else index


@dataclass(frozen=True)
class Interleave(Kernel):
    """`Transposition` of a few rows into adjacent values, as from colour planes to pixels."""

    rows: int
    element: Element

    def emit(self, code: KernelCode) -> None:
        picks = [k % self.rows * code.lanes + k // self.rows for k in range(self.rows * code.lanes)]
        for out, source in _outer_loops(code, [self.element] * 2):
            for column, count in code.vectors(code.number("columns")):
                rows = [
                    self.element.load_raw(source + i * code.number("row_stride") + column, code.lanes, count)
                    for i in range(self.rows)
                ]
                code.store(out + column * self.rows, code.shuffle(rows, picks), count * self.rows)


REDUCERS: dict[str, tuple[Callable[[Vector, Vector], Vector], float]] = {
    "sum": (Vector.__add__, 0.0),
    "prod": (Vector.__mul__, 1.0),
    "max": (Vector.at_least, -math.inf),
    "min": (Vector.at_most, math.inf),
}


@dataclass(frozen=True)
class Reduction(Kernel):
    """Combines `count` values of tensor1 for each of tensor0: adjacent ones, or rows of `length`."""

    kind: str
    adjacent: bool

    def emit(self, code: KernelCode) -> None:
        combine, neutral = REDUCERS[self.kind]
        count, lanes = code.number("count"), code.lanes
        for out, source in _outer_loops(code, [FP32] * 2):
            if self.adjacent:
                whole = count // lanes
                rest = count - whole * lanes
                total = code.first_lanes(rest, lanes).select(code.load(source + whole * lanes, rest), neutral)
                total = self._fold(code, total, source, whole, lanes, lanes)
                for distance in (1 << power for power in range(lanes.bit_length() - 1)):
                    total = combine(total, code.shuffle([total], [lane ^ distance for lane in range(lanes)]))
                code.store(out, total, 1)
            else:
                for start, width in code.vectors(code.number("length")):
                    nothing = code.constant(neutral)
                    total = self._fold(code, nothing, source + start, count, code.number("step"), width)
                    code.store(out + start, total, width)

    def _fold(
        self, code: KernelCode, initial: Vector, source: Pointer, count: Int, step: Index, width: Index
    ) -> Vector:
        """Subtotals of 256 keep rounding small over millions of values, and pairs shorten the chain."""
        combine, neutral = REDUCERS[self.kind]
        total = Variable(initial)
        for first in code.loop(0, count, 256):
            subtotal = Variable(code.constant(neutral))
            size = (count - first).at_most(256)
            for i in code.loop(0, size - 3, 4):
                a, b, c, d = (code.load(source + (first + i + k) * step, width) for k in range(4))
                subtotal.value = combine(subtotal.value, combine(combine(a, b), combine(c, d)))
            for i in code.loop(size & -4, size):
                subtotal.value = combine(subtotal.value, code.load(source + (first + i) * step, width))
            total.value = combine(total.value, subtotal.value)
        return total.value


@dataclass(frozen=True)
class Frame(Kernel):
    """Fills the padding around images stored back to back: the gaps between their rows."""

    element: Element

    def emit(self, code: KernelCode) -> None:
        fill = code.splat(code.number("fill").cast("trunc", Int, f"i{32 // self.element.pack}"))

        def clear(start: Pointer, length: Int) -> None:
            for offset, count in code.vectors(length):
                code.store(start + offset, fill, count)

        row_stride, gap = code.number("row_stride"), code.number("gap")
        for image in code.loop(0, code.number("images")):
            start = code.pointer("out", self.element.ir) + image * code.number("image_stride")
            clear(start, code.number("head"))
            for row in code.loop(1, code.number("rows")):
                clear(start + (code.number("head") + row * row_stride - gap), gap)
            clear(start + (code.number("image_stride") - code.number("tail")), code.number("tail"))
