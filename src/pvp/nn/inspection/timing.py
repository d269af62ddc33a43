"""A net's time, as a whole and layer by layer."""

import statistics
import time
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

from pvp.cores import available_cores
from pvp.nn.errors import InputError
from pvp.nn.graph import Graph
from pvp.nn.inspection.samples import Inputs, sample_inputs
from pvp.nn.model import Shapes
from pvp.nn.net import Backend, Net, Runner
from pvp.nn.ops import Array, TensorType

if TYPE_CHECKING:
    from pvp.nn.runtime.profile import StepTime

_WARMING_SECONDS, _TIMING_SECONDS = 0.1, 0.5
_FEWEST_RUNS, _MOST_RUNS = 5, 1000


@dataclass(frozen=True)
class Step:
    methods: dict[str, list[str]]  # By layer. Several layers run together, band by band.
    seconds: float
    flops: int  # As a direct computation would count them.
    precisions: dict[str, str]  # Of the products, for each layer that has some.


@dataclass(frozen=True)
class Benchmark:
    inputs: dict[str, TensorType]
    threads: int
    target: str
    peak_flops: float  # What that many threads could do, in float32 operations a second.
    first_seconds: float  # With planning and compiling.
    runs: int
    median_seconds: float
    best_seconds: float
    steps: list[Step]


class _Recorder:
    """A backend that remembers the last call of each stage, since later stages depend on the data."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.calls = backend, dict[Runner, dict[str, Array]]()

    def prepare(self, graph: Graph, threads: int) -> Runner:
        runner = self.backend.prepare(graph, threads)

        def recorded(feeds: dict[str, Array]) -> dict[str, Array]:
            self.calls[runner] = feeds
            return runner(feeds)

        return recorded


def benchmark(
    net: Net, shapes: Shapes = (), *, inputs: Inputs | None = None, runs: int | None = None
) -> Benchmark:
    """Times `net.run` on `inputs`, or on seeded noise. Without `runs`, it takes about a second."""
    from pvp.nn.backends import Compiler
    from pvp.nn.runtime.executable import Executable
    from pvp.nn.runtime.peak import peak_flops
    from pvp.nn.runtime.profile import profile

    if not isinstance(net.backend, Compiler):
        raise InputError("only a compiled net can be benchmarked")
    if runs is not None and runs < 1:
        raise InputError(f"runs must be at least 1, not {runs}")
    feeds = sample_inputs(net, shapes, inputs)
    first = _timed(net, feeds)
    warming = [_timed(net, feeds)]
    while sum(warming) < _WARMING_SECONDS:
        warming.append(_timed(net, feeds))
    runs = runs or min(max(int(_TIMING_SECONDS / warming[-1]), _FEWEST_RUNS), _MOST_RUNS)
    times = [_timed(net, feeds) for _ in range(runs)]

    recorder = _Recorder(net.backend)
    Net(net.model, recorder, threads=net.threads, outputs=net.outputs).run(feeds)
    stages = [(runner, given) for runner, given in recorder.calls.items() if isinstance(runner, Executable)]
    target = net.backend.target
    return Benchmark(
        inputs={name: TensorType(x.shape, x.dtype) for name, x in feeds.items()},
        threads=net.threads,
        target=target.name,
        peak_flops=peak_flops(target) * min(net.threads, available_cores()),
        first_seconds=first,
        runs=runs,
        median_seconds=statistics.median(times),
        best_seconds=min(times),
        steps=_by_layer([step for runner, given in stages for step in profile(runner, given, runs)]),
    )


def _timed(net: Net, feeds: dict[str, Array]) -> float:
    start = time.perf_counter()
    net.run(feeds)
    return time.perf_counter() - start


def _by_layer(times: list[StepTime]) -> list[Step]:
    """Consecutive steps of the same layers, such as the parts of a softmax, count as one."""
    steps = []
    for _, group in groupby(times, lambda step: {label.layer for label in step.labels}):
        parts, methods = list(group), dict[str, dict[str, None]]()
        labels = [label for part in parts for label in part.labels]
        for label in labels:
            methods.setdefault(label.layer, {})[label.method] = None
        listed = {layer: list(used) for layer, used in methods.items()}
        precisions = {label.layer: label.precision for label in labels if label.flops}
        steps.append(Step(listed, sum(x.seconds for x in parts), sum(x.flops for x in parts), precisions))
    return steps
