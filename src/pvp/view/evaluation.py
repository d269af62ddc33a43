"""Runs one item in an ordinary Run, whose nodes answer from memory unless a change reaches them."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pvp.cores import available_cores
from pvp.nodes.tracks import Track
from pvp.pipeline.graph import End, Graph, Node, look_ahead
from pvp.pipeline.instances import open_node
from pvp.pipeline.run import Run
from pvp.pipeline.sealing import detached
from pvp.pipeline.streams import Stream
from pvp.plugins.context import Context
from pvp.plugins.contract import ITEM, Instance, Mode, Port
from pvp.results import Failure, ItemError
from pvp.values import SKIP, Item
from pvp.view.reels import Reel, reel_of

MEMORY_BYTES = 512 << 20  # For other items and settings than those on show.
_SPARE_FRAMES = 16


class Call(NamedTuple):
    """What a node did when it was called."""

    value: Any
    error: BaseException | None
    seconds: float
    serial: int
    """No two calls have the same."""
    cold: bool = False
    """Whether it was the instance's first, in which a model plans and compiles."""


@dataclass
class Outcome:
    item: Item
    span: range
    """The items that may be asked for."""
    first: int = 0
    """The earliest item that was run, for the sake of nodes that remember."""
    values: dict[End, Any] = field(default_factory=dict)
    """A value, SKIP or a Failure for every output."""
    error: Failure | None = None
    calls: dict[str, Call] = field(default_factory=dict)
    ran: set[str] = field(default_factory=set)
    """The nodes that did not answer from memory."""


class _Memory:
    """Forgets the least recently used, but never what the latest two evaluations show."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._shown: dict[Hashable, Any] = {}
        self._shown_before: dict[Hashable, Any] = {}

    def turn(self) -> None:
        self._shown_before, self._shown = self._shown, {}

    def get(self, key: Hashable) -> Any:
        return self._entries[key][0] if key in self._entries else self._shown_before.get(key)

    def put(self, key: Hashable, value: Any, *, shown: bool) -> None:
        if shown:
            self._shown[key] = value
        if key not in self._entries:
            self._entries[key] = value, (weight := _weight(value))
            self._bytes += weight
        self._entries.move_to_end(key)
        while self._bytes > MEMORY_BYTES:
            self._bytes -= self._entries.popitem(last=False)[1][1]


def _weight(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return 256 + value.nbytes
    if isinstance(value, list | tuple | dict):
        return 256 + sum(map(_weight, value.values() if isinstance(value, dict) else value))
    return 256


class Evaluator:
    """Lives as long as the config and its plug-ins stay the same, and keeps their nodes open."""

    def __init__(self, history: int) -> None:
        self._history = history
        self._memory = _Memory()
        self._open: dict[str, tuple[Hashable, Instance]] = {}
        self._reels: tuple[str | None, list[Reel]] = None, []

    def evaluate(self, graph: Graph, changes: Mapping[str, str], stream: Stream, index: int) -> Outcome:
        """`graph` has the `changes` already. They are keyed as --set is, and tell what to run again."""
        lineage = _lineage(graph)
        feeds = [feed for node in graph.nodes for feed in node.all_feeds]
        back = sum(max(0, -feed.window[0]) for feed in feeds if feed.window)
        if any(feed.previous for feed in feeds) or any(map(_is_stateful, graph.nodes)):
            back += self._history
        ahead = look_ahead(graph.nodes) or 0
        reels = self._reels_of(stream, back + ahead + _SPARE_FRAMES)
        spans = [reel.span for reel, track in zip(reels, stream.tracks) if not track.repeats] or [range(1)]
        span = range(max(each.start for each in spans), min(each.stop for each in spans))
        index = max(span.start, min(index, span.stop - 1))
        items = range(max(span.start, index - back), min(span.stop, index + ahead + 1))
        outcome = Outcome(Item(stream.name, index), span, items.start)
        self._memory.turn()

        remembered = {feed.origin for feed in feeds if feed.crosses_time}
        every_item = {
            ancestor
            for node in graph.nodes
            if _is_stateful(node) or remembered.intersection(node.ends)
            for ancestor in lineage[node]
        }
        nodes = []
        for node in graph.nodes:
            if not node.type.sink and not node.is_relay:  # A Run without `out` never opens a sink.
                settings = frozenset(pair for each in lineage[node] for pair in _changes_to(each, changes))
                in_time = any(map(_remembers, lineage[node]))
                key = node.name, stream.name, settings, items if in_time else None
                own = _changes_to(node, changes), stream.name if node.per_stream else None
                node = self._remembering(node, key, own, outcome, node in every_item)
            nodes.append(node)
        tracks = [
            self._excerpt(source.end, track, reel, items, outcome)
            for source, track, reel in zip(graph.sources, stream.tracks, reels)
        ]
        ends = {str(end): end for end in graph.types}
        excerpt = replace(stream, tracks=tuple(tracks), length=len(items))
        with Run(
            replace(graph, nodes=tuple(nodes), results=ends), [excerpt], 1, None, keep_going=True
        ) as run:
            (result,) = (result for result in run if items[result.item.index] == index)
        outcome.item, outcome.error = result.item._replace(index=index), result.error
        if stream.live:
            outcome.span = range(span.start, max(span.stop, items.stop + 1))
        for name, end in ends.items():
            try:
                outcome.values[end] = result.get(name, SKIP)
            except ItemError as error:
                outcome.values[end] = error.failure
        return outcome

    def close(self) -> None:
        self._close_reels()
        while self._open:
            _close(self._open.popitem()[1][1])

    def _reels_of(self, stream: Stream, kept: int) -> list[Reel]:
        if self._reels[0] != stream.name:
            self._close_reels()
            self._reels = stream.name, [reel_of(track, kept) for track in stream.tracks]
            if stream.live:
                self._memory = _Memory()  # Its items are numbered from 0 again.
        return self._reels[1]

    def _close_reels(self) -> None:
        for reel in self._reels[1]:
            reel.close()
        self._reels = None, []

    def _excerpt(self, end: End, track: Track, reel: Reel, items: range, outcome: Outcome) -> Track:
        """The track's entries for these items, each with its number."""
        locate, stream = track.locate, outcome.item.stream

        def load(numbered: tuple[int, Any]) -> Any:
            number, entry = numbered
            shown = track.repeats or number == outcome.item.index
            work = partial(_call, track.load, entry)
            return _answer(self._recall(end.node, (end, stream, number), work, outcome, shown))

        entries = [(number, reel[number]) for number in (range(1) if track.repeats else items)]
        located = (lambda numbered: locate(numbered[1])) if locate else None
        return Track(track.name, entries, load, len(entries), track.repeats, located)

    def _remembering(self, node: Node, key: Hashable, own: Hashable, outcome: Outcome, always: bool) -> Node:
        """`key` tells what its values depend on, and `own` what its instance does."""
        cores = available_cores()
        context = Context(stream=outcome.item.stream, budget=cores, threads=lambda: cores)
        fresh: list[Instance] = []
        # State cannot be taken up halfway, so such a node's calls are remembered all together or not at all.
        tape: dict[int, Call] | None = (self._memory.get(key) or {}) if _is_stateful(node) else None

        def call(*inputs: Any) -> Call:
            try:
                if tape is None:
                    before = self._open.get(node.name)
                    made = _call(self._instance(node, own, context).process, *inputs)
                    return made._replace(cold=self._open[node.name] is not before)
                if not fresh:
                    fresh.append(open_node(node, context))
                return _call(fresh[0].process, *inputs)
            except Exception as error:
                return Call(None, error, 0, time.perf_counter_ns())

        def process(item: Item, *inputs: Any) -> Any:
            number = outcome.first + item.index
            shown = number == outcome.item.index
            if not shown and not always:
                return SKIP
            work = partial(call, *(x._replace(index=number) if x is item else x for x in inputs))
            if tape is None:
                return _answer(self._recall(node.name, (key, number), work, outcome, shown))
            if number not in tape:
                tape[number] = work()
                outcome.ran.add(node.name)
            if shown:
                outcome.calls[node.name] = tape[number]
            return _answer(tape[number])

        def close() -> None:
            if tape is not None:
                self._memory.put(key, tape, shown=True)
            if fresh:
                _close(fresh.pop())

        inputs = (Port("", ITEM), *node.type.inputs)
        kind = replace(node.type, inputs=inputs, open=lambda *_: Instance(process, close))
        return Node(node.name, kind, ((), *node.feeds))

    def _recall(self, name: str, key: Hashable, work: Callable[[], Call], into: Outcome, shown: bool) -> Call:
        call: Call | None = self._memory.get(key)
        if call is None:
            call = work()
            into.ran.update([name] * shown)
        self._memory.put(key, call, shown=shown)
        if shown:
            into.calls[name] = call
        return call

    def _instance(self, node: Node, own: Hashable, context: Context) -> Instance:
        if node.name in self._open and self._open[node.name][0] != own:
            _close(self._open.pop(node.name)[1])
        if node.name not in self._open:
            self._open[node.name] = own, open_node(node, context)
        return self._open[node.name][1]


def _call(function: Callable[..., Any], *inputs: Any) -> Call:
    start = time.perf_counter_ns()
    try:
        value, error = function(*inputs), None
    except (Exception, SystemExit) as raised:
        value, error = None, raised
    seconds = (time.perf_counter_ns() - start) / 1e9
    return Call(detached(value), error, seconds, start)


def _answer(call: Call) -> Any:
    if call.error:
        raise call.error
    return call.value


def _close(instance: Instance) -> None:
    if instance.close:
        with suppress(Exception):  # It has seen a few items in any order, so its summary means nothing.
            instance.close()


def _is_stateful(node: Node) -> bool:
    return (node.type.mode is Mode.STATEFUL or node.type.shares_state) and not node.type.sink


def _remembers(node: Node) -> bool:
    return _is_stateful(node) or any(feed.crosses_time for feed in node.all_feeds)


def _changes_to(node: Node, changes: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    prefixes = (f"{node.name}.", f"{node.name}/") if node.body else (f"{node.name}.",)
    return frozenset(pair for pair in changes.items() if pair[0].startswith(prefixes))


def _lineage(graph: Graph) -> dict[Node, set[Node]]:
    """Each node, with itself and all whose values reach it."""
    maker = {end: node for node in graph.nodes for end in node.ends}
    lineage = {}
    for node in graph.nodes:
        found, pending = {node}, [node]
        while pending:
            makers = {maker[feed.origin] for feed in pending.pop().all_feeds if feed.origin in maker} - found
            found |= makers
            pending += makers
        lineage[node] = found
    return lineage
