"""A thread's working memory, and copies of a job's input in it."""

from pvp.nn.kernels.elements import Element
from pvp.nn.kernels.strided import Frame
from pvp.nn.ops import TensorType
from pvp.nn.plan.jobs.base import ImageJob, Part, Share
from pvp.nn.plan.jobs.strided import copy_job
from pvp.nn.plan.steps import Arguments, Call, Task
from pvp.nn.plan.views import Address, Buffer, View, whole_lines


def work_memory(after: Address, size: int) -> Address:
    """Working memory that does not overlap `after`, if that is working memory too."""
    buffer = after.buffer if after.buffer.space == "work" else Buffer("work", 0)
    start = whole_lines(buffer.size)
    buffer.size = start + size
    return Address(buffer, start)


def stage(job: ImageJob, part: Part, columns: int, element: Element, fill: int = 0) -> tuple[View, Task]:
    """What `part` reads, as rows of `columns` adjacent pixels with the padding written out."""
    reach, rows, (_, _, width, channels) = job.reach(part.rows), job.source_rows(part.rows), job.source.shape
    shape = len(part.images), len(reach), columns, channels
    staged = View.fresh("work", TensorType(shape, element.dtype))
    staged.buffer.size += 4  # A tile reads whole words.
    top, left = rows.start - reach.start, job.window.pads[1][0]
    kept, task = range(min(width, columns - left)), Task()
    interior = staged.narrow(1, range(top, top + len(rows))).narrow(2, range(left, left + len(kept)))
    if interior.size < staged.size:
        image_stride, row_stride, _, _ = staged.strides
        gap = row_stride - len(kept) * channels
        head, filled = (interior.offset, len(rows) * row_stride - gap) if interior.size else (0, 0)
        frame: Arguments = {
            "out": staged.at(),
            "images": len(part.images),
            "rows": len(rows) if filled else 0,
        }
        frame.update(image_stride=image_stride, row_stride=row_stride)
        frame.update(fill=fill, head=head, gap=gap, tail=image_stride - head - filled)
        task.append(Call(Frame(staged.element), frame))
    if interior.size:
        source = job.source.narrow(0, part.images).narrow(1, rows).narrow(2, kept)
        task += copy_job("", interior, source).task(Share())
    return staged, task
