"""Where each of a plan's buffers lies: a slot in the table of base addresses, and an offset from it."""

from bisect import insort
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pvp.nn.codegen.targets import CACHE_LINE
from pvp.nn.kernels.base import SCRATCH_SLOT
from pvp.nn.ops import Array
from pvp.nn.plan.steps import Phase, Plan
from pvp.nn.plan.views import Buffer, View, whole_lines
from pvp.nn.runtime.driver import FLAG_WORDS, Run

ARENA_SLOT = 1
CONSTANT_SLOT = 2  # Its base is zero, or for an exported model the start of its weights.
FIRST_TENSOR_SLOT = 3  # The inputs, then the outputs.


class Regions(NamedTuple):
    """Offsets in the memory of one call, which starts with the run's record."""

    flags: int
    arena: int
    scratch: int
    end: int


@dataclass(frozen=True)
class Layout:
    places: dict[Buffer, tuple[int, int]]
    arena_bytes: int
    scratch_bytes: int  # for each thread
    constants: list[Buffer]  # Those that kernels read. They have no place until they are loaded.
    tensors: int
    threads: int  # 1 if no phase is shared out.

    def regions(self, flag_count: int) -> Regions:
        flags = whole_lines(8 * (Run.BASES + FIRST_TENSOR_SLOT + self.tensors))
        arena = flags + 8 * FLAG_WORDS * flag_count
        scratch = arena + self.arena_bytes
        return Regions(flags, arena, scratch, scratch + self.threads * self.scratch_bytes)


def lay_out(plan: Plan) -> Layout:
    tensors = (*plan.inputs.values(), *plan.outputs.values())
    places = {view.buffer: (slot, 0) for slot, view in enumerate(tensors, FIRST_TENSOR_SLOT)}
    lives: dict[Buffer, range] = {}
    constants: dict[Buffer, None] = {}
    scratch_bytes = 0
    for time, step in enumerate(plan.steps):
        buffers = dict.fromkeys(step.buffers())
        for buffer in buffers:
            if buffer.space == "arena":
                lives[buffer] = range(lives.get(buffer, range(time, time)).start, time + 1)
            elif buffer.contents is not None and isinstance(step, Phase):
                constants[buffer] = None
        for task in step.tasks if isinstance(step, Phase) else ():
            own = dict.fromkeys(Phase([task], []).buffers()) if len(step.tasks) > 1 else buffers  # type: ignore[union-attr]
            end = max((whole_lines(buffer.size) for buffer in own if buffer.space == "work"), default=0)
            for buffer in own:
                if buffer.space == "work":
                    places[buffer] = SCRATCH_SLOT, 0
                elif buffer.space == "band":
                    places[buffer], end = (SCRATCH_SLOT, end), end + whole_lines(buffer.size)
            scratch_bytes = max(scratch_bytes, end)
    offsets = _share_arena(lives)
    places.update((buffer, (ARENA_SLOT, offset)) for buffer, offset in offsets.items())
    arena_bytes = max((offset + whole_lines(buffer.size) for buffer, offset in offsets.items()), default=0)
    shared = any(isinstance(step, Phase) and len(step.tasks) > 1 for step in plan.steps)
    return Layout(
        places, arena_bytes, scratch_bytes, list(constants), len(tensors), plan.threads if shared else 1
    )


def _share_arena(lives: dict[Buffer, range]) -> dict[Buffer, int]:
    """First fit, in order of birth. Low addresses get reused soonest, while they are still in cache."""
    offsets: dict[Buffer, int] = {}
    alive: list[tuple[int, int, int]] = []  # (start, end, time of death)
    for buffer, life in lives.items():
        alive, offset, size = [x for x in alive if x[2] > life.start], 0, whole_lines(buffer.size)
        for start, end, _ in alive:
            if offset + size <= start:
                break
            offset = max(offset, end)
        offsets[buffer] = offset
        insort(alive, (offset, offset + size, life.stop))
    return offsets


def as_array(view: View, memory: Array, start: int = 0) -> Array:
    """`start` is where the view's buffer lies in `memory`."""
    size = view.dtype.itemsize
    return np.ndarray(
        view.shape, view.dtype, memory, start + view.offset * size, [n * size for n in view.strides]
    )


def gather(buffers: list[Buffer]) -> tuple[Array, dict[Buffer, int]]:
    """The buffers' contents in one array, each on a cache line, and their offsets in it."""
    ends = np.cumsum([0, *(whole_lines(buffer.size) for buffer in buffers)]).tolist()
    spare = np.zeros(ends[-1] + CACHE_LINE, np.uint8)
    blob = spare[-spare.ctypes.data % CACHE_LINE :][: ends[-1]]
    for buffer, start in zip(buffers, ends):
        blob[start : start + buffer.size] = np.ravel(buffer.contents).view(np.uint8)  # type: ignore[arg-type]
    return blob, dict(zip(buffers, ends))
