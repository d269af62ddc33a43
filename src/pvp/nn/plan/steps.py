"""A plan is data: phases of kernel calls, with NumPy steps between them where an op has no kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pvp.nn.kernels.base import Kernel
from pvp.nn.ops import Op
from pvp.nn.plan.views import Address, Buffer, View

Arguments = dict[str, Address | int]


class Call(NamedTuple):
    kernel: Kernel
    arguments: Arguments


Task = list[Call]


class Label(NamedTuple):
    """What a profile says of a piece of work."""

    layer: str
    method: str
    flops: int = 0  # As a direct computation would count them.
    precision: str = "fp32"  # Of its products: "fp32", "bf16" or "int8".


@dataclass(frozen=True)
class Phase:
    """Tasks that may run at once. The next phase starts when all are done."""

    tasks: list[Task]
    labels: list[Label]  # Empty if it goes on with the work of the phase before.

    def buffers(self) -> Iterator[Buffer]:
        calls = (call for task in self.tasks for call in task)
        return (x.buffer for call in calls for x in call.arguments.values() if isinstance(x, Address))


@dataclass(frozen=True)
class NumpyStep:
    op: Op
    inputs: list[View]
    outputs: list[View]  # One whose shape depends on the data is handed to the caller as it is.
    labels: list[Label]

    def buffers(self) -> Iterator[Buffer]:
        return (view.buffer for view in (*self.inputs, *self.outputs))


@dataclass(frozen=True)
class Plan:
    inputs: dict[str, View]
    outputs: dict[str, View]
    steps: list[Phase | NumpyStep]
    threads: int
