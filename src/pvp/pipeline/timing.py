"""Where a run's time goes: a tally for each node, and a trace if one is wanted."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, Self

from pvp.errors import PvpError
from pvp.outputs import OutputFolder
from pvp.pipeline.graph import Graph, Node
from pvp.pipeline.streams import Stream
from pvp.pipeline.tracing import Trace
from pvp.plugins.contract import Instance, Mode

_TRACE_BUFFER = 1 << 20


@dataclass
class Tally:
    """Threads add to it without a lock: Python does not switch between them inside `x.n += number`."""

    calls: int = 0
    seconds: float = 0.0
    failures: int = 0
    lanes: int | None = None
    """How many calls it can make at once, if not as many as there are workers."""


class Timings:
    """Wraps a run's nodes. The trace, if there is to be one, is written while this is entered."""

    def __init__(self, trace: Path | None = None, guard: OutputFolder | None = None) -> None:
        self.tallies: dict[str, Tally] = {}
        """By node. Decoding a video and saving a result count as nodes of their own."""
        self.seconds = 0.0
        """From when the nodes had opened to the end."""
        self.workers = 1
        self._path, self._guard = trace, guard or OutputFolder(None)
        self._trace: Trace | None = None
        self._files = ExitStack()
        self._start = perf_counter()

    def __enter__(self) -> Self:
        if self._path:
            try:
                if self._path.is_dir():
                    raise PvpError(f'"{self._path}" is a folder. Name a file for the trace.')
                with ExitStack() as files:
                    partial_path = files.enter_context(self._guard.creating(self._path))
                    self._trace = Trace(files.enter_context(partial_path.open("wb", _TRACE_BUFFER)))
                    files.callback(self._trace.finish)
                    self._files = files.pop_all()
            except OSError as error:
                raise PvpError(f'The trace "{self._path}" cannot be written: {error.strerror}.') from None
        return self

    def __exit__(self, *error: Any) -> None:
        self.seconds = perf_counter() - self._start
        try:
            self._files.__exit__(*error)
        except OSError as fault:
            raise PvpError(f'The trace "{self._path}" cannot be written: {fault.strerror}.') from None

    def begin(self, workers: int) -> None:
        self.workers, self._start = workers, perf_counter()

    def watch(self, node: Node, instance: Instance) -> Instance:
        if node.is_relay:
            return instance
        saves = node.type.name == "save" and node.type.describe_again is None
        name = f"{node.name} (saving)" if saves else node.name
        tally = (
            None if node.body else self.tallies.setdefault(name, Tally())
        )  # A body's nodes have their own.
        if tally and node.type.mode is not Mode.PARALLEL:
            tally.lanes = (tally.lanes or 0) + 1 if node.opens_per_stream else 1
        # A batch that fails is tried again item by item, and only those failures count.
        batch = instance.process_batch and self._wrapped(name, tally, instance.process_batch, batch=True)
        return replace(instance, process=self._wrapped(name, tally, instance.process), process_batch=batch)

    def watch_decoding(self, graph: Graph, stream: Stream) -> Stream:
        """Recordings are decoded on their streams' own threads, and not by nodes."""

        def decode(name: str, frames: Callable[[int], Iterator[Any]], threads: int) -> Iterator[Any]:
            tally = self.tallies.setdefault(name, Tally())
            tally.lanes = (tally.lanes or 0) + 1
            yield from iter(self._wrapped(name, tally, partial(next, frames(threads), None)), None)
            tally.calls -= 1  # The last one found the end.

        tracks = (
            replace(
                track, decode=track.decode and partial(decode, f"{source.end.node} (decoding)", track.decode)
            )
            for source, track in zip(graph.sources, stream.tracks)
        )
        return replace(stream, tracks=tuple(tracks))

    def _wrapped(
        self, name: str, tally: Tally | None, function: Callable[..., Any], *, batch: bool = False
    ) -> Callable[..., Any]:
        timed = _tallied(tally, function, batch) if tally else function
        return self._trace.spanning(name, timed) if self._trace else timed


def _tallied(tally: Tally, function: Callable[..., Any], batch: bool) -> Callable[..., Any]:
    def timed(*inputs: Any) -> Any:
        start = perf_counter()
        try:
            return function(*inputs)
        except BaseException:
            tally.failures += not batch
            raise
        finally:
            seconds, calls = perf_counter() - start, len(inputs[0]) if batch else 1
            tally.seconds += seconds
            tally.calls += calls

    return timed
