"""Jobs into phases: shared out between threads, and ordered so that data is used while it is in cache."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import cast

from pvp.nn.codegen.targets import Target
from pvp.nn.plan.bands import Chain, relocate
from pvp.nn.plan.jobs.base import ImageJob, Job
from pvp.nn.plan.steps import NumpyStep, Phase
from pvp.nn.plan.views import Address, Buffer

# Handing work to another core and reading its results back costs about this many cycles.
_SHARING_CYCLES = 8000
_LONGEST_CHAIN = 8


def schedule(jobs: Sequence[Job | NumpyStep], target: Target, threads: int) -> list[Phase | NumpyStep]:
    scheduler = _Scheduler(Counter(buffer for job in jobs for buffer in set(job.buffers())), target, threads)
    steps: list[Phase | NumpyStep] = []
    for batch, group in groupby(jobs, scheduler.batch_to_split):
        run = list(group)
        if batch > 1:
            steps += scheduler.image_by_image(cast(list[ImageJob], run), batch)
        else:
            steps += scheduler.in_order(run)
    return steps


class _Scheduler:
    def __init__(self, users: Counter[Buffer], target: Target, threads: int) -> None:
        self._users, self._target, self._threads = users, target, threads

    def batch_to_split(self, job: Job | NumpyStep) -> int:
        """A batch pays by reading the weights once. It loses where an image is more to read than those."""
        if not isinstance(job, ImageJob) or not Chain.can_hold(job):
            return 1
        images = job.out.shape[0]
        image_bytes = (job.source.buffer.size + job.out.buffer.size) // images
        return images if image_bytes > max(job.weight_bytes // 8, self._target.l2_bytes // 4) else 1

    def image_by_image(self, jobs: list[ImageJob], batch: int) -> Iterator[Phase | NumpyStep]:
        """The tensors that only these jobs use shrink to one image."""
        private = self._private_buffers(jobs)
        for view in (view for job in jobs for view in job.views()):
            if view.strides[0] * batch * view.dtype.itemsize != view.buffer.size or view.shape[0] != batch:
                private.discard(view.buffer)
        for image in range(batch):
            shifts = {x: Address(Buffer("arena", x.size // batch), -image * x.size // batch) for x in private}
            for step in self.in_order([job.for_image(image) for job in jobs]):
                assert isinstance(step, Phase)
                for task in step.tasks:
                    relocate(task, shifts)
                yield step

    def in_order(self, jobs: Sequence[Job | NumpyStep]) -> Iterator[Phase | NumpyStep]:
        start = 0
        while start < len(jobs):
            links = self._chain_from(jobs[start : start + _LONGEST_CHAIN])
            job = Chain(links, self._target) if links else jobs[start]
            start += len(links) or 1
            if isinstance(job, NumpyStep):
                yield job
                continue
            first, *rest = job.phases(max(min(self._threads, int(job.cycles / _SHARING_CYCLES)), 1))
            yield Phase(first, [link.label for link in links] or [job.label])
            yield from (Phase(tasks, []) for tasks in rest)

    def _private_buffers(self, jobs: Sequence[Job]) -> set[Buffer]:
        used = Counter(buffer for job in jobs for buffer in job.buffers())
        return {x for x, count in used.items() if x.space == "arena" and count == self._users[x]}

    def _chain_from(self, jobs: Sequence[Job | NumpyStep]) -> list[ImageJob]:
        """The longest run of the first jobs whose inner tensors are its own, and far too large for L2.

        Those of a few times its size come from the last-level cache about as fast as kernels use them.
        """

        def is_large(job: ImageJob) -> bool:
            return job.out.buffer.size * len(job.whole.images) > 3 * self._target.l2_bytes * job.out.shape[0]

        run: list[ImageJob] = []
        best: list[ImageJob] = []
        for job in jobs:
            if not isinstance(job, ImageJob) or not Chain.can_hold(job) or not (run or is_large(job)):
                break
            run.append(job)
            # Every band reads all the weights again, so they must be small, or small beside the tensors.
            image_bytes = run[0].out.buffer.size // run[0].out.shape[0]
            if sum(link.weight_bytes for link in run) > max(self._target.l2_bytes * 3 // 4, image_bytes // 8):
                break
            inner = {link.out.buffer for link in run} - {job.out.buffer}
            if inner and inner <= self._private_buffers(run) and Chain.is_possible(run):
                best = list(run)
                if not is_large(job):
                    break
        return best
