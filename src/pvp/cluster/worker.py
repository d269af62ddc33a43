"""What a Ray actor holds: one ordinary run, to which shards are added as they come."""

import json
import pickle
import socket
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from pvp.cluster import messages as say
from pvp.cluster.files import RemoteFolder
from pvp.cluster.package import Package
from pvp.errors import PvpError
from pvp.pipeline.crashes import name_crashes
from pvp.pipeline.graph import Graph
from pvp.pipeline.job import all_nodes, remembers
from pvp.pipeline.run import Run
from pvp.pipeline.streams import Stream, is_saved
from pvp.plugins.contract import Mode
from pvp.results import Result

_POLL_SECONDS = 0.25
# Asking before each file costs over a millisecond. So other items go on meanwhile, and ask together.
_SPARE_THREADS, _ASKED_TOGETHER, _GATHERING_SECONDS = 12, 8, 0.03
_MOST_UNSENT = 8192  # Then the run waits, as it does for any slow consumer.


class Worker:
    """The driver calls `exchange` over and over. Whatever may have a question runs on another thread."""

    def __init__(self, package: Package, scratch: Path, cpus: int) -> None:
        name_crashes()
        self._changed = threading.Condition()
        self._news: list[say.News] = []
        self._results = self._questions = self._enough = 0
        self._paused: Callable[[], AbstractContextManager[bool]] = lambda: nullcontext(False)
        self._urgent = False
        self._orders: SimpleQueue[say.Order] = SimpleQueue()
        self._numbers = count()
        self._asked: dict[int, Future[Any]] = {}
        self._out = RemoteFolder(self._ask, self._tell)
        self._start(partial(self._obey, package, scratch, cpus))

    def exchange(self, orders: Sequence[say.Order], enough: int) -> list[say.News]:
        """Returns when it has `enough` results, or other news that cannot wait, or has waited a while."""
        for order in orders:
            if isinstance(order, say.Answer):
                self._asked.pop(order.number).set_result(order.value)
            else:
                self._orders.put(order)
        with self._changed:
            self._enough = enough
            self._changed.wait_for(lambda: self._is_due() or self._questions, _POLL_SECONDS)
            self._changed.wait_for(lambda: self._is_due() or not self._questions, _GATHERING_SECONDS)
            self._questions = 0
            news, self._news, self._results, self._urgent = self._news, [], 0, False
            self._changed.notify_all()
        return news

    def _is_due(self) -> bool:
        return self._urgent or self._results >= self._enough or self._questions >= _ASKED_TOGETHER

    def _tell(self, news: say.News, *, may_wait: bool = False) -> None:
        with self._changed:
            self._news.append(news)
            self._results += isinstance(news, say.Done)
            self._questions += isinstance(news, say.Question)
            self._urgent |= not (may_wait or isinstance(news, say.Done | say.Written | say.Edge))
            if self._is_due() or (may_wait and self._questions == 1):
                self._changed.notify_all()
            while self._results >= _MOST_UNSENT:
                self._changed.wait()

    def _ask(self, about: Any) -> Any:
        number = next(self._numbers)
        self._asked[number] = answer = Future[Any]()
        with self._paused() as others_go_on:
            self._tell(say.Question(number, about), may_wait=others_go_on)
            value = answer.result()
        if isinstance(value, Exception):
            raise value
        return value

    def _start(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                reason = str(error) if isinstance(error, PvpError) else traceback.format_exc()
                self._tell(say.Broke(f"On {socket.gethostname()}: {reason}"))

        threading.Thread(target=guarded, daemon=True).start()

    def _obey(self, package: Package, scratch: Path, cpus: int) -> None:
        graph, outlines = package.unpack(scratch, lambda *part: self._ask(say.Fetch(*part)))
        self._out.streams_restart = any(map(remembers, all_nodes(graph)))
        run = _OpenRun(graph, outlines, cpus, self._out, self._tell)
        self._paused = run.paused
        self._start(partial(self._report, run))
        self._tell(say.Ready())
        feeds: dict[str, SimpleQueue[list[list[Any]] | None]] = {}
        while True:
            match self._orders.get():
                case say.Range(stream, rows):
                    if stream not in feeds:
                        feeds[stream] = SimpleQueue()
                        run.add(stream, partial(_fed_rows, feeds[stream]))
                    feeds[stream].put(rows)
                case say.End(stream):
                    feeds.pop(stream).put(None)
                case say.Whole(pickled, start, retry):
                    whole = pickle.loads(pickled)
                    run.add(whole.name, partial(_read_rows, whole, cpus, start, retry))
                case _:
                    for feed in feeds.values():
                        feed.put(None)
                    return run.interrupt()

    def _report(self, run: Run) -> None:
        for result in run:
            item = result.item._replace(stamp=None)
            self._tell(say.Done(item, result.to_json(), result.error, self._out.take_held(item)))


def _writes_for_each_item(graph: Graph) -> bool:
    types = graph.types
    sinks = (node.type.sink and node.type.mode is Mode.PARALLEL for node in all_nodes(graph))
    return any(sinks) or any(is_saved(types[end]) for end in graph.results.values())


def _fed_rows(feed: SimpleQueue[list[list[Any]] | None], width: int) -> Iterator[list[Any]]:
    for rows in iter(feed.get, None):
        yield from (row + [None] * (width - len(row)) for row in rows)


def _read_rows(
    stream: Stream, threads: int, start: int, retry: frozenset[int], width: int
) -> Iterator[list[Any]]:
    return (row for row in stream.rows(width, threads) if row[0].index >= start or row[0].index in retry)


@dataclass(frozen=True)
class _Shard(Stream):
    read: Callable[[int], Iterator[list[Any]]]

    @property
    def is_fleeting(self) -> bool:
        return True  # The driver decides how many streams are open, so none waits its turn here.

    def rows(self, width: int, threads: int = 1) -> Iterator[list[Any]]:
        return self.read(width)


class _OpenRun(Run):
    """It is told of every stream, but reads only those that are added. It lasts until it is interrupted."""

    def __init__(
        self,
        graph: Graph,
        outlines: Sequence[Stream],
        cpus: int,
        out: RemoteFolder,
        tell: Callable[[say.News], None],
    ) -> None:
        self._tell = tell
        self._outlines = {stream.name: stream for stream in outlines}
        if _writes_for_each_item(graph):
            self._spare_threads = _SPARE_THREADS
        super().__init__(graph, outlines, cpus, out)
        self.paused = self._workers.paused

    def add(self, name: str, read: Callable[[int], Iterator[list[Any]]]) -> None:
        outline = self._outlines[name]
        with self._closing:
            self._waiting = deque([_Shard(name, outline.tracks, None, outline.one_of_several, read)])
            try:
                super()._start_streams()
            except PvpError as error:
                self._tell(say.Ended(name, {}, [str(error)], whole=False))

    def _start_streams(self) -> None:
        self._waiting.clear()

    def _counted(self, result: Result) -> Iterator[Result]:
        yield result  # The driver counts failures, and decides when to stop.

    def _expects_more(self) -> bool:
        return True

    def _record_end(self, stream: str | None, summaries: Any, faults: list[str], *, ended: bool) -> None:
        super()._record_end(stream, summaries, faults, ended=ended)
        try:
            if stream is None and self.out:
                self.out.finish_appending()
            plain = json.loads(self.summary_line(stream))["summary"] if stream in self.summaries else {}
        except PvpError as error:
            plain = {}
            self._faults.append(str(error))
        told = [self._faults.pop(0) for _ in range(len(self._faults))]
        spoiled = faults or stream in self._broken
        self._tell(say.Ended(stream, plain, told, whole=ended and not spoiled))
        self.summaries.pop(stream, None)
        self._summary_lines.pop(stream, None)
