"""Winograd convolutions: how long a band is, and how threads share the work."""

import math
from dataclasses import replace

from pvp.nn.kernels.source import Source
from pvp.nn.kernels.tile import Blocks
from pvp.nn.kernels.winograd import Winograd
from pvp.nn.plan.costs import WinogradChoice, best_tiling, for_products
from pvp.nn.plan.jobs.base import Context, Convolution, ImageJob, Part, Share
from pvp.nn.plan.jobs.staging import stage, work_memory
from pvp.nn.plan.packing import pack_winograd
from pvp.nn.plan.steps import Arguments, Call, Task
from pvp.nn.plan.views import Address, Buffer, constant


class WinogradJob(ImageJob):
    def __init__(self, context: Context, conv: Convolution, choice: WinogradChoice) -> None:
        super().__init__(conv.source, conv.window, conv.results)
        target, shape, (down, across, element, _) = context.target, conv.shape, choice
        self.row_multiple, self._tiles_across = down.outputs, math.ceil(shape.width / across.outputs)
        tiles, strides = self._tile_count(self.whole), (conv.window.strides[0], conv.window.strides[1])
        steps = down.size * across.size * conv.source.shape[3] * math.prod(strides) // element.pack
        # How weights round in their transform depends on their blocks, so the batch must not change those.
        own_tiles = tiles // len(self.whole.images)
        tiler = for_products(target, element)
        tiling = best_tiling(tiler, own_tiles, shape.outputs, steps)
        batched = best_tiling(tiler, tiles, shape.outputs, steps, tiling.vectors)
        # A batch may yet go image by image, so it gets another tile only for a clear gain.
        pixels = (batched if batched.cycles(tiles) < 0.8 * tiling.cycles(tiles) else tiling).pixels
        blocks = Blocks(shape.outputs, tiling.vectors, target.lanes, shape.groups)
        packed = context.store.derive(pack_winograd, conv.weight, blocks, down, across, strides, element)
        self._weights, self.weight_bytes = constant(packed, "packed"), packed.nbytes

        source, self._staged = self.as_source(), not conv.source.is_dense_along(3)
        if self._staged:  # Then the pixels of one stride are adjacent, and read as one wider pixel.
            wide = source.channels * strides[1]
            source, strides = Source(wide, wide, source.element), (strides[0], 1)
        self._zeros = self.padding_row(source, across.size * strides[1], 0)
        self.kernel = Winograd(
            down, across, strides, source, element, blocks, pixels, conv.results.epilogue()
        )

        tile_bytes = 4 * self.kernel.tile_stride
        if packed.nbytes <= target.l2_bytes * 5 // 8 and (own_tiles > 32 or context.weights_stay_cached):
            self._band = max(target.l2_bytes // 16 // tile_bytes, 1)  # A short one, beside the weights in L2.
        else:  # The weights stream past each band, which must be long enough to hide that.
            self._band = max(target.l2_bytes // 2 // tile_bytes, 96 if packed.nbytes > 8 << 20 else 24)
            lines = blocks.prefetch_lines(math.ceil(min(own_tiles, self._band) / pixels))
            self.kernel = replace(self.kernel, prefetch_lines=lines)

    def _tile_count(self, part: Part) -> int:
        return len(part.images) * math.ceil(len(part.rows) / self.row_multiple) * self._tiles_across

    def phases(self, threads: int) -> list[list[Task]]:
        """With few tiles, threads share each stage in turn, so that each reads only its own weights."""
        tiles, kernel = self._tile_count(self.whole), self.kernel
        few = kernel.prefetch_lines and tiles <= self._band * threads
        if threads == 1 or not few or self._staged or not self.takes_batches:
            return super().phases(threads)
        passes = math.ceil(tiles / kernel.tile_pixels)
        band = passes * kernel.tile_pixels
        transformed, products = (Address(Buffer("arena", 4 * band * kernel.tile_stride)) for _ in range(2))
        idle = self._arguments(self.whole, range(tiles), passes) | self.window_arguments(self.whole)
        idle.update(transformed=transformed, products=products, last_input=0, last_point=0, last_output=0)
        phases = []
        for step, count in (("input", tiles), ("point", kernel.points), ("output", tiles)):
            shares = (Share(i, threads).of(range(count)) for i in range(threads))
            ranges: list[Arguments] = [{f"first_{step}": x.start, f"last_{step}": x.stop} for x in shares]
            phases.append([[Call(kernel, idle | own)] for own in ranges])
        return phases

    def task(self, share: Share) -> Task:
        return super().task(share) if self._staged else self.calls(self.whole, share)

    def _calls(self, part: Part, share: Share) -> Task:
        if not self._staged:
            return [self._call(part, share, self.window_arguments(part))]
        task, across = Task(), self.kernel.across
        columns = self._tiles_across * across.outputs + across.taps - 1
        for band in part.bands(max(2048 // self.out.shape[2], 1), self.row_multiple):
            staged, staging = stage(self, band, columns * self.window.strides[1], self.source.element)
            (_, height, _, _), (image_stride, row_stride, _, _) = staged.shape, staged.strides
            window = self.window_arguments(band)
            window.update(x=staged.at(), top=0, left=0, height=height, width=columns)
            window.update(image_stride=image_stride, row_stride=row_stride)
            task += [*staging, self._call(band, share, window)]
        return task

    def _call(self, part: Part, share: Share, window: Arguments) -> Call:
        kernel, x = self.kernel, window["x"]
        assert isinstance(x, Address)
        tiles = share.of(range(self._tile_count(part)), kernel.tile_pixels)
        groups = math.ceil(len(tiles) / kernel.tile_pixels) or 1
        passes = math.ceil(groups / max(round(groups * kernel.tile_pixels / self._band), 1))
        products = work_memory(x, 4 * passes * kernel.tile_pixels * kernel.tile_stride)
        transformed = Address(products.buffer, products.offset + 4 * kernel.slot)
        window.update(products=products, transformed=transformed)
        return Call(kernel, window | self._arguments(part, tiles, passes))

    def _arguments(self, part: Part, tiles: range, passes: int) -> Arguments:
        kernel, band = self.kernel, passes * self.kernel.tile_pixels
        arguments: Arguments = {"first_tile": tiles.start, "last_tile": tiles.stop, "band": band}
        arguments.update(tiles_down=math.ceil(len(part.rows) / self.row_multiple))
        arguments.update(tiles_across=self._tiles_across)
        arguments.update(weights=self._weights, prefetch_step=kernel.blocks.prefetch_step(passes))
        arguments.update(first_input=0, last_input=band, first_point=0, last_point=kernel.points)
        arguments.update(first_output=0, last_output=band, padding=self._zeros)
        return arguments
