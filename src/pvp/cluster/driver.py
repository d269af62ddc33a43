"""A run whose items are worked on elsewhere. It keeps the journal, the output folder and the order."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pvp.cluster import messages as say
from pvp.cluster.connection import connected
from pvp.cluster.files import Desk
from pvp.cluster.package import Package
from pvp.cluster.shards import Dealer, keeps_streams_whole
from pvp.errors import PvpError
from pvp.pipeline.config import Given
from pvp.pipeline.graph import Graph
from pvp.pipeline.run import Run, RunError
from pvp.pipeline.streams import Stream
from pvp.results import Layout, Result

if TYPE_CHECKING:
    from pvp.cluster.crew import Member

# An exchange costs each side most of a millisecond, so a range that holds this much work hides it.
_RANGE_SECONDS = 0.2
_LARGEST_RANGE = 1024
_MOMENT = 0.05
_NO_OUTPUTS = Layout({}, {})


class _Line(Result):
    """A result of which only the line has travelled."""

    def __init__(self, done: say.Done) -> None:
        super().__init__([done.item, done.failure], _NO_OUTPUTS)
        self._line = done.line


class ClusterRun(Run):
    def __init__(
        self, address: str, config: Path, settings: Mapping[str, Given], *usual: Any, **options: Any
    ) -> None:
        self._address, self._config, self._settings = address, config, settings
        super().__init__(*usual, **options)

    def _launch(self, graph: Graph, streams: Sequence[Stream], workers: int | None) -> None:
        assert self.out
        whole = keeps_streams_whole(graph, streams)
        self._dealer = Dealer(self.job.to_read if self.job else streams, self.job, whole=whole)
        self._package = Package.of(self._config, self._settings, graph, streams)
        self._desk = Desk(self.out)
        self._batch = max((node.batch for node in graph.nodes), default=1)
        self._last_endings: list[say.Ended] = []
        self._stopping = False
        self._live, lines = [], self._deliver()
        self._parcels = ([] for _ in lines)  # For `wait`, which wants no results.
        self._results = self._journaled(lines) if self.job else lines
        with ExitStack() as stack:
            stack.enter_context(connected(self._address))
            from pvp.cluster.crew import Crew, check_machines  # Only now may Ray be imported.

            check_machines(self._package.expects, self.out.path)
            self._crew = Crew(self._package, workers, max(1, self._dealer.most_workers))
            try:
                while not any(member.ready for member in self._crew.members):
                    self._turn(deals=False)
            except RunError as error:  # No item has run, so this is the config's fault or a model's.
                raise PvpError(str(error)) from None
            stack.callback(self._wind_down)
            self._cleanup, self._started = stack.pop_all(), True

    def _stop(self) -> None:
        self._stopping = True

    def _open_streams(self) -> Iterator[str]:
        return iter(self._dealer.courses)

    def _deliver(self) -> Iterator[Result]:
        ready = self._dealer.ready
        try:
            while not self._stopping and (ready or not self._dealer.finished):
                if not ready:
                    self._turn(deals=True)
                elif isinstance(done := ready.popleft(), say.Done):
                    self._desk.hold(done)
                    yield from self._counted(_Line(done))
                else:
                    self._end(*done)
            self._finished = not self._stopping
        except BaseException:
            self._shut_down()
            raise
        self.close()

    def _turn(self, *, deals: bool) -> None:
        """Calls each worker that has something to hear or to tell, and takes in the answers that come."""
        if not self._stopping:
            self._crew.hire()
        all_sizes = sum(member.size for member in self._crew.members)
        for member in self._crew.idle():
            if deals and member.ready:
                self._deal(member, all_sizes)
            busy = member.rows or member.stream or member.closing or member.stopping or not member.ready
            if busy or member.orders:
                spare = len(member.rows) - member.size
                self._crew.call(member, spare if spare > 0 else len(member.rows) or _LARGEST_RANGE)
        quiet = True
        for member, news in self._crew.answers(_MOMENT):
            quiet = False
            if news is None:
                self._lose(member)
            for one in news or ():
                self._hear(member, one)
        if quiet and self.job and deals:
            self.job.save()

    def _deal(self, member: Member, all_sizes: int) -> None:
        least = self._crew.cpus * self._batch
        member.size = max(member.size, least)
        if dealt := self._dealer.deal(member, all_sizes):
            now = time.monotonic()
            fitting = int(dealt * _RANGE_SECONDS / (now - member.dealt_at))
            member.size, member.dealt_at = max(least, min(fitting, 2 * member.size, _LARGEST_RANGE)), now

    def _hear(self, member: Member, news: say.News) -> None:
        match news:
            case say.Done():
                self._desk.settle((news.item.stream, news.item.index))
                self._dealer.receive(member, news)
            case say.Written(partial):
                self._desk.written(partial)
            case say.Question(number, about):
                try:
                    value = self._answer(member, about)
                except (PvpError, OSError) as error:  # It fails the item, as it would have on one machine.
                    value = error
                member.orders.append(say.Answer(number, value))
            case say.Edge():
                self._desk.add_edge(member, news)
            case say.Ready():
                member.ready = True
            case say.Ended(None) if member.stopping:
                self._desk.settle_stream(member, None)
                self._last_endings.append(news)
                self._crew.dismiss(member)
            case say.Ended(str(stream)):
                self._desk.settle_stream(member, stream)
                self._dealer.close(member, news)
            case say.Broke(reason):
                self._crew.dismiss(member)
                self._desk.take_back(member)
                raise RunError(reason)

    def _answer(self, member: Member, about: Any) -> Any:
        assert self.out
        match about:
            case say.Claim(_, writer):
                return self._desk.grant(member, about, replay=bool(writer and self._dealer.is_replay(writer)))
            case say.Append():
                return self._desk.open(member, about)
            case say.Fetch(path, offset):
                return self._package.part(path, offset)
        return self.out.locate("")

    def _lose(self, member: Member) -> None:
        if member.ready:
            print("A worker was lost. Others will do what it had not finished.", file=sys.stderr)
        self._desk.take_back(member)
        self._dealer.lose(member)

    def _end(self, stream: str | None, endings: Sequence[say.Ended]) -> None:
        """A node that had an instance on several workers gives the list of their summaries."""
        gathered: dict[str, list[Any]] = {}
        for ended in endings:
            for node, summary in ended.summaries.items():
                gathered.setdefault(node, []).append(summary)
        summaries = {node: own if len(own) > 1 else own[0] for node, own in gathered.items()}
        faults = [fault for ended in endings for fault in ended.faults]
        whole = stream is not None and not self._stopping and all(ended.whole for ended in endings)
        self._record_end(stream, summaries, faults, ended=whole)

    def _wind_down(self) -> None:
        """The workers close their nodes, which finishes their videos. Results that come now are dropped."""
        for member in list(self._crew.members):
            if member.ready:
                member.orders.append(say.Stop())
                member.stopping = True
            else:
                self._crew.dismiss(member)
                self._desk.take_back(member)
        while self._crew.members:
            try:
                self._turn(deals=False)
            except PvpError as error:
                self._faults.append(str(error))
        for done in self._dealer.ready:
            if not isinstance(done, say.Done):
                self._end(*done)
        self._end(None, self._last_endings)
        self._desk.close()
