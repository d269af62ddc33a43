"""Convolution and matrix products, computed directly: each output pixel is its patch times the weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from pvp.nn.codegen.values import Index, Int, Pointer, Variable
from pvp.nn.kernels.base import Kernel, KernelCode
from pvp.nn.kernels.elements import Element
from pvp.nn.kernels.epilogue import Epilogue, Output
from pvp.nn.kernels.tile import Block, Blocks, Lookahead, Tile


class Patch(NamedTuple):
    """Where an output pixel's inputs lie: `rows` by `columns` runs of adjacent values, with no padding."""

    rows: int
    columns: int
    run: int
    column_stride: int
    element: Element
    pixel_stride: int | None  # None when patches are not evenly spaced, and a table says where each is.

    @property
    def words(self) -> int:
        """In a run. What a last word holds beyond the run's end meets weights of zero."""
        return -(-self.run // self.element.pack)

    @property
    def depth(self) -> int:
        return self.rows * self.columns * self.words

    def origin(self, code: KernelCode, pixel: Index) -> Pointer:
        if self.pixel_stride is None:
            return code.pointer("x", self.element.ir) + code.pointer("origins", "i64")[pixel]
        return code.pointer("x", self.element.ir) + pixel * self.pixel_stride

    def runs(self, code: KernelCode) -> Iterator[tuple[Index, Index]]:
        """Loop over the runs. Yields each one's number and its offset from the origin."""
        for row in code.loop(0, self.rows):
            above = row * code.number("row_stride") if self.rows > 1 else 0
            for column in code.loop(0, self.columns):
                yield row * self.columns + column, above + column * self.column_stride


def _chunks(code: KernelCode) -> Iterator[tuple[Int, Int]]:
    """Loop over ranges of pixels whose inputs stay in cache while every block of weights passes."""
    for first in code.loop(0, code.number("pixels"), code.number("chunk")):
        yield code.integer(first), (first + code.number("chunk")).at_most(code.number("pixels"))


def _set_bits(code: KernelCode, mask: Int) -> Iterator[Int]:
    left = Variable(mask)
    with code.repeat(lambda: ~left.value.equals(0)):
        bits = left.value
        left.value = bits & (bits - 1)
        yield bits.intrinsic("cttz", "i1 true")


@dataclass(frozen=True)
class Direct(Kernel):
    patch: Patch
    blocks: Blocks
    tile_pixels: int
    epilogue: Epilogue
    prefetch_lines: int = 0  # in each turn of the inner loop
    weight_stride: int | None = None  # for weights that are not packed
    fills_a_tile: bool = True  # Whether a call has at least that many pixels.

    def for_pixels(self, count: int) -> Direct:
        return self if count >= self.tile_pixels else replace(self, fills_a_tile=False)

    def emit(self, code: KernelCode) -> None:
        for first, last in _chunks(code):
            for block in self.blocks.each(code, code.number("first_block"), code.number("last_block")):
                width = len(block.counts) * code.lanes
                column_size = self.patch.depth if self.weight_stride is None else 1
                weights = code.pointer("weights") + block.column * column_size
                lookahead = Lookahead(code, weights, self.patch.depth * width, self.prefetch_lines)
                for start in code.loop(first, last, self.tile_pixels):
                    self._tile(code, self._pixels(code, code.integer(start)), block, weights, lookahead)

    def _pixels(self, code: KernelCode, start: Int) -> list[Int]:
        """A tile that would hang over the end moves back, so its addresses stay a constant apart."""
        if not self.fills_a_tile:  # Then it computes its last pixel several times.
            return [(start + i).at_most(code.number("pixels") - 1) for i in range(self.tile_pixels)]
        start = start.at_most(code.number("pixels") - self.tile_pixels)
        return [start + i for i in range(self.tile_pixels)]

    def _tile(
        self, code: KernelCode, pixels: list[Int], block: Block, weights: Pointer, lookahead: Lookahead | None
    ) -> None:
        tile, words = Tile(code, len(pixels), block.counts, self.patch.element), self.patch.words
        origins = [self.patch.origin(code, pixel) + block.group * self.patch.run for pixel in pixels]
        for number, offset in self.patch.runs(code):
            panel = weights + number * (words * len(block.counts) * code.lanes)
            tile.accumulate(origins, offset, panel, words, self.weight_stride, lookahead)
        outputs = [
            Output(self.patch.element.total(total), pixel, block.channel + i * code.lanes, count)
            for pixel, sums in zip(pixels, tile.sums())
            for i, (total, count) in enumerate(zip(sums, block.counts))
        ]
        self.epilogue.store(code, outputs)


@dataclass(frozen=True)
class ZeroSkipping(Kernel):
    """`Direct` for inputs that came through a ReLU, of which half or more are usually zero.

    It takes one pixel at a time against a wide panel of weights that fits the L1 cache, and visits only
    the set bits of a mask of non-zero inputs. Adding 0·w changes nothing, so the results are `Direct`'s.
    """

    patch: Patch
    blocks: Blocks
    panel_depth: int  # At most 64, the bits in a mask.
    epilogue: Epilogue

    @property
    def panels_per_run(self) -> int:
        return -(-self.patch.run // self.panel_depth)

    @property
    def panels(self) -> int:
        return self.patch.rows * self.patch.columns * self.panels_per_run

    def emit(self, code: KernelCode) -> None:
        for first, last in _chunks(code):
            self._find_nonzeros(code, first, last)
            for block in self.blocks.each(code, code.number("first_block"), code.number("last_block")):
                width = len(block.counts) * code.lanes
                weights = code.pointer("weights") + block.column * self.patch.depth
                for number, offset in self.patch.runs(code):
                    for part in code.loop(0, self.panels_per_run):
                        start = part * self.panel_depth
                        panel = weights + (number * self.patch.run + start) * width
                        index = code.integer(number * self.panels_per_run + part)
                        self._apply_panel(code, first, last, block, index, panel, offset + start)

    def _masks(self, code: KernelCode, panel: Index) -> Pointer:
        return code.pointer("masks", "i64") + panel * code.number("chunk")

    def _find_nonzeros(self, code: KernelCode, first: Int, last: Int) -> None:
        for pixel in code.loop(first, last):
            origin = self.patch.origin(code, pixel)
            for number, offset in self.patch.runs(code):
                for start, depth in code.vectors(self.patch.run, self.panel_depth):
                    assert isinstance(depth, int)
                    mask = code.integer(0)
                    for i, count in enumerate(self.blocks.counts(depth)):
                        nonzero = ~code.load(origin + (offset + start) + i * code.lanes, count).equals(0)
                        bits = nonzero.cast("bitcast", Int, f"i{code.lanes}").cast("zext", Int, "i64")
                        mask |= bits << (i * code.lanes)
                    panel = number * self.panels_per_run + start // self.panel_depth
                    self._masks(code, panel)[pixel - first] = mask

    def _apply_panel(
        self, code: KernelCode, first: Int, last: Int, block: Block, index: Int, panel: Pointer, offset: Index
    ) -> None:
        lanes, vectors = code.lanes, range(len(block.counts))
        width = len(vectors) * lanes
        masks, is_last = self._masks(code, index), index.equals(self.panels - 1)
        following = Variable(panel + self.panel_depth * width)
        # A lone pixel needs only some rows of the next panel, and memory is what it waits for.
        with code.when((last - first).equals(1) & ~is_last):
            for k in _set_bits(code, self._masks(code, index + 1)[0]):
                for line in range(0, width, 16):
                    code.prefetch(following.value + k * width + line, level=2)
        # The loop over a mask ends on a branch that cannot be predicted. Reading the next mask ahead lets
        # that branch resolve while multiplies are still queued, which hides most of its cost.
        next_mask = Variable(masks[0])
        for pixel in code.loop(first, last):
            mask, ahead = next_mask.value, code.integer(pixel + 1).at_most(last - 1)
            next_mask.value = masks[ahead - first]
            inputs = self.patch.origin(code, pixel) + offset
            for line in range(0, min(self.panel_depth, self.patch.run), 16):
                code.prefetch(self.patch.origin(code, ahead) + offset + line, level=1)
            for _ in code.loop(0, code.number("prefetch_lines")):
                code.prefetch(following.value, level=1)
                following.value += 16
            partial = code.pointer("partial") + (pixel - first) * width
            with code.when(is_last):
                for line in range(0, width, 16):
                    self.epilogue.prefetch(code, pixel + 4, block.channel + line)
            sums = [Variable(code.constant(0)) for _ in vectors]
            if self.panels > 1:
                with code.when(index > 0):
                    for i in vectors:
                        sums[i].value = code.load(partial + i * lanes)
            for k in _set_bits(code, mask):
                x, row = code.broadcast(inputs + k), panel + k * width
                for i in vectors:
                    sums[i].value = x.fma(code.load(row + i * lanes), sums[i].value)
            with code.when(is_last):
                places = [(pixel, block.channel + i * lanes, count) for i, count in enumerate(block.counts)]
                self.epilogue.store(code, [Output(x.value, *place) for x, place in zip(sums, places)])
            if self.panels > 1:
                with code.when(~is_last):
                    for i in vectors:
                        code.store(partial + i * lanes, sums[i].value)
