"""Convolutions that mix channels, and matrix products."""

from __future__ import annotations

import math

import numpy as np

from pvp.nn.codegen.targets import CACHE_LINE, Target
from pvp.nn.kernels.direct import Direct, Patch, ZeroSkipping
from pvp.nn.kernels.strided import Frame
from pvp.nn.kernels.tile import UNROLL, Blocks
from pvp.nn.kernels.winograd import Winograd
from pvp.nn.ops import Array, TensorType, Window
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
from pvp.nn.plan.jobs.strided import copy_job
from pvp.nn.plan.packing import pack_direct, pack_winograd
from pvp.nn.plan.steps import Arguments, Call, Label, Task
from pvp.nn.plan.views import Address, Buffer, View, constant

# Weights up to this size are read from cache after a first pass too short to be worth prefetching.
_SMALL_WEIGHTS = 48 << 10


def conv_job(
    context: Context,
    layer: str,
    source: View,
    window: Window,
    results: Results,
    weight: Array,
    rectified: bool,
) -> ImageJob:
    """`rectified` says that the source came through a ReLU."""
    target, (outputs, inputs), (images, height, width, _) = (
        context.target,
        weight.shape[:2],
        results.out.shape,
    )
    groups = source.shape[3] // inputs
    conv = costs.ConvShape(window, inputs, outputs // groups, groups, height, width)
    rate = costs.LAST_CACHE_RATE if context.weights_stay_cached else costs.MEMORY_RATE
    skipping = rectified and groups == 1 and costs.skipping_pays(target, inputs * window.kernel[1], outputs)
    cycles, winograd = (
        costs.direct_cycles(target, conv, rate, skipping),
        costs.best_winograd(target, conv, rate),
    )
    job: ImageJob
    if winograd and winograd.cycles < 0.9 * cycles and (groups == 1 or window.strides == (1, 1)):
        job, cycles = WinogradJob(context, source, window, results, weight, conv, winograd), winograd.cycles
        method = f"winograd {winograd.down.outputs}×{winograd.across.outputs}"
    else:
        job = DirectJob(context, source, window, results, weight, conv, skipping)
        method = "direct, skipping zeros" if skipping else "direct"
    job.label, job.cycles = Label(layer, method, 2 * results.out.size * weight[0].size), cycles * images
    return job


def _prefetch_lines(vectors: int, passes: int) -> int:
    """Lines to ask for in each turn of the inner loop, to have the next panel after `passes`."""
    return 1 << max(math.ceil(math.log2(UNROLL * vectors / passes)), 0)


def _stage(job: ImageJob, part: Part, columns: int) -> tuple[View, Task]:
    """What `part` reads, as dense padded pixels in the thread's own memory."""
    reach, rows, (_, _, width, channels) = job.reach(part.rows), job.source_rows(part.rows), job.source.shape
    left = job.window.pads[1][0]
    staged = View.fresh("work", TensorType((len(part.images), len(reach), columns, channels)))
    kept, top, task = range(max(min(width, columns - left), 0)), rows.start - reach.start, []
    interior = staged.narrow(1, range(top, top + len(rows))).narrow(2, range(left, left + len(kept)))
    if interior.size < staged.size:
        (image_stride, row_stride, _, _), head = staged.strides, interior.offset if interior.size else 0
        gap = row_stride - len(kept) * channels
        tail = image_stride - head - (len(rows) * row_stride - gap if interior.size else 0)
        sizes = {
            "images": len(part.images),
            "rows": len(rows) if interior.size else 0,
            "head": head,
            "gap": gap,
            "tail": tail,
        }
        task.append(
            Call(
                Frame(), {"out": staged.at(), "image_stride": image_stride, "row_stride": row_stride, **sizes}
            )
        )
    if interior.size:
        source = job.source.narrow(0, part.images).narrow(1, rows).narrow(2, kept)
        task += copy_job("", interior, source).task(Share())
    return staged, task


def _work(after: Address, size: int) -> Address:
    """Working memory that follows another piece in the same buffer."""
    buffer = after.buffer if after.buffer.space == "work" else Buffer("work", 0)
    start = -(-buffer.size // CACHE_LINE) * CACHE_LINE
    buffer.size = start + size
    return Address(buffer, start)


class DirectJob(ImageJob):
    def __init__(
        self,
        context: Context,
        source: View,
        window: Window,
        results: Results,
        weight: Array,
        conv: costs.ConvShape,
        skipping: bool,
    ) -> None:
        super().__init__(source, window, results)
        target, channels = context.target, source.shape[3]
        self._target, self._origins = target, dict[tuple[int, ...], Address]()
        self._staged = any(map(any, window.pads)) or not source.is_dense_along(3)
        self._flat = window == POINTWISE and not self._staged and continues_across_images(source)
        spacing, (rows, columns) = channels if self._staged else source.strides[2], window.kernel
        even = pixel_stride(source) if self._flat else None
        if columns == 1 or spacing * window.dilations[1] == conv.inputs:
            patch = Patch(rows, 1, columns * conv.inputs, 0, even)
        else:
            patch = Patch(rows, columns, conv.inputs, spacing * window.dilations[1], even)
        pixels, self.weight_bytes = self.out.size // self.out.shape[3], weight.nbytes
        # The pixels whose inputs fill a third of L2. Every block of weights passes over those in turn.
        read = channels * math.prod(map(min, window.kernel, window.strides))
        self._chunk = max(target.l2_bytes // 3 // (4 * read), 64)
        self.kernel: Direct | ZeroSkipping
        if skipping:
            blocks = _wide_blocks(target, conv.outputs)
            depth = min(64, target.l1_bytes * 7 // 8 // (4 * blocks.width) // target.lanes * target.lanes)
            self.kernel, self._chunk = (
                ZeroSkipping(patch, blocks, depth, results.epilogue()),
                min(self._chunk, 256),
            )
        else:
            tiling = costs.best_tiling(target, pixels, conv.outputs)
            blocks, lines = Blocks(conv.outputs, tiling.vectors, target.lanes, conv.groups), 0
            if weight.nbytes > _SMALL_WEIGHTS and pixels > tiling.pixels:
                lines = _prefetch_lines(
                    math.ceil(blocks.width / 16), math.ceil(min(pixels, self._chunk) / tiling.pixels)
                )
            self.kernel = Direct(patch, blocks, tiling.pixels, results.epilogue(), lines)
        self._weights = constant(context.store.derive(pack_direct, weight, blocks), "packed")

    def task(self, share: Share) -> Task:
        """Threads share out whichever is more to read, the weights or the pixels."""
        heavy = (
            self.weight_bytes > 4 * (self.source.size + self.out.size)
            or len(self.whole.rows) * len(self.whole.images) < share.total
        )
        if heavy and self.kernel.blocks.total >= share.total:
            return self.calls(self.whole, share)
        return super().task(share)

    def _calls(self, part: Part, share: Share) -> Task:
        task, width = Task(), self.out.shape[2]
        for band in [part] if self._flat else part.bands(max(self._chunk // width, 1)):
            if self._staged:
                source, staging = _stage(self, band, self.source.shape[2] + sum(self.window.pads[1]))
                x, task = source.at(), task + staging
            else:
                source, x = self.source, self.source.at(band.images.start, self.reach(band.rows).start)
            blocks = share.of(range(self.kernel.blocks.total))
            arguments = self.results.addresses(band) | self._blocking(
                x, len(band.images) * len(band.rows) * width
            )
            arguments |= {
                "x": x,
                "weights": self._weights,
                "first_block": blocks.start,
                "last_block": blocks.stop,
            }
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
            masks = _work(x, 8 * kernel.panels * chunk)
            lines = math.ceil(kernel.panel_depth * kernel.blocks.width / 16 / chunk)
            partial = _work(masks, 4 * kernel.blocks.width * chunk)
            prefetch = lines if self.weight_bytes > _SMALL_WEIGHTS and chunk > 4 else 0
            return {
                "pixels": pixels,
                "chunk": chunk,
                "masks": masks,
                "partial": partial,
                "prefetch_lines": prefetch,
            }
        passes = math.ceil(chunk / kernel.tile_pixels)
        if self.weight_bytes <= _SMALL_WEIGHTS:  # Then it is best to write the output in order.
            passes = passes if kernel.blocks.total == 1 else 1
        step = math.ceil(UNROLL * kernel.blocks.width / passes)
        return {"pixels": pixels, "chunk": passes * kernel.tile_pixels, "prefetch_step": step}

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


def _wide_blocks(target: Target, channels: int) -> Blocks:
    """Eight vectors keep the multipliers busy from one pixel, and an even split avoids a narrow tail."""
    total, most = math.ceil(channels / target.lanes), 10 if target.lanes == 16 else 12
    vectors = 8 if total % 8 == 0 else math.ceil(total / math.ceil(total / most))
    return Blocks(channels, vectors, target.lanes)


class WinogradJob(ImageJob):
    def __init__(
        self,
        context: Context,
        source: View,
        window: Window,
        results: Results,
        weight: Array,
        conv: costs.ConvShape,
        choice: costs.WinogradChoice,
    ) -> None:
        super().__init__(source, window, results)
        target, (down, across, tiling, _), channels = context.target, choice, source.shape[3]
        strides = window.strides[0], window.strides[1]
        blocks = Blocks(conv.outputs, tiling.vectors, target.lanes, conv.groups)
        packed = context.store.derive(pack_winograd, weight, blocks, down, across, strides)
        self._weights, self.weight_bytes, self.row_multiple = (
            constant(packed, "packed"),
            packed.nbytes,
            down.outputs,
        )
        self._staged, spacing = not source.is_dense_along(3), source.strides[2]
        if self._staged:  # Then the pixels of one stride are adjacent, and read as one wider pixel.
            strides, spacing = (strides[0], 1), (channels := channels * strides[1])
        self._zeros = constant(np.zeros(channels, np.float32))
        self._tiles_across = math.ceil(conv.width / across.outputs)
        tile_bytes = 4 * down.size * across.size * (channels * math.prod(strides) + blocks.width)
        tiles = self._tiles_across * math.ceil(conv.height / down.outputs)
        if packed.nbytes <= target.l2_bytes * 5 // 8:  # The weights stay in L2, beside a short band.
            self._band, lines = max(target.l2_bytes // 16 // tile_bytes, tiling.pixels), 0
        else:  # They stream past each band, which must be long enough to hide that.
            self._band = max(target.l2_bytes // 2 // tile_bytes, 64 if packed.nbytes > 8 << 20 else 24)
            lines = _prefetch_lines(
                math.ceil(blocks.width / 16), math.ceil(min(tiles, self._band) / tiling.pixels)
            )
        self.kernel = Winograd(
            down, across, strides, channels, spacing, blocks, tiling.pixels, results.epilogue(), lines
        )

    def task(self, share: Share) -> Task:
        return super().task(share) if self._staged else self.calls(self.whole, share)

    def _calls(self, part: Part, share: Share) -> Task:
        if not self._staged:
            return [self._call(part, share, self.window_arguments(part))]
        task, across = Task(), self.kernel.across
        columns = self._tiles_across * across.outputs + across.taps - 1
        for band in part.bands(max(2048 // self.out.shape[2], 1), self.row_multiple):
            staged, staging = _stage(self, band, columns * self.window.strides[1])
            (_, height, _, _), (image_stride, row_stride, _, _) = staged.shape, staged.strides
            arguments = self.window_arguments(band)
            arguments.update(x=staged.at(), top=0, left=0, height=height, width=columns)
            arguments.update(image_stride=image_stride, row_stride=row_stride)
            task += [*staging, self._call(band, share, arguments)]
        return task

    def _call(self, part: Part, share: Share, arguments: Arguments) -> Call:
        kernel, tiles_down = self.kernel, math.ceil(len(part.rows) / self.row_multiple)
        tiles, blocks = range(len(part.images) * tiles_down * self._tiles_across), range(kernel.blocks.total)
        if len(tiles) * 3 < self._band * share.total * 2 and len(blocks) >= share.total:
            blocks = share.of(blocks)  # Each thread transforms every tile, but reads only its own weights.
        else:
            tiles = share.of(tiles, kernel.tile_pixels)
        groups = math.ceil(len(tiles) / kernel.tile_pixels) or 1
        passes = math.ceil(groups / max(round(groups * kernel.tile_pixels / self._band), 1))
        band, x = passes * kernel.tile_pixels, arguments["x"]
        assert isinstance(x, Address)
        transformed = _work(x, 4 * band * kernel.transformed_stride)
        products = _work(transformed, 4 * band * kernel.products_stride)
        arguments.update(transformed=transformed, products=products, zeros=self._zeros)
        arguments.update(first_tile=tiles.start, last_tile=tiles.stop, band=band)
        arguments.update(tiles_down=tiles_down, tiles_across=self._tiles_across)
        arguments.update(weights=self._weights, first_block=blocks.start, last_block=blocks.stop)
        arguments.update(prefetch_step=math.ceil(UNROLL * kernel.blocks.width / passes))
        return Call(kernel, arguments)


class ProductJob(ImageJob):
    """Matrices times matrices that are not weights, as in attention. `right` is (image, depth, channel)."""

    def __init__(self, target: Target, layer: str, source: View, right: View, results: Results) -> None:
        super().__init__(source, POINTWISE, results)
        self._right, self.takes_batches, (_, depth, channels) = right, False, right.shape
        tiling = costs.best_tiling(target, source.shape[1], channels)
        patch, blocks = (
            Patch(1, 1, depth, 0, source.strides[1]),
            Blocks(channels, tiling.vectors, target.lanes),
        )
        self.kernel = Direct(patch, blocks, tiling.pixels, results.epilogue(), weight_stride=right.strides[1])
        self.label = Label(layer, "matmul", 2 * depth * self.out.size)
        self.cycles = tiling.cycles * depth * source.shape[0]

    def buffers(self) -> set[Buffer]:
        return super().buffers() | {self._right.buffer}

    def _calls(self, part: Part, share: Share) -> Task:
        image = part.images.start
        matrices = {"x": self.source.at(image, part.rows.start), "weights": self._right.at(image)}
        sizes = {
            "pixels": len(part.rows),
            "chunk": 24 * self.kernel.tile_pixels,
            "first_block": 0,
            "last_block": self.kernel.blocks.total,
        }
        return [Call(self.kernel, self.results.addresses(part) | matrices | sizes)]
