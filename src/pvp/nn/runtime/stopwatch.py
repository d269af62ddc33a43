"""Times the layers of a real call. The driver reads the clock itself, so the call stays one foreign call."""

import ctypes
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pvp.layer_times import Layers
from pvp.nn.plan.steps import NumpyStep, Phase, Plan

CLOCK = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value or 0
_NANOSECONDS = np.array([10**9, 1])  # In each field of a timespec.


class Stopwatch:
    def __init__(self, plan: Plan) -> None:
        steps = plan.steps
        stamped = sorted(range(len(steps)), key=lambda at: not isinstance(steps[at], Phase))
        self._phases, self._steps = sum(isinstance(step, Phase) for step in steps), len(steps)
        layers: list[tuple[str, str]] = []
        last_steps: list[int] = []
        for at, step in enumerate(steps):
            names = " + ".join(dict.fromkeys(label.layer for label in step.labels))
            methods = " + ".join(dict.fromkeys(label.method for label in step.labels))
            if not layers or (step.labels and (names, methods) != layers[-1]):
                layers.append((names or methods, methods))
                last_steps.append(at)
            last_steps[-1] = at
        self.names: Sequence[tuple[str, str]] = layers
        self._rows = np.append(len(steps), np.argsort(stamped))
        self._layer_edges = [0, *(at + 1 for at in last_steps)]

    def new_stamps(self) -> np.ndarray:
        """A timespec for the end of each phase, then for that of each NumPy step, then for the start."""
        return np.empty((self._steps + 1, 2), np.int64)

    def timed(
        self, segments: Sequence[range | NumpyStep], stamps: np.ndarray, heard: list[tuple[Layers, Any]]
    ) -> Iterator[range | NumpyStep]:
        # In this order, a pause between the two readings cannot move a layer out of its node's span.
        counted, start = time.perf_counter_ns(), time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        row = self._phases
        for segment in segments:
            yield segment
            if isinstance(segment, NumpyStep):
                stamps[row] = 0, time.clock_gettime_ns(time.CLOCK_MONOTONIC)
                row += 1
        heard.append((self, (stamps, start, counted)))

    def edges(self, readings: Sequence[Any]) -> Any:
        return self.step_edges(readings)[:, self._layer_edges]

    def step_edges(self, readings: Sequence[Any]) -> Any:
        """A row for each call: when the first step began and when each ended, in nanoseconds."""
        stamps, starts, counted = map(np.array, zip(*readings))
        times = stamps @ _NANOSECONDS
        times[:, -1] = starts
        return times[:, self._rows] + (counted - starts)[:, None]
