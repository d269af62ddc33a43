"""Cuts streams into shards, and puts their results back in order. It has no threads, clock or Ray in it."""

import warnings
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

from pvp.cluster.messages import Done, End, Ended, Order, Place, Range, Whole
from pvp.cluster.package import pickled_stream
from pvp.errors import PvpError
from pvp.pipeline.graph import Graph, Node
from pvp.pipeline.job import Job, all_nodes, remembers
from pvp.pipeline.run import RunError
from pvp.pipeline.streams import Stream
from pvp.plugins.contract import Mode

MOST_LOSSES = 3
"""An item that has been on so many workers as they died is taken to be the cause."""
_RANGES_AHEAD = 8  # For each worker: how far the others may get ahead of a result that is late.


def keeps_streams_whole(graph: Graph, streams: Sequence[Stream]) -> bool:
    """Whether even a stream of files must stay on one worker. Raises if the graph cannot be sharded."""
    if fleeting := [stream.name for stream in streams if stream.is_fleeting]:
        raise PvpError(
            f'"{fleeting[0]}" is live, so it cannot run on a cluster: no other worker could read it again if '
            "its own were lost. Run it without --ray, with a share of the cameras on each machine."
        )
    nodes = list(all_nodes(graph))
    shared = [reason for node in nodes if (reason := _shares_state(node))]
    if shared and len(streams) > 1:
        raise PvpError("\n  ".join([f"{graph.name} cannot be sharded. Run it without --ray, or:", *shared]))
    reasons = shared + [f'"{node.name}" remembers earlier items.' for node in nodes if remembers(node)]
    if reasons and len(streams) == 1 and streams[0].length != 1:
        warnings.warn("\n  ".join(["Its one stream stays whole, on one worker:", *reasons]), stacklevel=2)
    return bool(reasons)


def _shares_state(node: Node) -> str | None:
    if node.type.shares_state:
        return f'"{node.name}" is shared by all streams. If it remembers nothing, mark it stateless=True.'
    if node.type.mode is Mode.ORDERED and not node.type.stateless and not node.body:
        return f'"{node.name}" may keep state between calls. If it keeps none, give it "parallel": true.'
    return None


@dataclass(eq=False)
class Hand:
    """What one worker has been dealt, and has not yet finished."""

    size: int = 1
    """How many items to deal it at a time."""
    rows: dict[Place, list[Any]] = field(default_factory=dict)
    stream: _Whole | None = None
    open: set[str] = field(default_factory=set)
    """The streams that it has nodes open for."""
    closing: set[str] = field(default_factory=set)
    """Those of them that it has been told to end."""
    orders: list[Order] = field(default_factory=list)


class _Course:
    """One stream's way through the run."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.hands: set[Hand] = set()
        self.endings: list[Ended] = []


class _Whole(_Course):
    """One worker reads it from the start. If that is lost another does, and known results are dropped."""

    def __init__(self, stream: Stream, job: Job | None) -> None:
        super().__init__(stream)
        rows: Iterator[list[Any]] = ([index] for index in count())
        self._pending = (row[0] for row in (job.pending(stream, rows) if job else rows))
        self._entered = -1
        self.delivered = -1
        """The index of the latest result."""
        wanted, skipped = [], job.skipped if job else 0
        while job and job.skipped - skipped < job.journal.count(stream.name) and self._entered < 1 << 62:
            wanted.append(self._enter_next())
        self.order = Whole(pickled_stream(stream), max(wanted, default=0), frozenset(wanted))

    def reach(self, index: int) -> None:
        """The job must know of an item before its files are claimed or it is committed."""
        while self._entered < index:
            self._enter_next()

    def _enter_next(self) -> int:
        self._entered = next(self._pending, 1 << 62)
        return self._entered


class _Ranges(_Course):
    """Any worker takes its next few items."""

    def __init__(self, stream: Stream, job: Job | None) -> None:
        super().__init__(stream)
        rows = stream.rows(1 + len(stream.tracks))
        self.rows: Iterator[list[Any]] | None = job.pending(stream, rows) if job else rows
        """None once all are dealt."""
        self.due: dict[int, Done | None] = {}
        self.order: deque[int] = deque()


class Dealer:
    """`ready` fills with results in each stream's order, and then with the list of that stream's endings."""

    def __init__(self, streams: Sequence[Stream], job: Job | None, *, whole: bool) -> None:
        def stays_whole(stream: Stream) -> bool:
            return whole or any(track.is_video for track in stream.tracks)

        self.ready: deque[Done | tuple[str, list[Ended]]] = deque()
        self.courses: dict[str, _Course] = {}
        """The streams that have begun and not ended."""
        self._job = job
        self._unread = deque(filter(stays_whole, streams))
        self._uncut = deque(stream for stream in streams if not stays_whole(stream))
        self.most_workers = len(self._unread) + sum(stream.length or 0 for stream in self._uncut)
        """How many could all have work."""
        self._cutting: _Ranges | None = None
        self._lost_streams: deque[_Whole] = deque()
        self._lost_rows: deque[list[Any]] = deque()
        self._losses: Counter[Place] = Counter()
        self._undelivered = 0

    @property
    def finished(self) -> bool:
        return not (self.courses or self._unread or self._uncut)

    def deal(self, hand: Hand, all_sizes: int) -> int:
        """Gives it work if it is running short. Returns how many items of ranges that was.

        `all_sizes` is the sum of every worker's `size`.
        """
        if hand.stream or len(hand.rows) > hand.size:
            return 0
        if not hand.rows and (self._lost_streams or self._unread):
            if not self._lost_streams:
                self._lost_streams.append(_Whole(self._unread.popleft(), self._job))
            hand.stream = course = self._lost_streams.popleft()
            self.courses[course.stream.name] = course
            self._give(hand, course, course.order)
            return 0
        rows = [self._lost_rows.popleft() for _ in range(min(hand.size, len(self._lost_rows)))]
        rows += self._cut(min(hand.size - len(rows), _RANGES_AHEAD * all_sizes - self._undelivered))
        by_stream: dict[str, list[list[Any]]] = {}
        for row in rows:
            hand.rows[row[0].stream, row[0].index] = row
            by_stream.setdefault(row[0].stream, []).append(row)
        for name, own in by_stream.items():
            self._give(hand, self.courses[name], Range(name, own))
        return len(rows)

    def is_replay(self, writer: Place) -> bool:
        """Whether this item's result was delivered before its worker was lost. Call it before each claim."""
        course = self.courses.get(writer[0])
        if not isinstance(course, _Whole):
            return False
        course.reach(writer[1])
        return 0 <= writer[1] <= course.delivered

    def receive(self, hand: Hand, done: Done) -> None:
        place = stream, index = done.item.stream, done.item.index
        course = self.courses.get(stream)
        if isinstance(course, _Whole) and not self.is_replay(place):
            course.delivered = index
            self.ready.append(done)
        elif isinstance(course, _Ranges) and place in hand.rows:
            del hand.rows[place]
            self._losses.pop(place, None)
            course.due[index] = done
            while course.order and (first := course.due[course.order[0]]):
                del course.due[course.order.popleft()]
                self._undelivered -= 1
                self.ready.append(first)
            self._end_if_delivered(course)

    def close(self, hand: Hand, ended: Ended) -> None:
        """The worker has closed its nodes for one stream."""
        assert ended.stream is not None
        course = self.courses[ended.stream]
        course.endings.append(ended)
        if isinstance(course, _Ranges) and (course.rows or course.order):
            self._give_up(course)
        hand.stream = None if hand.stream is course else hand.stream
        hand.open.remove(ended.stream)
        hand.closing.discard(ended.stream)
        course.hands.remove(hand)
        self._close_if_left(course)

    def lose(self, hand: Hand) -> None:
        """Others are to have what it had not finished."""
        for course in [self.courses[name] for name in hand.open]:
            course.hands.remove(hand)
            if isinstance(course, _Ranges):
                self._close_if_left(course)
        self._lost_rows.extend(hand.rows.values())
        suspects = {place: str(row[0]) for place, row in hand.rows.items()}
        if whole := hand.stream:
            self._lost_streams.append(whole)
            name, index = whole.stream.name, whole.delivered + 1
            suspects[name, index] = f'item {index} of "{name}"'
        self._losses.update(suspects.keys())
        for place, item in suspects.items():
            if self._losses[place] >= MOST_LOSSES:
                raise RunError(
                    f"The run stopped, since {MOST_LOSSES} workers died at {item} or soon after. If a node "
                    'crashes or runs out of memory there, "isolate": true makes that cost only the item.'
                )

    def _give(self, hand: Hand, course: _Course, order: Order) -> None:
        course.hands.add(hand)
        hand.open.add(course.stream.name)
        hand.orders.append(order)

    def _cut(self, wanted: int) -> list[list[Any]]:
        rows: list[list[Any]] = []
        while len(rows) < wanted and (self._cutting or self._uncut):
            if self._cutting is None:
                self._cutting = _Ranges(self._uncut.popleft(), self._job)
                self.courses[self._cutting.stream.name] = self._cutting
            course = self._cutting
            part = list(islice(course.rows or (), wanted - len(rows)))
            course.order.extend(row[0].index for row in part)
            course.due.update((row[0].index, None) for row in part)
            rows += part
            if len(rows) < wanted:
                course.rows = self._cutting = None
                self._end_if_delivered(course)
        self._undelivered += len(rows)
        return rows

    def _give_up(self, course: _Ranges) -> None:
        """A node has stopped the stream, or could not open for it."""
        name = course.stream.name
        self._undelivered -= len(course.order)
        self._lost_rows = deque(row for row in self._lost_rows if row[0].stream != name)
        self._cutting = None if self._cutting is course else self._cutting
        course.rows = None
        course.order.clear()
        for hand in course.hands:
            hand.rows = {place: row for place, row in hand.rows.items() if place[0] != name}
        self._end_if_delivered(course)

    def _end_if_delivered(self, course: _Ranges) -> None:
        if not course.rows and not course.order:
            for hand in course.hands:
                hand.orders += [End(course.stream.name)] * (course.stream.name not in hand.closing)
                hand.closing.add(course.stream.name)
            self._close_if_left(course)

    def _close_if_left(self, course: _Course) -> None:
        if not course.hands and not (isinstance(course, _Ranges) and (course.rows or course.order)):
            del self.courses[course.stream.name]
            self.ready.append((course.stream.name, course.endings))
