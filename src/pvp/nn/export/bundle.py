"""A net at one input size, planned for each number of threads: its kernels, its programs and its weights."""

from typing import NamedTuple

import numpy as np

from pvp.nn.backends import Compiler
from pvp.nn.codegen.targets import Target
from pvp.nn.errors import ModelError
from pvp.nn.export.native import native_layer_of, with_native_calls
from pvp.nn.export.weights_file import WeightsFile
from pvp.nn.graph import Graph
from pvp.nn.kernels.base import Kernel, KernelCode
from pvp.nn.native_layers import NativeLayer
from pvp.nn.plan.steps import NumpyStep, Phase, Plan
from pvp.nn.runtime.layout import CONSTANT_SLOT, lay_out
from pvp.nn.runtime.program import Linked, encode


class Schedule(NamedTuple):
    """What `create` needs to know of the plan for one number of threads. The last four are `Regions`."""

    threads: int
    program: int  # Its offset in the weights file.
    phases: int
    flag_count: int
    scratch_bytes: int
    flags: int
    arena: int
    scratch: int
    end: int


class NeedsPython(ModelError):
    def __init__(self, steps: list[NumpyStep]) -> None:
        super().__init__("some steps run only in NumPy")
        self.steps = steps


class Bundle:
    def __init__(self, graph: Graph, backend: Compiler, thread_counts: list[int]) -> None:
        self.inputs = {name: x.type for name, x in graph.inputs.items()}
        self.outputs = {name: x.type for name, x in graph.outputs.items()}
        self.weights, self.kernels = WeightsFile(), list[KernelCode]()
        self.native_layers: list[NativeLayer] = []
        self._target: Target = backend.target
        self._linked: dict[Kernel, Linked] = {}
        self._numbers: dict[str, int] = {}  # Of kernels, by their IR.
        schedules: dict[int, Schedule] = {}
        # Alive together, they share weights.
        plans = [backend.plan(graph, threads) for threads in thread_counts]
        for plan in plans:
            schedule = self._add(plan)
            schedules.setdefault(schedule.threads, schedule)
        self.schedules = list(schedules.values())

    def _add(self, plan: Plan) -> Schedule:
        layers = {id(x): (x, native_layer_of(x)) for x in plan.steps if isinstance(x, NumpyStep)}
        if refused := [step for step, layer in layers.values() if layer is None]:
            raise NeedsPython(refused)
        self.native_layers = [layer for _, layer in layers.values() if layer]
        plan = with_native_calls(plan)
        self.layer_bytes = plan.outputs[""].buffer.size
        layout, phases = lay_out(plan), [step for step in plan.steps if isinstance(step, Phase)]
        # Packed weights go together and in order, since kernels prefetch from one layer's into the next's.
        constants = sorted(layout.constants, key=lambda buffer: buffer.space != "packed")
        places = {x: (CONSTANT_SLOT, self.weights.add(np.asarray(x.contents))) for x in constants}
        words, flag_count = encode(phases, places | layout.places, self._link)
        regions = layout.regions(flag_count)
        return Schedule(
            layout.threads, self.weights.add(words), len(phases), flag_count, layout.scratch_bytes, *regions
        )

    def _link(self, kernel: Kernel) -> Linked:
        if kernel not in self._linked:
            code = kernel.code_for(self._target)
            number = self._numbers.setdefault(code.function(""), len(self.kernels))
            if number == len(self.kernels):
                self.kernels.append(code)
            self._linked[kernel] = number, tuple(code.parameters)
        return self._linked[kernel]
