"""What the scheduler knows of a job."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pvp.nn.codegen.targets import Target
from pvp.nn.formula import Formula
from pvp.nn.kernels.elements import Element
from pvp.nn.kernels.epilogue import Epilogue, Operand
from pvp.nn.kernels.source import Source
from pvp.nn.ops import Array, Window
from pvp.nn.plan.costs import ConvShape
from pvp.nn.plan.steps import Arguments, Label, Task
from pvp.nn.plan.views import Address, Buffer, View, constant
from pvp.nn.weights import WeightStore

POINTWISE = Window((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0)))


class Context(NamedTuple):
    target: Target
    store: WeightStore
    products: Element  # What float32 tensors may be multiplied in.
    weights_stay_cached: bool  # Whether the whole net's weights fit a last-level cache.


class Share(NamedTuple):
    """One of `total` equal shares of some work."""

    number: int = 0
    total: int = 1

    def of(self, whole: range, multiple: int = 1) -> range:
        units = -(-len(whole) // multiple)
        start, stop = (units * i // self.total * multiple for i in (self.number, self.number + 1))
        return whole[start:stop]


class Part(NamedTuple):
    """Some rows of one image, or several whole images."""

    images: range
    rows: range

    def share(self, share: Share, row_multiple: int = 1) -> Iterator[Part]:
        """Counting the rows of all images as one sequence."""
        per_image = -(-len(self.rows) // row_multiple)
        units = share.of(range(len(self.images) * per_image))
        start = units.start
        while start < units.stop:
            image, row = divmod(start, per_image)
            whole = 0 if row else (units.stop - start) // per_image
            count = whole * per_image or min(per_image - row, units.stop - start)
            rows = self.rows[row * row_multiple : (row + count) * row_multiple]
            yield Part(self.images[image : image + max(whole, 1)], rows)
            start += count

    def bands(self, most_rows: int, row_multiple: int = 1) -> Iterator[Part]:
        """Parts of even size, each of about `most_rows` rows or fewer."""
        if most_rows >= len(self.rows):
            count = -(-len(self.images) // (most_rows // len(self.rows)))
            return (Part(Share(i, count).of(self.images), self.rows) for i in range(count))
        count = -(-len(self.rows) // max(most_rows // row_multiple * row_multiple, row_multiple))
        bands = [Share(i, count).of(self.rows, row_multiple) for i in range(count)]
        return (Part(range(image, image + 1), rows) for image in self.images for rows in bands)


class Job:
    label: Label
    cycles: float  # A rough cost, to tell what is worth sharing between threads.

    def phases(self, threads: int) -> list[list[Task]]:
        return [[task for i in range(threads) if (task := self.task(Share(i, threads)))]]

    def task(self, share: Share) -> Task:
        raise NotImplementedError

    def buffers(self) -> set[Buffer]:
        raise NotImplementedError


@dataclass(frozen=True)
class Results:
    """Where a kernel's results go, and through what formula.

    Views are (image, row, column, channel), and in each the pixels of an image are evenly spaced.
    """

    out: View
    formula: Formula
    operands: list[View]

    def epilogue(self) -> Epilogue:
        operands = tuple(
            Operand(pixel_stride(view) or 0, int(view.moves(3)), view.element) for view in self.operands
        )
        return Epilogue(self.formula, operands, pixel_stride(self.out) or 0, self.out.element)

    def addresses(self, part: Part) -> Arguments:
        corner = part.images.start, part.rows.start
        views = {"out": self.out} | {f"operand{i}": view for i, view in enumerate(self.operands)}
        return {name: view.at(*corner) for name, view in views.items()}


class Convolution(NamedTuple):
    source: View
    window: Window
    results: Results
    weight: Array
    fill: int = 0  # What pads a source of bytes.

    @property
    def shape(self) -> ConvShape:
        (outputs, inputs, _, _), (_, height, width, _) = self.weight.shape, self.results.out.shape
        groups = self.source.shape[3] // inputs
        return ConvShape(self.window, inputs, outputs // groups, groups, height, width)


def pixel_stride(view: View) -> int | None:
    """The spacing of the pixels, if it is even. Where only that between images is not, the one within."""
    images, rows, columns, channels = view.shape
    if rows * columns == 1:
        if images > 1:
            return view.strides[0]
        # What a batch would have, so that one kernel serves both.
        return channels if view.moves(3) and view.buffer.contents is None else 0
    stride = view.strides[2] if columns > 1 else view.strides[1]
    return stride if rows == 1 or view.strides[1] == stride * columns else None


def continues_across_images(view: View) -> bool:
    images, rows, columns, _ = view.shape
    stride = pixel_stride(view)
    return stride is not None and (images == 1 or view.strides[0] == stride * rows * columns)


class ImageJob(Job):
    """Reads one channels-last tensor through a window, and can compute any rows of its output alone."""

    row_multiple = 1  # Parts must start on multiples of this.
    weight_bytes = 0

    def __init__(self, source: View, window: Window, results: Results) -> None:
        self.source, self.window, self.results, self.out = source, window, results, results.out
        self.whole = Part(range(self.out.shape[0]), range(self.out.shape[1]))
        self.takes_batches = all(map(continues_across_images, (self.out, *results.operands)))

    def views(self) -> tuple[View, ...]:
        return self.source, self.out, *self.results.operands

    def buffers(self) -> set[Buffer]:
        return {view.buffer for view in self.views()}

    def for_image(self, image: int) -> Self:
        job, images = copy(self), len(self.whole.images)
        job.whole, job.cycles = Part(range(image, image + 1), self.whole.rows), self.cycles / images
        job.label = self.label._replace(flops=self.label.flops // images)
        return job

    def reach(self, rows: range) -> range:
        """The rows of the source that these rows read, counting those of the padding."""
        stride, above = self.window.strides[0], self.window.pads[0][0]
        return range(rows.start * stride - above, (rows.stop - 1) * stride - above + self.window.extents[0])

    def source_rows(self, rows: range) -> range:
        reach, height = self.reach(rows), self.source.shape[1]
        return range(min(max(reach.start, 0), height), max(min(reach.stop, height), 0))

    def as_source(self) -> Source:
        return Source(self.source.shape[3], self.source.strides[2], self.source.element)

    @staticmethod
    def padding_row(source: Source, pixels: int, fill: float) -> Address:
        return constant(source.element.encode(np.full(pixels * source.pixel_stride + source.channels, fill)))

    def window_arguments(self, part: Part) -> Arguments:
        """For kernels that do their own padding. They see only the source rows that the part needs."""
        rows, (_, _, width, _) = self.source_rows(part.rows), self.source.shape
        return self.results.addresses(part) | {
            "x": self.source.at(part.images.start, rows.start),
            "image_stride": self.source.strides[0],
            "row_stride": self.source.strides[1],
            "top": self.reach(part.rows).start - rows.start,
            "left": -self.window.pads[1][0],
            "height": len(rows),
            "width": width,
            "images": len(part.images),
            "out_height": len(part.rows),
            "out_width": self.out.shape[2],
        }

    def task(self, share: Share) -> Task:
        return [call for part in self.whole.share(share, self.row_multiple) for call in self.calls(part)]

    def calls(self, part: Part, share: Share = Share()) -> Task:  # noqa: B008 (immutable)
        parts = [part] if self.takes_batches else part.bands(len(part.rows))
        return [call for each in parts for call in self._calls(each, share)]

    def _calls(self, part: Part, share: Share) -> Task:
        """A job that passes a `share` from its own `task` decides here what that is a share of."""
        raise NotImplementedError
