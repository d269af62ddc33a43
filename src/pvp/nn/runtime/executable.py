"""A plan, loaded and ready to be called."""

import ctypes
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby

import numpy as np

from pvp.layer_times import listener
from pvp.nn.codegen.targets import Target
from pvp.nn.kernels.base import Kernel, load_kernel
from pvp.nn.ops import UNKNOWN, Array
from pvp.nn.plan.steps import NumpyStep, Phase, Plan
from pvp.nn.plan.views import View
from pvp.nn.runtime import teams
from pvp.nn.runtime.driver import Run
from pvp.nn.runtime.layout import ARENA_SLOT, CONSTANT_SLOT, FIRST_TENSOR_SLOT, as_array, gather, lay_out
from pvp.nn.runtime.program import Linked, encode
from pvp.nn.runtime.stopwatch import CLOCK, Stopwatch
from pvp.nn.weights import huge_pages

_TENSORS = Run.BASES + FIRST_TENSOR_SLOT


class Workspace:
    """The memory of one call in progress: the run's record, its flags, the arena and the threads' own."""

    def __init__(self, size: int) -> None:
        self.memory = huge_pages(size)
        self.address: int = self.memory.ctypes.data
        self.words = self.memory[: size // 8 * 8].data.cast("q")
        self.user: object = None  # Who last filled in the record.


class Executable:
    def __init__(self, plan: Plan, target: Target, workspaces: list[Workspace]) -> None:
        """`workspaces` holds the idle ones. A net's plans share them, so memory follows the largest plan."""
        self.plan, self._target, self._workspaces = plan, target, workspaces
        layout = lay_out(plan)
        self._constants, offsets = gather([x for x in layout.constants if x.space == "constant"])
        start = self._constants.ctypes.data
        self._places = {
            x: (CONSTANT_SLOT, start + offsets[x] if x in offsets else np.asarray(x.contents).ctypes.data)
            for x in layout.constants
        } | layout.places
        phases = [step for step in plan.steps if isinstance(step, Phase)]
        numbers: dict[int, int] = {}  # Of kernels, by their addresses.

        def link(kernel: Kernel) -> Linked:
            address, parameters = load_kernel(kernel, target)
            return numbers.setdefault(address, len(numbers)), parameters

        self._program, self._kernels = encode(phases, self._places, link), np.array(list(numbers), np.uint64)
        self._threads, self._scratch_bytes = layout.threads, layout.scratch_bytes
        self._flags, self._arena, self._scratch, self._size = layout.regions(self._program.flag_count)
        self._enter, self._token = teams.entry_point(target), object()
        self._outputs = [
            (name, x.shape if UNKNOWN not in x.shape else (0,), x.dtype) for name, x in plan.outputs.items()
        ]
        self._segments = list(_segments(plan))

    def __call__(self, feeds: dict[str, Array]) -> dict[str, Array]:
        """`feeds` are C-contiguous, and of the planned shapes."""
        tensors = [feeds[name] for name in self.plan.inputs]
        tensors += [np.empty(shape, dtype) for _, shape, dtype in self._outputs]
        workspace = self._workspace()
        words = workspace.words
        for slot, tensor in enumerate(tensors, _TENSORS):
            words[slot] = _address(tensor)
        words[Run.STAMPS] = 0
        segments: Iterable[range | NumpyStep] = self._segments
        if listener.heard is not None:
            stamps = self.stopwatch.new_stamps()
            words[Run.STAMPS], words[Run.CLOCK] = _address(stamps), CLOCK
            segments = self.stopwatch.timed(self._segments, stamps, listener.heard)
        for segment in segments:
            if isinstance(segment, NumpyStep):
                self._run_numpy(segment, workspace, tensors)
                continue
            words[Run.FIRST_PHASE], words[Run.LAST_PHASE] = segment.start, segment.stop
            if self._threads == 1:
                self._enter(workspace.address, None)
            else:
                team = teams.take_team(self._target, self._threads)
                try:
                    self._enter(workspace.address, team)
                finally:
                    teams.idle_teams[self._threads].append(team)
        self._workspaces.append(workspace)
        return dict(zip(self.plan.outputs, tensors[len(self.plan.inputs) :]))

    @cached_property
    def stopwatch(self) -> Stopwatch:
        return Stopwatch(self.plan)

    def _workspace(self) -> Workspace:
        try:
            workspace = self._workspaces.pop()
        except IndexError:
            workspace = Workspace(self._size)
        if workspace.user is not self._token:
            if len(workspace.memory) < self._size:
                workspace = Workspace(self._size * 5 // 4)  # Room to grow costs nothing until touched.
            workspace.user, words, start = self._token, workspace.words, workspace.address
            words[Run.PROGRAM], words[Run.FLAG_COUNT] = (
                self._program.words.ctypes.data,
                self._program.flag_count,
            )
            words[Run.KERNELS] = self._kernels.ctypes.data
            words[Run.FLAGS], words[Run.BASES + ARENA_SLOT] = start + self._flags, start + self._arena
            words[Run.SCRATCH], words[Run.SCRATCH_BYTES] = start + self._scratch, self._scratch_bytes
        return workspace

    def _run_numpy(self, step: NumpyStep, workspace: Workspace, tensors: list[Array]) -> None:
        inputs = [self._array(view, workspace, tensors) for view in step.inputs]
        for array in inputs:
            array.flags.writeable = False
        for view, result in zip(step.outputs, step.op.evaluate(*inputs)):
            if UNKNOWN not in view.shape:
                self._array(view, workspace, tensors)[...] = result
            elif view.buffer in self._places:
                tensors[self._places[view.buffer][0] - FIRST_TENSOR_SLOT] = np.array(result, order="C")

    def _array(self, view: View, workspace: Workspace, tensors: list[Array]) -> Array:
        if not view.size:
            return np.empty(view.shape, view.dtype)
        memory, start = view.buffer.contents, 0
        if memory is None:
            slot, start = self._places[view.buffer]
            memory, start = (
                (workspace.memory, start + self._arena)
                if slot == ARENA_SLOT
                else (tensors[slot - FIRST_TENSOR_SLOT], 0)
            )
        return as_array(view, memory, start)


def _segments(plan: Plan) -> Iterator[range | NumpyStep]:
    """NumPy steps, and the phases between them as ranges."""
    done = 0
    for native, steps in groupby(plan.steps, lambda step: isinstance(step, Phase)):
        if native:
            yield range(done, done := done + len(list(steps)))
        else:
            yield from (step for step in steps if isinstance(step, NumpyStep))


def _address(array: Array) -> int:
    """`array.ctypes.data` costs a microsecond, which small nets notice."""
    if array.flags.writeable and array.size:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    return array.ctypes.data
