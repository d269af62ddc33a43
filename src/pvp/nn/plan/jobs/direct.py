"""Convolutions and matrix products that are computed directly."""

import math

import numpy as np

from pvp.nn.codegen.targets import Target
from pvp.nn.kernels.direct import Direct, Patch, ZeroSkipping
from pvp.nn.kernels.elements import Element
from pvp.nn.kernels.tile import Blocks
from pvp.nn.plan.costs import ConvShape, best_tiling, for_products
from pvp.nn.plan.jobs.base import (
    POINTWISE,
    Context,
    Convolution,
    ImageJob,
    Part,
    Results,
    Share,
    continues_across_images,
    pixel_stride,
)
from pvp.nn.plan.jobs.staging import stage, work_memory
from pvp.nn.plan.packing import pack_direct
from pvp.nn.plan.steps import Arguments, Call, Label, Task
from pvp.nn.plan.views import Address, Buffer, View, constant

# Weights up to this size are read from cache after a first pass too short to be worth prefetching.
_SMALL_WEIGHTS = 48 << 10
# Enough pixels to repay loading a panel into L1, and few enough for their partial sums to stay in L2.
_SKIPPING_CHUNK = 256


class DirectJob(ImageJob):
    def __init__(self, context: Context, conv: Convolution, element: Element, skipping: bool) -> None:
        """A source that is not stored as `element` is converted a band at a time."""
        super().__init__(conv.source, conv.window, conv.results)
        source, shape = conv.source, conv.shape
        self.weight_bytes, self._fill = conv.weight.size * element.dtype.itemsize, conv.fill
        self._origins: dict[tuple[int, ...], Address] = {}
        in_whole_words = source.is_dense_along(3) and shape.inputs % element.pack == 0
        self._staged = any(map(any, conv.window.pads)) or not in_whole_words or source.element is not element
        self._flat = conv.window == POINTWISE and not self._staged and continues_across_images(source)
        patch = self._patch(shape.inputs, element)
        self.kernel, self._chunk = (self._skipping if skipping else self._plain)(context.target, shape, patch)
        packed = context.store.derive(pack_direct, conv.weight, self.kernel.blocks, patch.run, patch.element)
        self._weights = constant(packed, "packed")

    def _patch(self, inputs: int, element: Element) -> Patch:
        source, (rows, columns) = self.source, self.window.kernel
        spacing = (source.shape[3] if self._staged else source.strides[2]) * self.window.dilations[1]
        even = pixel_stride(source) if self._flat else None
        if columns == 1 or spacing == inputs:
            return Patch(rows, 1, columns * inputs, 0, element, even)
        return Patch(rows, columns, inputs, spacing, element, even)

    def _plain(self, target: Target, shape: ConvShape, patch: Patch) -> tuple[Direct | ZeroSkipping, int]:
        """The kernel, and the pixels whose inputs fill a third of L2. All the weights pass over those."""
        read = self.source.shape[3] * math.prod(map(min, self.window.kernel, self.window.strides))
        chunk = max(target.l2_bytes // 3 // (read * patch.element.dtype.itemsize), 64)
        pixels = math.prod(self.out.shape[:3])
        tiling = best_tiling(
            for_products(target, patch.element), pixels, shape.outputs, patch.depth * shape.groups
        )
        blocks = Blocks(shape.outputs, tiling.vectors, target.lanes, shape.groups)
        streams = self.weight_bytes > _SMALL_WEIGHTS and pixels > 1
        lines = blocks.prefetch_lines(math.ceil(min(pixels, chunk) / tiling.pixels)) if streams else 0
        return Direct(patch, blocks, tiling.pixels, self.results.epilogue(), lines), chunk

    def _skipping(self, target: Target, shape: ConvShape, patch: Patch) -> tuple[Direct | ZeroSkipping, int]:
        blocks = _wide_blocks(target, shape)
        depth = min(64, target.l1_bytes * 7 // 8 // (4 * blocks.width) // target.lanes * target.lanes)
        return ZeroSkipping(patch, blocks, depth, self.results.epilogue()), _SKIPPING_CHUNK

    def task(self, share: Share) -> Task:
        """Threads share out whichever is more to read: the weights, or the pixels."""
        rows, blocks = len(self.whole.rows) * len(self.whole.images), self.kernel.blocks.total
        tensors = (self.source.size + self.out.size) * len(self.whole.images) // self.out.shape[0]
        heavy = self.weight_bytes > self.source.dtype.itemsize * tensors or rows < share.total
        if heavy and _waste(blocks, share.total) <= _waste(rows, share.total) + 0.15:
            return self.calls(self.whole, share)
        return super().task(share)

    def _calls(self, part: Part, share: Share) -> Task:
        task, width, blocks = Task(), self.out.shape[2], share.of(range(self.kernel.blocks.total))
        padded_width = self.source.shape[2] + sum(self.window.pads[1])
        for band in [part] if self._flat else part.bands(max(self._chunk // width, 1)):
            if self._staged:
                source, staging = stage(self, band, padded_width, self.kernel.patch.element, self._fill)
                x, task = source.at(), task + staging
            else:
                source, x = self.source, self.source.at(band.images.start, self.reach(band.rows).start)
            images, rows = len(band.images), len(band.rows)
            pixels = images * rows * width
            arguments = self.results.addresses(band) | self._blocking(x, pixels)
            arguments.update(x=x, weights=self._weights, first_block=blocks.start, last_block=blocks.stop)
            if not self._flat:
                arguments["origins"] = self._origin_table(images, rows, *source.strides[:3])
                arguments["row_stride"] = source.strides[1] * self.window.dilations[0]
            kernel = self.kernel.for_pixels(pixels) if isinstance(self.kernel, Direct) else self.kernel
            task.append(Call(kernel, arguments))
        return task

    def _blocking(self, x: Address, pixels: int) -> Arguments:
        kernel, chunk = self.kernel, math.ceil(pixels / math.ceil(pixels / self._chunk))
        streams, arguments = self.weight_bytes > _SMALL_WEIGHTS, Arguments(pixels=pixels, chunk=chunk)
        if isinstance(kernel, ZeroSkipping):
            masks = work_memory(x, 8 * kernel.panels * chunk)
            lines = math.ceil(kernel.panel_depth * kernel.blocks.width / 16 / chunk)
            arguments.update(masks=masks, partial=work_memory(masks, 4 * kernel.blocks.width * chunk))
            arguments.update(prefetch_lines=lines if streams and chunk > 1 else 0)
        else:  # With small weights, one tile meets every block in turn, which writes the output in order.
            passes = math.ceil(chunk / kernel.tile_pixels) if streams or kernel.blocks.total == 1 else 1
            arguments.update(
                chunk=passes * kernel.tile_pixels, prefetch_step=kernel.blocks.prefetch_step(passes)
            )
        return arguments

    def _origin_table(self, *key: int) -> Address:
        if key not in self._origins:
            (images, rows, *strides), (down, across) = key, self.window.strides
            image, y, x = np.indices((images, rows, self.out.shape[2]), sparse=True)
            self._origins[key] = constant(
                image * strides[0] + y * down * strides[1] + x * across * strides[2]
            )
        return self._origins[key]


def _waste(units: int, threads: int) -> float:
    return math.ceil(units / threads) * threads / units - 1


def _wide_blocks(target: Target, conv: ConvShape) -> Blocks:
    """Eight vectors keep the multipliers busy from one pixel, and an even split avoids a narrow tail."""
    total, most = math.ceil(conv.outputs / target.lanes), 10 if target.lanes == 16 else 12
    if conv.height * conv.width == 1:  # Memory can skip a row of weights only if it is long.
        most = target.registers - 4
    elif total % 8 == 0:
        most = 8
    count = math.ceil(total / most)
    return Blocks(conv.outputs, math.ceil(total / (count + count % 2 * (count > 2))), target.lanes)


class ProductJob(ImageJob):
    """Matrices times matrices that are not weights, as in attention. `right` is (image, depth, channel)."""

    def __init__(self, target: Target, layer: str, results: Results, source: View, right: View) -> None:
        super().__init__(source, POINTWISE, results)
        self._right, self.takes_batches, (_, depth, channels) = right, False, right.shape
        tiling = best_tiling(target, source.shape[1], channels, depth)
        patch = Patch(1, 1, depth, 0, source.element, source.strides[1])
        blocks = Blocks(channels, tiling.vectors, target.lanes)
        self.kernel = Direct(patch, blocks, tiling.pixels, results.epilogue(), weight_stride=right.strides[1])
        self.label = Label(layer, "matmul", 2 * depth * self.out.size)
        self.cycles = tiling.cycles(source.shape[1]) * depth * source.shape[0]

    def buffers(self) -> set[Buffer]:
        return super().buffers() | {self._right.buffer}

    def _calls(self, part: Part, share: Share) -> Task:
        arguments, image = self.results.addresses(part), part.images.start
        arguments.update(x=self.source.at(image, part.rows.start), weights=self._right.at(image))
        arguments.update(pixels=len(part.rows), chunk=24 * self.kernel.tile_pixels)
        arguments.update(first_block=0, last_block=self.kernel.blocks.total)
        return [Call(self.kernel.for_pixels(len(part.rows)), arguments)]
