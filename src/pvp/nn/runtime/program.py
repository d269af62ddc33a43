"""Phases as the words that the driver reads."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pvp.nn.kernels.base import Kernel
from pvp.nn.ops import Array
from pvp.nn.plan.steps import Phase
from pvp.nn.plan.views import Address, Buffer

Linked = tuple[int, Sequence[str]]  # A kernel's number in the run's table, and its parameters.


class Program(NamedTuple):
    words: Array
    flag_count: int


def encode(
    phases: Sequence[Phase], places: Mapping[Buffer, tuple[int, int]], link: Callable[[Kernel], Linked]
) -> Program:
    words, flags = [0] * len(phases), 0
    for number, phase in enumerate(phases):
        words[number] = header = len(words)
        words += [flags, len(phase.tasks)] + [0] * len(phase.tasks)
        flags += 1 + len(phase.tasks)
        for index, task in enumerate(phase.tasks):
            words[header + 2 + index] = len(words)
            words.append(len(task))
            for kernel, arguments in task:
                kernel_number, parameters = link(kernel)
                start = len(words)
                words += [kernel_number, 0]
                for name in parameters:
                    if isinstance(argument := arguments[name], Address):
                        slot, offset = places[argument.buffer]
                        words += [slot, offset + argument.offset]
                    else:
                        words.append(argument)
                words[start + 1] = len(words) - start - 2
    return Program(np.array(words, np.int64), flags)
