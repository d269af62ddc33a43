"""Convolution with fewer multiplies: transform tiles of the input, multiply, and transform back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pvp.nn.codegen.values import Index, Int, Vector
from pvp.nn.kernels.base import Kernel, KernelCode
from pvp.nn.kernels.epilogue import Epilogue
from pvp.nn.kernels.tile import Block, Blocks, Lookahead, Tile
from pvp.nn.kernels.transforms import Transform

Grid = Sequence[Sequence[Vector]]


@dataclass(frozen=True)
class Winograd(Kernel):
    """Works through the tiles a band at a time, so that what is transformed stays in cache.

    A strided convolution is a plain one over more channels: those of each phase of the stride.
    """

    down: Transform
    across: Transform
    strides: tuple[int, int]
    channels: int
    pixel_stride: int
    blocks: Blocks
    tile_pixels: int
    epilogue: Epilogue
    prefetch_lines: int = 0

    @property
    def points(self) -> int:
        return self.down.size * self.across.size

    @property
    def depth(self) -> int:
        """The values that one tile has at each point."""
        return self.channels * self.strides[0] * self.strides[1]

    def emit(self, code: KernelCode) -> None:
        for first in code.loop(code.number("first_tile"), code.number("last_tile"), code.number("band")):
            count = (code.number("last_tile") - first).at_most(code.number("band"))
            for tile in code.loop(0, count):
                self._transform_input(code, tile, *self._locate(code, first + tile))
            for block in self.blocks.each(code):
                self._multiply(code, block, count)
                for tile in code.loop(0, count):
                    self._transform_output(code, block, tile, *self._locate(code, first + tile))

    def _locate(self, code: KernelCode, tile: Index) -> tuple[Int, Int, Int]:
        """A tile's image, and the row and column of its first output."""
        number = code.integer(tile)
        row = number // code.number("tiles_across")
        image = row // code.number("tiles_down")
        top = (row - image * code.number("tiles_down")) * self.down.outputs
        return image, top, (number - row * code.number("tiles_across")) * self.across.outputs

    @property
    def transformed_stride(self) -> int:
        """From one tile's transformed inputs to the next's. The extra line spreads them over cache sets."""
        return -(-self.points * self.depth // 16) * 16 | 16

    @property
    def products_stride(self) -> int:
        return self.points * self.blocks.width + 16

    def _transform_input(self, code: KernelCode, tile: Index, image: Int, top: Int, left: Int) -> None:
        (stride_down, stride_across), zeros = self.strides, code.pointer("zeros")
        for phase in code.loop(0, stride_down * stride_across):
            y = top * stride_down + code.number("top") + phase // stride_across
            x = left * stride_across + code.number("left") + phase % stride_across
            corner = code.pointer("x") + (image * code.number("image_stride") + x * self.pixel_stride)
            rows = [y + i * stride_down for i in range(self.down.size)]
            columns = [j * stride_across for j in range(self.across.size)]
            sources = [
                [
                    (row.within(code.number("height")) & (x + j).within(code.number("width"))).select(
                        corner + row * code.number("row_stride") + j * self.pixel_stride, zeros
                    )
                    for row in rows
                ]
                for j in columns
            ]
            destination = code.pointer("transformed") + (
                tile * self.transformed_stride + phase * self.channels
            )
            for channel, count in code.vectors(self.channels):
                halfway = [
                    self.down.forward([code.load(p + channel, count) for p in column]) for column in sources
                ]
                for i, row_values in enumerate(zip(*halfway)):
                    for j, value in enumerate(self.across.forward(row_values)):
                        point = i * self.across.size + j
                        code.store(destination + channel + point * self.depth, value, count)

    def _multiply(self, code: KernelCode, block: Block, count: Int) -> None:
        depth, width = self.depth // self.blocks.groups, len(block.counts) * code.lanes
        for point in code.loop(0, self.points):
            weights = code.pointer("weights") + (block.column * self.points + point * width) * depth
            lookahead = None
            if self.prefetch_lines:
                lookahead = Lookahead(
                    weights + max(depth * width, 4096), self.prefetch_lines, code.number("prefetch_step")
                )
            transformed = code.pointer("transformed") + (point * self.depth + block.group * depth)
            for start in code.loop(0, count, self.tile_pixels):
                inputs = transformed + start * self.transformed_stride
                tile = Tile(code, self.tile_pixels, block.counts)
                rows = [inputs + i * self.transformed_stride for i in range(self.tile_pixels)]
                tile.accumulate(rows, 0, weights, depth, lookahead=lookahead)
                products = code.pointer("products") + (
                    start * self.products_stride + point * self.blocks.width
                )
                for i, sums in enumerate(tile.sums):
                    for j, total in enumerate(sums):
                        code.store(products + (i * self.products_stride + j * code.lanes), total.value)

    def _transform_output(
        self, code: KernelCode, block: Block, tile: Index, image: Int, top: Int, left: Int
    ) -> None:
        # Outputs beyond the edge land on the last pixel inside, which is stored after them.
        height, width = code.number("out_height"), code.number("out_width")
        rows = [(image * height + (top + i).at_most(height - 1)) * width for i in range(self.down.outputs)]
        columns = [(left + j).at_most(width - 1) for j in range(self.across.outputs)]
        for channel, count in code.vectors(sum(block.counts)):
            products = code.pointer("products") + (tile * self.products_stride + channel)
            halfway = [
                self.down.backward(
                    [
                        code.load(products + (i * self.across.size + j) * self.blocks.width)
                        for i in range(self.down.size)
                    ]
                )
                for j in range(self.across.size)
            ]
            for row, row_values in reversed(list(zip(rows, zip(*halfway)))):
                for column, value in reversed(list(zip(columns, self.across.backward(row_values)))):
                    self.epilogue.store(code, value, row + column, block.channel + channel, count)
