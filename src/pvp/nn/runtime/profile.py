"""The time of each step of a plan."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pvp.nn.ops import Array
from pvp.nn.plan.steps import Label, NumpyStep
from pvp.nn.runtime.executable import Executable


class StepTime(NamedTuple):
    labels: list[Label]  # Several where layers run together, band by band.
    seconds: float

    @property
    def flops(self) -> int:
        return sum(label.flops for label in self.labels)


def profile(executable: Executable, feeds: dict[str, Array], runs: int) -> list[StepTime]:
    """Medians over whole runs, so that each step finds the caches as it really does."""
    segments, stamps = list(executable.segments(merged=False)), list[float]()

    def stamped() -> Iterator[range | NumpyStep]:
        stamps.append(time.perf_counter())
        for segment in segments:
            yield segment
            stamps.append(time.perf_counter())

    for _ in range(runs):
        executable(feeds, stamped())
    medians = np.median(np.diff(np.reshape(stamps, (runs, -1))), axis=0)
    totals: dict[tuple[object, ...], StepTime] = {}  # A layer may take several phases, or go image by image.
    key: tuple[object, ...] = ()
    for step, seconds in zip(executable.plan.steps, medians.tolist()):
        key = tuple(label[:2] for label in step.labels) or key
        labels, before = totals.get(key, ([label._replace(flops=0) for label in step.labels], 0))
        added = [a._replace(flops=a.flops + b.flops) for a, b in zip(labels, step.labels)]
        totals[key] = StepTime(added or labels, before + seconds)
    return list(totals.values())
