"""The matrix-product tile that every dense algorithm shares, and the layout of weights that it reads."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pvp.nn.codegen.emitter import Code
from pvp.nn.codegen.values import Index, Pointer, Variable, Vector
from pvp.nn.kernels.base import KernelCode
from pvp.nn.kernels.elements import BYTE, Element, byte_offset

UNROLL = 4


class Block(NamedTuple):
    number: Index
    group: Index
    channel: Index  # Its first output channel.
    column: Index  # Where it starts among the packed columns.
    counts: tuple[int, ...]  # The channels in each of its vectors.


class Blocks(NamedTuple):
    """Output channels, cut into blocks of a few vectors. Only the last block of a group is narrower.

    Packed weights hold block after block, each as rows of whole vectors in the order they are read.
    """

    channels: int  # in a group
    vectors: int
    lanes: int
    groups: int = 1

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def per_group(self) -> int:
        return -(-self.channels // self.width)

    @property
    def total(self) -> int:
        return self.groups * self.per_group

    @property
    def padded_channels(self) -> int:
        return -(-self.channels // self.lanes) * self.lanes

    def prefetch_step(self, passes: int) -> int:
        """How far a `Lookahead` moves in each turn, to have the next panel after `passes` over this one."""
        return -(-UNROLL * self.width // passes)

    def prefetch_lines(self, passes: int) -> int:
        return -(-self.prefetch_step(passes) // 16)

    def counts(self, width: int) -> tuple[int, ...]:
        return tuple(min(self.lanes, width - start) for start in range(0, width, self.lanes))

    def each(self, code: Code, first: Index, last: Index) -> Iterator[Block]:
        """Loop over a range of the blocks. The body is emitted for each width."""
        whole, rest = divmod(self.channels, self.width)
        for number in code.loop(first, last):
            group = number // self.per_group if self.groups > 1 else 0
            start = code.integer(number - group * self.per_group) * self.width
            place = number, group, start + group * self.channels, start + group * self.padded_channels
            if whole and rest:
                with code.when(start < whole * self.width):
                    yield Block(*place, self.counts(self.width))
                with code.when(start.equals(whole * self.width)):
                    yield Block(*place, self.counts(rest))
            else:
                yield Block(*place, self.counts(rest or self.width))


class Lookahead:
    """Prefetches the weights after a panel of `size` values, a few lines in each turn of the inner loop.

    Memory is slower than the first pass over a panel, so the cursor runs a little more than a panel ahead.
    """

    def __init__(self, code: KernelCode, panel: Pointer, size: int, lines: int) -> None:
        self._code, self._cursor, self._lines = code, Variable(panel + (size + 2048)), lines

    def advance(self) -> None:
        if self._lines:
            cursor = self._cursor.value
            for line in range(self._lines):
                self._code.prefetch(cursor + 16 * line, level=1)
            self._cursor.value = cursor + self._code.number("prefetch_step")


class Tile:
    """Sums for a few pixels by a few vectors of channels, held in registers.

    Each sum adds its products one by one in the order of the weights, so its bits do not depend on the
    tile's size.
    """

    def __init__(self, code: Code, pixels: int, counts: Sequence[int], element: Element) -> None:
        self._code, self._counts, self._element = code, counts, element
        self._sums = [[Variable(code.constant(0)) for _ in counts] for _ in range(pixels)]

    def accumulate(
        self,
        inputs: Sequence[Pointer],
        offset: Index,
        weights: Pointer,
        depth: int,
        weight_stride: int | None = None,
        lookahead: Lookahead | None = None,
    ) -> None:
        """sums[p] += Σₖ inputs[p][offset + k] · weights[k]. A `weight_stride` means unpacked weights.

        `depth` counts 32-bit words, each of which holds one or several elements.
        """
        code = self._code
        stride = len(self._counts) * code.lanes if weight_stride is None else weight_stride
        # A short odd run, such as 3 columns of 3 colours, is best unrolled whole.
        unroll = depth if depth % UNROLL and depth < 6 * UNROLL and not code.target.by_element else UNROLL
        for start, steps in code.vectors(depth, unroll):
            assert isinstance(steps, int)
            sums = self.sums()
            sources, panel = [(x + offset).of("float") + start for x in inputs], weights + start * stride
            for k in range(steps):
                row = [
                    code.load(panel + (k * stride + i * code.lanes), None if weight_stride is None else count)
                    for i, count in enumerate(self._counts)
                ]
                for totals, source in zip(sums, sources):
                    x = self._input(source, k, steps)
                    totals[:] = [self._element.dot(x, weight, total) for weight, total in zip(row, totals)]
            for variables, totals in zip(self._sums, sums):
                for variable, total in zip(variables, totals):
                    variable.value = total
            if lookahead:
                lookahead.advance()

    def sums(self) -> list[list[Vector]]:
        """As the element's `dot` leaves them."""
        return [[total.value for total in row] for row in self._sums]

    def _input(self, source: Pointer, k: int, steps: int) -> Vector:
        code = self._code
        if not code.target.by_element:
            return code.broadcast(source + k)
        words = code.load(source, steps, fixed=True)
        if self._element is BYTE and (offset := byte_offset(code.target)):
            words = (words.bits() ^ offset * 0x01010101).cast("bitcast", Vector, words.type)
        return code.shuffle([words], [k] * code.lanes)
