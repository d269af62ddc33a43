"""One run of a pipeline: its nodes' lives, its streams, and the delivery of results."""

import json
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

from pvp.appending import CLOSING, OPENING, WRITER
from pvp.cores import available_cores
from pvp.datatypes import ANY
from pvp.errors import PvpError
from pvp.outputs import OutputFolder
from pvp.pipeline.assembly import assemble
from pvp.pipeline.budget import keep_freed_frames, library_threads
from pvp.pipeline.chains import Row, compile_chain, tap_runner
from pvp.pipeline.failures import Failures, is_disk_full
from pvp.pipeline.graph import Graph, Node
from pvp.pipeline.instances import Instances
from pvp.pipeline.job import Job
from pvp.pipeline.scheduler import Lane, Scheduler
from pvp.pipeline.streams import Stream
from pvp.pipeline.timing import Timings
from pvp.pipeline.workers import Workers
from pvp.plugins.context import Context
from pvp.plugins.faults import explain
from pvp.results import Result, to_plain
from pvp.values import Item

# Scheduling a parcel costs some tens of microseconds a chain. This much work hides it, and twice as much
# does for several chains.
_PARCEL_SECONDS = 0.002
_REGROUP_SECONDS = 0.05
_MAX_GROUP = 64
_LIVE_GRACE = 0.5  # Seconds, for live sources to hang up.


class RunError(PvpError):
    """The run or one of its streams stopped early, or a node could not be opened for a stream or closed."""


class Run:
    """Iterate over it for each item's Result, in its stream's order, or `wait()` for the end.

    Leaving a `with` block stops the run and closes every node. Items move only as fast as results are taken.
    """

    _spare_threads = 0

    def __init__(
        self,
        graph: Graph,
        streams: Sequence[Stream],
        workers: int | None,
        out: OutputFolder | None,
        timings: Timings | None = None,
        *,
        job: Job | None = None,
        keep_going: bool = False,
    ) -> None:
        lengths = [stream.length for stream in streams]
        self.total: int | None = None if None in lengths else sum(filter(None, lengths))
        """How many items there will be, if that is known."""
        self.items = 0
        self.failures = Failures()
        self.summaries: dict[str | None, dict[str, Any]] = {**job.summaries} if job else {}
        """What nodes returned from `close`, by stream and node. The stream is None for a shared instance."""
        self.out = out
        self.timings = timings
        self.job = job
        self._faults: list[str] = []
        self._broken: set[str] = set()  # The streams that have a fault.
        self._started = self._finished = False
        self._keep_going = keep_going or bool(job and job.resumed)  # It starts with the items that failed.
        self._summary_lines: dict[str | None, str] = {}
        self._taken: Result | None = None
        self._closing = threading.RLock()
        self._launch(graph, streams, workers)

    def _launch(self, graph: Graph, streams: Sequence[Stream], workers: int | None) -> None:
        """Opens the nodes and starts the threads. A run on a cluster starts workers there instead."""
        out, timings, job = self.out, self.timings, self.job
        self._count = workers or available_cores()
        budget = min(self._count, available_cores())
        self._plan, self._layout = assemble(graph, streams, saves=out is not None)
        self._nodes = [step.node for chain in self._plan.chains for step in chain.steps]
        self._makers = [
            compile_chain(chain, self._plan, several_streams=len(streams) > 1) if chain.steps else None
            for chain in self._plan.chains
        ]
        self._sources = [source.end for source in graph.sources]
        self._live = [source for stream in streams for source in stream.live]
        streams = job.to_read if job else streams
        self._decoding_threads = max(1, budget // len(streams or [None]))
        self._scheduler = Scheduler(
            self._plan, self._count + self._spare_threads, graph.max_in_flight, live=bool(self._live)
        )
        self._workers = Workers(self._scheduler, self._count, budget, self._spare_threads)
        self._context = Context(
            budget=budget, threads=self._workers.threads, share=self._workers.share, out=out
        )
        if timings:
            self._context = replace(self._context, watch=timings.watch)
            streams = [timings.watch_decoding(graph, stream) for stream in streams]
        self._waiting = deque(sorted(streams, key=lambda stream: not stream.is_fleeting))
        self._active: dict[Lane, tuple[Stream, Instances]] = {}
        self._parcels = self._commit_parcels()
        plain = (Result(row, self._layout) for rows in self._parcels for row in rows)
        self._results = self._journaled(plain) if job else plain

        keep_freed_frames()
        with ExitStack() as stack:
            stack.enter_context(timings or nullcontext())
            self._shared = self._open(lambda node: not node.opens_per_stream and not node.type.sink)
            stack.callback(self._close_nodes)
            stack.callback(self._stop)
            self._start_streams()
            self._open_shared_sinks()
            stack.enter_context(library_threads(budget if self.total == 1 else 1))
            if timings:
                timings.begin(self._count)
            self._workers.start()
            self._cleanup, self._started = stack.pop_all(), True

    @property
    def failed(self) -> int:
        return self.failures.count

    @property
    def skipped(self) -> int:
        """How many items it has passed over so far, since an earlier attempt committed them."""
        return self.job.skipped if self.job else 0

    @property
    def dropped(self) -> int:
        """How many frames live sources have dropped so far."""
        return sum(source.counts()["dropped"] for source in self._live)

    def __iter__(self) -> Iterator[Result]:
        return self._results

    def __next__(self) -> Result:
        return next(self._results)

    def wait(self) -> Self:
        """Runs to the end and drops the results. Warns if items failed, since nobody else will see it."""
        deque(self._results if self.job else self._parcels, maxlen=0)
        if self.failures.first:
            warnings.warn(f"{self.failed} of {self.items} items failed. {self.failures.first}", stacklevel=2)
        return self

    def interrupt(self) -> None:
        """From another thread: ends the iteration once the calls under way have returned."""
        self._stop()

    def close(self) -> None:
        """Lets the calls under way return, then closes every node. Safe at any moment, and more than once."""
        try:
            self._commit_taken()
        finally:
            self._shut_down()
        if self._faults:
            faults, self._faults = self._faults, []
            raise RunError("\n".join(dict.fromkeys(faults)))

    def summary_line(self, stream: str | None) -> str:
        """The line that `pvp run` prints for one of `summaries`."""
        if stream not in self._summary_lines:  # Once, since that may save files.
            item = Item(stream or "all", 0, relative=stream or "all")
            with WRITER.being(stream, CLOSING):
                plain = {
                    node: to_plain(value, ANY, item, self.out, f"./{node}.summary")
                    for node, value in self.summaries[stream].items()
                }
            self._summary_lines[stream] = json.dumps({"stream": stream, "summary": plain})
        return self._summary_lines[stream]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self.close()
        else:
            self._shut_down()
            for fault in dict.fromkeys(self._faults):
                if fault not in str(error):
                    error.add_note(fault)

    def _shut_down(self) -> None:
        self._stop()  # First, so that a second Ctrl-C here cannot close a node that is being called.
        with self._closing:
            self._taken = None
            try:
                self._cleanup.close()
            finally:
                if self.job:
                    try:
                        self.job.close(finished=self._finished and not self._faults and not self.failed)
                    except PvpError as error:
                        self._faults.append(str(error))

    def _stop(self) -> None:
        for source in self._live:
            source.stop()
        self._workers.stop()

    def _journaled(self, results: Iterator[Result]) -> Iterator[Result]:
        try:
            for self._taken in results:
                yield self._taken
                self._commit_taken()
        except BaseException:
            self._shut_down()
            raise

    def _commit_taken(self) -> None:
        with self._closing:
            result, self._taken = self._taken, None
            if self.job and result is not None:
                try:
                    self.job.commit(result)
                except PvpError as error:
                    raise RunError(str(error)) from None

    def _commit_parcels(self) -> Iterator[list[Row]]:
        width, group = self._plan.width, 1
        seconds = _PARCEL_SECONDS * min(len(self._plan.chains), 2)
        since, cpu_since, committed = time.perf_counter(), time.process_time(), 0
        idle = self.job.save if self.job else None
        try:
            while self._expects_more() and (done := self._workers.next_completed(idle)):
                if isinstance(done, Lane):
                    self._next_stream(done)
                    continue
                if max(map(len, done.rows)) > width:
                    yield from self._one_by_one(done.rows)
                else:
                    self.items += len(done.rows)
                    yield done.rows
                committed += len(done.rows)
                elapsed = time.perf_counter() - since
                if committed >= self._scheduler.limit or elapsed > _REGROUP_SECONDS:
                    cpu = time.process_time() - cpu_since  # With many workers, even slow items come fast.
                    group = max(1, min(2 * group, _MAX_GROUP, int(seconds * committed / max(elapsed, cpu))))
                    since, cpu_since, committed = since + elapsed, cpu_since + cpu, 0
                self._workers.commit(done, group)
            self._finished = not self._active and not self._waiting
        except BaseException:
            self._shut_down()
            raise
        self.close()

    def _one_by_one(self, rows: list[Row]) -> Iterator[list[Row]]:
        """Some of these have failed, which may be the end of the run."""
        for row in rows:
            yield from ([row] for _ in self._counted(Result(row, self._layout)))

    def _counted(self, result: Result) -> Iterator[Result]:
        """Yields the result, unless it is a reason to stop before it. It may also be one to stop after."""
        if error := result.error:
            if self.out and is_disk_full(error.message):  # No fault of the item's, so it is not committed.
                raise RunError(f"The run stopped for want of room. {error.describe(result.item)}")
            self.failures.add(result.item, error)
        self.items += 1
        yield result
        may_stop = error and not self._keep_going and self.items != self.total
        if may_stop and self.failures.are_hopeless(self.items, self._open_streams()):
            raise RunError(
                f"The run stopped, since its first {self.items} items all failed alike. "
                "Mend that, or pass --keep-going."
            )

    def _expects_more(self) -> bool:
        return bool(self._active)

    def _open_streams(self) -> Iterator[str]:
        return (stream.name for stream, _ in self._active.values())

    def _open(self, wanted: Callable[[Node], bool], context: Context | None = None) -> Instances:
        context = context or self._context
        with WRITER.being(context.stream, OPENING):
            return Instances(filter(wanted, self._nodes), context)

    def _open_shared_sinks(self) -> None:
        """After the first stream's nodes, so that one which cannot start costs no file and no journal."""
        self._shared |= self._open(lambda node: not node.opens_per_stream and node not in self._shared)

    def _start_streams(self) -> None:
        """Streams of files take turns, so that a thousand videos are not all open at once."""
        while self._waiting and (self._waiting[0].is_fleeting or self._turns_taken() < self._count):
            stream = self._waiting.popleft()
            lane = Lane(prompt=stream.is_fleeting)
            context = replace(
                self._context, stream=stream.name, stop_stream=partial(self._stop_stream, stream, lane)
            )
            own = self._open(lambda node: node.opens_per_stream, context)
            self._active[lane] = stream, own
            self._open_shared_sinks()
            instances = {**self._shared, **own}
            runners = [
                make([instances[step.node] for step in chain.steps])
                if make
                else tap_runner(chain, lane.row_at)
                for chain, make in zip(self._plan.chains, self._makers)
            ]
            rows = stream.rows(self._plan.width, self._decoding_threads)
            rows = self.job.pending(stream, rows) if self.job else rows
            self._workers.feed(lane, rows, runners, partial(self._stream_failed, stream))

    def _turns_taken(self) -> int:
        return sum(not stream.is_fleeting for stream, _ in self._active.values())

    def _next_stream(self, finished: Lane) -> None:
        with self._closing:
            if finished not in self._active:
                return None  # Another thread has closed the run.
            self._close_stream(*self._active.pop(finished), ended=True)
            if any(map(is_disk_full, self._faults)):
                raise RunError("The run stopped for want of room.")
            while True:
                try:
                    return self._start_streams()
                except PvpError as error:  # The other streams go on.
                    self._faults.append(str(error))

    def _stream_failed(self, stream: Stream, error: BaseException) -> None:
        self._broken.add(stream.name)
        self._faults.append(f'The stream "{stream.name}" stopped early: {explain(error)}')

    def _stop_stream(self, stream: Stream, lane: Lane, reason: str) -> None:
        self._stream_failed(stream, PvpError(reason))
        lane.cancelled = True
        for source in stream.live:
            source.stop()

    def _close_nodes(self) -> None:
        while self._active:
            self._close_stream(*self._active.pop(next(iter(self._active))))
        self._close(None, self._shared)
        for source in self._live:
            source.join(_LIVE_GRACE / len(self._live))

    def _close_stream(self, stream: Stream, instances: Instances, *, ended: bool = False) -> None:
        nodes = [end.node for end in self._sources]
        for end, track in zip(self._sources, stream.tracks):
            if track.live:
                track.live.stop()
                name = end.node if nodes.count(end.node) == 1 else str(end)
                self.summaries.setdefault(stream.name, {})[name] = track.live.counts()
        self._close(stream.name, instances, ended=ended)

    def _close(self, stream: str | None, instances: Instances, *, ended: bool = False) -> None:
        with WRITER.being(stream, CLOSING):
            summaries, faults = instances.close()
        self._record_end(stream, summaries, faults, ended=ended)

    def _record_end(
        self, stream: str | None, summaries: dict[str, Any], faults: list[str], *, ended: bool
    ) -> None:
        self._faults += faults
        if summaries:
            self.summaries.setdefault(stream, {}).update(summaries)
        if self.job and self._started:
            # A summary that is not JSON is no fault in Python, and a broken journal is reported as it closes.
            with suppress(PvpError, OSError):
                line = self.summary_line(stream) if stream in self.summaries else None
                spoiled = faults or stream in self._broken or stream in self.failures.streams
                self.job.end_stream(stream, line, whole=ended and not spoiled)
