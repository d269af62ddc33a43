"""Several layers run together over a few rows at a time, so that what passes between them stays in L2."""

from collections.abc import Sequence

from pvp.nn.codegen.targets import Target
from pvp.nn.kernels.elements import BYTE
from pvp.nn.ops import FLOAT32
from pvp.nn.plan.jobs.base import ImageJob, Job, Part, Share
from pvp.nn.plan.jobs.direct import ProductJob
from pvp.nn.plan.jobs.strided import copy_job
from pvp.nn.plan.steps import Task
from pvp.nn.plan.views import Address, Buffer, View


class Chain(Job):
    """Each inner tensor shrinks to a band in the thread's own memory.

    Rows that the next band needs again move to the top of it, so nothing is computed twice, except at the
    seam between two threads.
    """

    def __init__(self, links: Sequence[ImageJob], target: Target) -> None:
        self._links, self._last = links, links[-1]
        self._inner = {link.out.buffer: link.out for link in links}
        del self._inner[self._last.out.buffer]
        self.cycles = sum(link.cycles for link in links)
        self._row_multiple = max(link.row_multiple for link in links if link.out.buffer not in self._inner)
        rows = self._last.out.shape[0] * self._last.out.shape[1]
        self._band_rows = max(rows * (target.l2_bytes // 2) // sum(buffer.size for buffer in self._inner), 2)

    @staticmethod
    def can_hold(job: ImageJob) -> bool:
        return not isinstance(job, ProductJob)

    @staticmethod
    def is_possible(links: Sequence[ImageJob]) -> bool:
        """All must see each inner tensor as the same whole rows, and only the last tensor may leave."""
        last, seen = links[-1].out, dict[Buffer, View]()
        for link in links:
            for view in (link.source, *link.results.operands):
                if view.buffer is last.buffer or not _same_rows(seen.get(view.buffer, view), view):
                    return False
            first = seen.setdefault(link.out.buffer, link.out)
            if not _same_rows(first, link.out) or link.out.shape[0] != last.shape[0]:
                return False
        sinks = {link.row_multiple for link in links if link.out.buffer is last.buffer}
        inner = [view for buffer, view in seen.items() if buffer is not last.buffer]
        return all(max(sinks) % multiple == 0 for multiple in sinks) and all(map(_fills_its_buffer, inner))

    def task(self, share: Share) -> Task:
        bands, task = {buffer: Buffer("band", 0) for buffer in self._inner}, Task()
        for strip in self._last.whole.share(share, self._row_multiple):
            image, done, held = -1, dict[ImageJob, int](), dict[Buffer, range]()
            for band in strip.bands(self._band_rows, self._row_multiple):
                if band.images.start != image:
                    image, done, held = band.images.start, {}, {}
                work, needed = self._work_for(band.rows, done)
                shifts = {}
                for buffer, rows in needed.items():
                    view, before = self._inner[buffer], held.get(buffer, range(0))
                    held[buffer] = rows = range(rows.start, max(rows.stop, before.stop))
                    image_stride = buffer.size // view.shape[0]
                    row_stride = image_stride // view.shape[1]
                    size = (len(band.images) - 1) * image_stride + len(rows) * row_stride
                    bands[buffer].size = max(bands[buffer].size, size)
                    shifts[buffer] = Address(bands[buffer], -image * image_stride - rows.start * row_stride)
                    if before.start < rows.start < before.stop:
                        dropped, kept = rows.start - before.start, before.stop - rows.start
                        task += _move_up(bands[buffer], dropped * row_stride, kept * row_stride)
                for link, rows in work:
                    task += relocate(link.calls(Part(band.images, rows)), shifts)
        return task

    def _work_for(
        self, final: range, done: dict[ImageJob, int]
    ) -> tuple[list[tuple[ImageJob, range]], dict[Buffer, range]]:
        """The new rows of each link that `final` rows need, and the rows that each band must then hold."""
        work, needed = [], dict[Buffer, range]()

        def need(buffer: Buffer, rows: range) -> None:
            if buffer in self._inner:
                known = needed.get(buffer, rows)
                needed[buffer] = range(min(known.start, rows.start), max(known.stop, rows.stop))

        for link in reversed(self._links):
            wanted, multiple = needed.get(link.out.buffer, final), link.row_multiple
            start = done.get(link, wanted.start // multiple * multiple)
            done[link] = max(start, min(-(-wanted.stop // multiple) * multiple, link.out.shape[1]))
            rows = range(start, done[link])
            if rows:
                work.append((link, rows))
            need(link.out.buffer, rows)
            # With no new rows now, this still keeps what the link will read next.
            next_read = link.source_rows(range(min(start, link.out.shape[1] - 1), start + 1)).start
            need(link.source.buffer, link.source_rows(rows) if rows else range(next_read, next_read))
            for operand in link.results.operands:
                need(operand.buffer, rows)
        return work[::-1], needed


def _same_rows(a: View, b: View) -> bool:
    strides = zip(a.shape[:3], a.strides, b.strides)
    return a.shape[:3] == b.shape[:3] and all(size == 1 or x == y for size, x, y in strides)


def _fills_its_buffer(view: View) -> bool:
    """Whether the buffer is just this view's images and rows, one after another."""
    images, rows, _, _ = view.shape
    row_stride = view.buffer.size // view.dtype.itemsize // images // rows
    images_follow = images == 1 or view.strides[0] == rows * row_stride
    return images_follow and (rows == 1 or view.strides[1] == row_stride)


def _move_up(band: Buffer, distance: int, size: int) -> Task:
    dtype = FLOAT32 if size % 4 == distance % 4 == 0 else BYTE.dtype
    top = View(band, 0, (size // dtype.itemsize,), (1,), dtype)
    return copy_job("", top, top._replace(offset=distance // dtype.itemsize)).task(Share())


def relocate(task: Task, shifts: dict[Buffer, Address]) -> Task:
    """Points the calls at other buffers. Each shift is where the start of the old buffer would lie."""
    for call in task:
        for name, x in call.arguments.items():
            if isinstance(x, Address) and (shift := shifts.get(x.buffer)):
                call.arguments[name] = Address(shift.buffer, shift.offset + x.offset)
    return task
