"""Convolutions and matrix products that are computed directly."""

from __future__ import annotations

import math

import numpy as np

from pvp.nn.codegen.targets import Target
from pvp.nn.kernels.direct import Direct, Patch, ZeroSkipping
from pvp.nn.kernels.tile import Blocks
from pvp.nn.ops import Array
from pvp.nn.plan import costs
from pvp.nn.plan.jobs.base import (
    POINTWISE,
    Context,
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
    def __init__(
        self,
        context: Context,
        source: View,
        results: Results,
        weight: Array,
        conv: costs.ConvShape,
        skipping: bool,
        fill: int,
    ) -> None:
        super().__init__(source, conv.window, results)
        target, window, channels = context.target, conv.window, source.shape[3]
        self.weight_bytes, self._fill = weight.size * source.dtype.itemsize, fill
        self._origins = dict[tuple[int, ...], Address]()
        self._staged = (
            any(map(any, window.pads))
            or not source.is_dense_along(3)
            or conv.inputs % source.element.pack > 0
        )
        self._flat = window == POINTWISE and not self._staged and continues_across_images(source)
        patch, pixels = self._patch(conv.inputs), math.prod(self.out.shape[:3])
        self.kernel: Direct | ZeroSkipping
        if skipping:
            blocks = _wide_blocks(target, conv)
            depth = min(64, target.l1_bytes * 7 // 8 // (4 * blocks.width) // target.lanes * target.lanes)
            self.kernel, self._chunk = ZeroSkipping(patch, blocks, depth, results.epilogue()), _SKIPPING_CHUNK
        else:
            # The pixels whose inputs fill a third of L2. Every block of weights passes over those in turn.
            read = source.dtype.itemsize * channels * math.prod(map(min, window.kernel, window.strides))
            self._chunk = max(target.l2_bytes // 3 // read, 64)
            tiling = costs.best_tiling(target, pixels, conv.outputs, patch.depth * conv.groups)
            blocks = Blocks(conv.outputs, tiling.vectors, target.lanes, conv.groups)
            passes = math.ceil(min(pixels, self._chunk) / tiling.pixels)
            lines = blocks.prefetch_lines(passes) if self.weight_bytes > _SMALL_WEIGHTS and pixels > 1 else 0
            self.kernel = Direct(patch, blocks, tiling.pixels, results.epilogue(), lines)
        self._weights = constant(
            context.store.derive(pack_direct, weight, blocks, patch.run, patch.element), "packed"
        )

    def _patch(self, inputs: int) -> Patch:
        rows, columns = self.window.kernel
        spacing = (self.source.shape[3] if self._staged else self.source.strides[2]) * self.window.dilations[
            1
        ]
        even = pixel_stride(self.source) if self._flat else None
        if columns == 1 or spacing == inputs:
            return Patch(rows, 1, columns * inputs, 0, self.source.element, even)
        return Patch(rows, columns, inputs, spacing, self.source.element, even)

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
        for band in [part] if self._flat else part.bands(max(self._chunk // width, 1)):
            if self._staged:
                source, staging = stage(
                    self, band, self.source.shape[2] + sum(self.window.pads[1]), self._fill
                )
                x, task = source.at(), task + staging
            else:
                source, x = self.source, self.source.at(band.images.start, self.reach(band.rows).start)
            arguments = self.results.addresses(band) | self._blocking(
                x, len(band.images) * len(band.rows) * width
            )
            arguments.update(x=x, weights=self._weights, first_block=blocks.start, last_block=blocks.stop)
            if not self._flat:
                arguments["origins"] = self._origin_table(
                    len(band.images), len(band.rows), *source.strides[:3]
                )
                arguments["row_stride"] = source.strides[1] * self.window.dilations[0]
            task.append(Call(self.kernel, arguments))
        return task

    def _blocking(self, x: Address, pixels: int) -> Arguments:
        kernel, chunk = self.kernel, math.ceil(pixels / math.ceil(pixels / self._chunk))
        if isinstance(kernel, ZeroSkipping):
            masks = work_memory(x, 8 * kernel.panels * chunk)
            partial = work_memory(masks, 4 * kernel.blocks.width * chunk)
            streams = self.weight_bytes > _SMALL_WEIGHTS and chunk > 1
            lines = math.ceil(kernel.panel_depth * kernel.blocks.width / 16 / chunk) * streams
            return {
                "pixels": pixels,
                "chunk": chunk,
                "masks": masks,
                "partial": partial,
                "prefetch_lines": lines,
            }
        passes = math.ceil(chunk / kernel.tile_pixels)
        if self.weight_bytes <= _SMALL_WEIGHTS and kernel.blocks.total > 1:
            passes = 1  # Then the output is written in order.
        return {
            "pixels": pixels,
            "chunk": passes * kernel.tile_pixels,
            "prefetch_step": kernel.blocks.prefetch_step(passes),
        }

    def _origin_table(self, *key: int) -> Address:
        if key not in self._origins:
            (images, rows, image_stride, row_stride, column_stride), (down, across) = key, self.window.strides
            image, y, x = (
                np.arange(images)[:, None, None],
                np.arange(rows)[:, None],
                np.arange(self.out.shape[2]),
            )
            self._origins[key] = constant(
                image * image_stride + y * (down * row_stride) + x * (across * column_stride)
            )
        return self._origins[key]


def _waste(units: int, threads: int) -> float:
    return math.ceil(units / threads) * threads / units - 1


def _wide_blocks(target: Target, conv: costs.ConvShape) -> Blocks:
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

    def __init__(self, target: Target, layer: str, source: View, right: View, results: Results) -> None:
        super().__init__(source, POINTWISE, results)
        self._right, self.takes_batches, (_, depth, channels) = right, False, right.shape
        tiling = costs.best_tiling(target, source.shape[1], channels, depth)
        patch, blocks = (
            Patch(1, 1, depth, 0, source.element, source.strides[1]),
            Blocks(channels, tiling.vectors, target.lanes),
        )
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
        return [Call(self.kernel, arguments)]
