"""Several element-wise ops as one small program, which a kernel evaluates in registers."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple


class Step(NamedTuple):
    function: str
    arguments: tuple[int, ...]


class Formula(NamedTuple):
    """Values are numbered: first the inputs, then each step's result. The last is the formula's."""

    steps: tuple[Step, ...] = ()

    def evaluate[T](self, functions: Mapping[str, Callable[..., T]], inputs: Sequence[T]) -> T:
        values = list(inputs)
        for function, arguments in self.steps:
            values.append(functions[function](*(values[index] for index in arguments)))
        return values[-1]

    def __str__(self) -> str:
        return "+".join(step.function for step in self.steps)
