"""Jobs into phases: shared out between threads, and run band by band where that keeps data in cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from pvp.nn.codegen.targets import Target
from pvp.nn.plan.bands import Chain
from pvp.nn.plan.jobs.base import ImageJob, Job
from pvp.nn.plan.steps import NumpyStep, Phase
from pvp.nn.plan.views import Buffer

# Handing work to another core and reading its results back costs about this many cycles.
_SHARING_CYCLES = 8000
_LONGEST_CHAIN = 8


def schedule(jobs: Sequence[Job | NumpyStep], target: Target, threads: int) -> list[Phase | NumpyStep]:
    users = Counter(buffer for job in jobs for buffer in set(job.buffers()))
    steps: list[Phase | NumpyStep] = []
    start = 0
    while start < len(jobs):
        chained = _chain_from(jobs[start : start + _LONGEST_CHAIN], users, target)
        job = Chain(chained, target) if chained else jobs[start]
        start += len(chained) or 1
        if isinstance(job, NumpyStep):
            steps.append(job)
            continue
        count = max(min(threads, int(job.cycles / _SHARING_CYCLES)), 1)
        first, *rest = job.phases(count)
        steps += [
            Phase(first, [link.label for link in chained] or [job.label]),
            *(Phase(x, []) for x in rest),
        ]
    return steps


def _chain_from(jobs: Sequence[Job | NumpyStep], users: Counter[Buffer], target: Target) -> list[ImageJob]:
    """The longest run of the first jobs whose intermediate tensors are its own, and far too large for L2.

    Those of a few times its size come from the last-level cache about as fast as kernels use them.
    """
    run: list[ImageJob] = []
    best: list[ImageJob] = []
    for job in jobs:
        if not isinstance(job, ImageJob) or not Chain.can_hold(job):
            break
        run.append(job)
        if sum(link.weight_bytes for link in run) > target.l2_bytes * 3 // 4:
            break
        inner = {link.out.buffer for link in run} - {job.out.buffer}
        used = Counter(buffer for link in run for buffer in link.buffers())
        private = all(buffer.space == "arena" and used[buffer] == users[buffer] for buffer in inner)
        if private and Chain.is_possible(run):
            if any(buffer.size > 3 * target.l2_bytes for buffer in inner):
                best = list(run)
            if job.out.buffer.size <= 3 * target.l2_bytes and (best or len(run) == 1):
                break
    return best
