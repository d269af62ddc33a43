"""The time of each step of a plan."""

from typing import Any, NamedTuple

import numpy as np

from pvp.layer_times import Layers, listener
from pvp.nn.ops import Array
from pvp.nn.plan.steps import Label
from pvp.nn.runtime.executable import Executable


class StepTime(NamedTuple):
    labels: list[Label]  # Several where layers run together, band by band.
    seconds: float

    @property
    def flops(self) -> int:
        return sum(label.flops for label in self.labels)


def profile(executable: Executable, feeds: dict[str, Array], runs: int) -> list[StepTime]:
    """Medians over whole runs, so that each step finds the caches as it really does."""
    heard: list[tuple[Layers, Any]] = []
    around, listener.heard = listener.heard, heard
    try:
        for _ in range(runs):
            executable(feeds)
    finally:
        listener.heard = around
    stopwatch = executable.stopwatch
    readings = [reading for layers, reading in heard if layers is stopwatch]  # A layer may run another net.
    medians = np.median(np.diff(stopwatch.step_edges(readings)), axis=0) / 1e9
    totals: dict[tuple[object, ...], StepTime] = {}  # A layer may take several phases, or go image by image.
    key: tuple[object, ...] = ()
    for step, seconds in zip(executable.plan.steps, medians.tolist()):
        key = tuple(label[:2] for label in step.labels) or key
        labels, before = totals.get(key, ([label._replace(flops=0) for label in step.labels], 0))
        added = [a._replace(flops=a.flops + b.flops) for a, b in zip(labels, step.labels)]
        totals[key] = StepTime(added or labels, before + seconds)
    return list(totals.values())
