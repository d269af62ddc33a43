"""Convolution with fewer multiplies: transform tiles of the input, multiply, and transform back."""

from dataclasses import dataclass
from typing import Any

from pvp.nn.codegen.values import Index, Int, Pointer, Vector
from pvp.nn.kernels.base import Kernel, KernelCode
from pvp.nn.kernels.elements import SHORT, Element, to_float
from pvp.nn.kernels.epilogue import Epilogue, Output
from pvp.nn.kernels.source import Source
from pvp.nn.kernels.tile import Block, Blocks, Lookahead, Tile
from pvp.nn.kernels.transforms import Transform

SHORT_SCALE = 4
"""Integer weights are multiplied by this, since their transform halves them along each axis."""


@dataclass(frozen=True)
class Winograd(Kernel):
    """Takes the tiles a band at a time through three stages, each over a range given at run time.

    A tile has a slot for each point, in both `transformed` and `products`. The two may be one buffer with
    `products` a slot lower: a point's products then replace the inputs of the point before, still in cache.

    A strided convolution is a plain one over more channels: those of each phase of the stride.
    """

    down: Transform
    across: Transform
    strides: tuple[int, int]
    source: Source
    element: Element  # Of the transformed inputs and weights.
    blocks: Blocks
    tile_pixels: int
    epilogue: Epilogue
    prefetch_lines: int = 0  # Of weights. Any at all say that the band does not stay in L2 either.

    @property
    def points(self) -> int:
        return self.down.size * self.across.size

    @property
    def depth(self) -> int:
        """The values that one tile has at each point."""
        return self.source.channels * self.strides[0] * self.strides[1]

    @property
    def slot(self) -> int:
        """Slots and tiles are an odd number of lines long, which spreads them over the cache's sets."""
        inputs = self.depth + -self.source.channels % self.blocks.lanes  # They are stored as whole vectors.
        return -(-max(inputs, self.blocks.groups * self.blocks.padded_channels) // 16) * 16 | 16

    @property
    def tile_stride(self) -> int:
        return (self.points + 1) * self.slot | 16

    def emit(self, code: KernelCode) -> None:
        last = code.number("last_tile")
        for first in code.loop(code.number("first_tile"), last, code.number("band")):
            count = (last - first).at_most(code.number("band"))
            for tile in code.loop(code.number("first_input"), count.at_most(code.number("last_input"))):
                self._transform_input(code, tile, *self._locate(code, first + tile))
            for point in code.loop(code.number("first_point"), code.number("last_point")):
                for block in self.blocks.each(code, 0, self.blocks.total):
                    self._multiply(code, point, block, count)
            for tile in code.loop(code.number("first_output"), count.at_most(code.number("last_output"))):
                self._transform_output(code, tile, *self._locate(code, first + tile))

    def _locate(self, code: KernelCode, tile: Index) -> tuple[Int, Int, Int]:
        """A tile's image, and the row and column of its first output."""
        number = code.integer(tile)
        row = number // code.number("tiles_across")
        image = row // code.number("tiles_down")
        top = (row - image * code.number("tiles_down")) * self.down.outputs
        return image, top, (number - row * code.number("tiles_across")) * self.across.outputs

    def _place(self, code: KernelCode, first_slot: Pointer, row: int, column: int) -> Pointer:
        """In a point's slot. The CPU cannot foresee so many short streams, so this asks for what is next."""
        place = first_slot.of("float") + (row * self.across.size + column) * self.slot
        if self.prefetch_lines and self.slot > 48:
            code.prefetch(place + 32, level=1)
        return place

    def _transform_input(self, code: KernelCode, tile: Index, image: Int, top: Int, left: Int) -> None:
        """Rows of padding are read from a row of zeros. Columns of it are read nearby, then zeroed."""
        (down, across), source, width = self.strides, self.source, code.number("width")
        slots = (code.pointer("transformed") + tile * self.tile_stride).of(self.element.ir)
        # Phases one above another share a vector if they fit, as those of a colour image do.
        stacked = down if self.depth <= code.lanes and across == 1 else 1
        for phase in code.loop(0, down * across, stacked):
            y = top * down + code.number("top") + phase // across
            x = left * across + code.number("left") + phase % across
            first = x.at_least(0).at_most(width - 1)
            stacks = [
                [source.row(code, image, y + (i * down + k), first) for k in range(stacked)]
                for i in range(self.down.size)
            ]
            places = [x + j * across for j in range(self.across.size)]
            offsets = [x.within(width).select((x - first) * source.pixel_stride, 0) for x in places]
            insides = [x.within(width) for x in places]
            for channel, count in code.vectors(source.channels):
                halfway = []
                for inside, offset in zip(map(code.splat, insides), offsets):
                    column = [self._load(code, stack, offset + channel, count) for stack in stacks]
                    halfway.append([inside.select(value, 0) for value in self.down.forward(column)])
                first_slot = slots + (phase * source.channels + channel)
                for i, row in enumerate(zip(*halfway)):
                    for j, value in enumerate(self.across.forward(row)):
                        self.element.store(self._place(code, first_slot, i, j), value)

    def _load(self, code: KernelCode, stack: list[Pointer], offset: Index, count: Index) -> Vector:
        parts = [to_float(self.source.element.load(row + offset, count)) for row in stack]
        if len(parts) == 1:
            return parts[0]
        picks = [k * code.lanes + lane for k in range(len(parts)) for lane in range(self.source.channels)]
        return code.shuffle(parts, picks + [0] * (code.lanes - len(picks)))

    def _multiply(self, code: KernelCode, point: Index, block: Block, count: Int) -> None:
        depth, width = self.depth // self.blocks.groups // self.element.pack, len(block.counts) * code.lanes
        columns = self.blocks.groups * self.blocks.padded_channels
        weights = code.pointer("weights") + (point * columns + block.column) * depth
        lookahead = Lookahead(code, weights, depth * width, self.prefetch_lines)
        for start in code.loop(0, count, self.tile_pixels):
            base = start * self.tile_stride + point * self.slot
            inputs = [
                code.pointer("transformed") + base + i * self.tile_stride for i in range(self.tile_pixels)
            ]
            if self.prefetch_lines:  # Each block fetches its share of the next point's inputs.
                share = -(-self.depth // self.element.pack // 16 // self.blocks.total) * 16
                for offset in code.loop(0, share, 16):
                    for row in inputs:
                        code.prefetch(row + (block.number * share + offset + self.slot), level=2)
            tile = Tile(code, self.tile_pixels, block.counts, self.element)
            tile.accumulate(inputs, block.group * depth, weights, depth, lookahead=lookahead)
            products = code.pointer("products") + base + block.column
            for i, sums in enumerate(tile.sums()):
                for j, total in enumerate(sums):
                    code.store(products + (i * self.tile_stride + j * code.lanes), total)

    def _transform_output(self, code: KernelCode, tile: Index, image: Int, top: Int, left: Int) -> None:
        # Outputs beyond the edge land on the last pixel inside, which is stored after them.
        height, width = code.number("out_height"), code.number("out_width")
        rows = [(image * height + (top + i).at_most(height - 1)) * width for i in range(self.down.outputs)]
        columns = [(left + j).at_most(width - 1) for j in range(self.across.outputs)]
        for group in code.loop(0, self.blocks.groups):
            first = group * self.blocks.channels
            slots = code.pointer("products") + (tile * self.tile_stride + group * self.blocks.padded_channels)
            for channel, count in code.vectors(self.blocks.channels):
                halfway = [
                    self.down.backward(
                        [self._sum(code, slots + channel, i, j) for i in range(self.down.size)]
                    )
                    for j in range(self.across.size)
                ]
                for row, values in reversed(list(zip(rows, zip(*halfway)))):
                    outputs = [
                        Output(self._result(value), row + column, first + channel, count)
                        for column, value in zip(columns, self.across.backward(values))
                    ]
                    self.epilogue.store(code, outputs[::-1])

    def _sum(self, code: KernelCode, first_slot: Pointer, row: int, column: int) -> Any:
        """Integers stay integers to the end, since float32 would round the large ones."""
        sums = code.load(self._place(code, first_slot, row, column))
        return sums.bits() if self.element is SHORT else sums

    @staticmethod
    def _result(value: Vector | Int) -> Vector:
        if isinstance(value, Vector):
            return value
        return (value >> SHORT_SCALE.bit_length() - 1).cast("sitofp", Vector, value.code.vector_type)
