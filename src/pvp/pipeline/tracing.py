"""Writes Chrome's trace JSON as a run goes, so that memory does not grow with it."""

from __future__ import annotations

import json
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import sub
from time import perf_counter_ns
from types import FrameType
from typing import Any, BinaryIO, NamedTuple

from pvp.layer_times import LayerTimes, listener
from pvp.values import Item

LARGEST_BYTES = 1 << 30  # A camera never ends, and a browser opens little more than this.
_BATCH = 64  # Spans. One at a time they cost twice as much, since a model leaves the caches cold.


class _Span(NamedTuple):
    name: str
    thread: threading.Thread
    start: int
    end: int
    item: Item | None
    error: str | None
    nets: list[LayerTimes]


class Trace:
    """Spans are complete ("X") events in whole microseconds. Each thread is a row."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._room = LARGEST_BYTES
        self._fault: OSError | None = None
        self._lock = threading.Lock()
        self._spans: deque[_Span] = deque()
        self._rows: dict[threading.Thread, int] = {}
        self._origin = perf_counter_ns() // 1000
        self._template = lru_cache(256)(_template)
        file.write(b'{"traceEvents":[\n{"ph":"M","pid":1,"name":"process_name","args":{"name":"pvp"}}')

    def spanning(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, with a span for each call, and inside it one for each layer that it runs."""

        def spanned(*inputs: Any) -> Any:
            item, error = _item_in(sys._getframe(1)), None
            nets: list[LayerTimes] = []
            around, listener.heard = listener.heard, nets
            start = perf_counter_ns() // 1000
            try:
                return function(*inputs)
            except BaseException as raised:
                error = type(raised).__name__  # Its message might quote an address.
                raise
            finally:
                end, listener.heard = perf_counter_ns() // 1000, around
                self._spans.append(_Span(name, threading.current_thread(), start, end, item, error, nets))
                if len(self._spans) >= _BATCH:
                    self._flush()

        return spanned

    def finish(self) -> None:
        self._flush()
        with self._lock:
            was_full, self._room = self._room <= 0, 0
            self._file.write(b"\n]}\n")
        if self._fault:
            raise self._fault
        if was_full:
            warnings.warn(f"The trace stops early, at its limit of {LARGEST_BYTES >> 20} MB.", stacklevel=2)

    def _flush(self) -> None:
        with self._lock:
            for _ in range(len(self._spans)):
                span = self._spans.popleft()
                try:
                    if self._room > 0:
                        self._room -= self._file.write("".join(self._events(span)).encode())
                except OSError as error:  # A full disk is no fault of the item's.
                    self._room, self._fault = 0, error

    def _events(self, span: _Span) -> Iterator[str]:
        if span.thread not in self._rows:
            self._rows[span.thread] = len(self._rows) + 1
            own = span.thread.name.removeprefix("pvp-")
            name = {"name": f"worker {own}" if own.isdigit() else own}
            yield _event(ph="M", name="thread_name", tid=len(self._rows), args=name)
        row = self._rows[span.thread]
        told: dict[str, Any] = {"error": span.error}
        if item := span.item:
            told |= {"item": str(item), "stream": item.stream, "element": item.element}
        told = {key: value for key, value in told.items() if value}
        start, length = span.start - self._origin, span.end - span.start
        yield _event(ph="X", cat="node", name=span.name, tid=row, ts=start, dur=length, args=told)
        for net in span.nets:
            edges, numbers = net.edges(), [0] * (2 * len(net.layers))
            numbers[::2] = [edge - self._origin for edge in edges[:-1]]
            numbers[1::2] = map(sub, edges[1:], edges)
            yield self._template(net.layers, row) % tuple(numbers)


def _item_in(caller: FrameType) -> Item | None:
    """Nodes are not told their item, but the chain that calls them has it at hand."""
    return caller.f_locals["row"][0] if "NODE_AT_LINE" in caller.f_globals else None


def _event(**keys: Any) -> str:
    return ",\n" + json.dumps({"pid": 1, **keys})


def _template(layers: tuple[tuple[str, str], ...], row: int) -> str:
    """The events of one call of a net, with a place for each layer's start and length."""
    events = (_event(ph="X", cat="layer", name=name, tid=row, args={"method": how}) for name, how in layers)
    return "".join(event.replace("%", "%%").removesuffix("}") + ', "ts": %d, "dur": %d}' for event in events)
