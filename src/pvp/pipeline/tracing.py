"""Writes Chrome's trace JSON as a run goes, so that memory does not grow with it."""

import json
import sys
import threading
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from json.encoder import encode_basestring_ascii as _quoted
from time import perf_counter_ns
from types import FrameType
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pvp.layer_times import Layers, listener
from pvp.values import Item

LARGEST_BYTES = 1 << 30  # A camera never ends, and a browser opens little more than this.
_SPAN = ',\n{{"ph":"X","pid":1,"cat":"{}","tid":{},"name":{},{},"args":{{{}}}}}'
_BATCH = 64  # Spans. One at a time they cost twice as much, since a model leaves the caches cold.


class _Span(NamedTuple):
    name: str
    thread: threading.Thread
    start: int
    end: int
    item: Item | None
    error: str | None
    nets: list[tuple[Layers, Any]]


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
            nets: list[tuple[Layers, Any]] = []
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
            spans = [self._spans.popleft() for _ in range(len(self._spans))]
            try:
                if self._room > 0:
                    self._room -= self._file.write(b"".join(self._events(spans)))
            except OSError as error:  # A full disk is no fault of the items'.
                self._room, self._fault = 0, error

    def _events(self, spans: list[_Span]) -> Iterator[bytes]:
        readings: defaultdict[tuple[Layers, int], list[Any]] = defaultdict(list)
        for name, thread, start, end, item, error, nets in spans:
            if thread not in self._rows:
                self._rows[thread] = len(self._rows) + 1
                own = thread.name.removeprefix("pvp-")
                title = {"name": f"worker {own}" if own.isdigit() else own}
                event = {"ph": "M", "pid": 1, "tid": len(self._rows), "name": "thread_name", "args": title}
                yield f",\n{json.dumps(event)}".encode()
            row, told = self._rows[thread], [f'"error":{_quoted(error)}'] if error else []
            if item:
                told.append(f'"item":{_quoted(str(item))},"stream":{_quoted(item.stream)}')
                told += [f'"element":{list(item.element)}'] if item.element else []
            times = f'"ts":{start - self._origin},"dur":{end - start}'
            yield _SPAN.format("node", row, _quoted(name), times, ",".join(told)).encode()
            for layers, reading in nets:
                readings[layers, row].append(reading)
        for (layers, row), calls in readings.items():
            edges = layers.edges(calls) // 1000 - self._origin
            numbers = np.stack([edges[:, :-1], np.diff(edges)], axis=-1)
            yield self._template(layers, row) * len(calls) % tuple(numbers.ravel().tolist())


def _item_in(caller: FrameType) -> Item | None:
    """Nodes are not told their item, but the chain that calls them has it at hand."""
    return caller.f_locals["row"][0] if "NODE_AT_LINE" in caller.f_globals else None


def _template(layers: Layers, row: int) -> bytes:
    """The events of one call of a net, with a place for each layer's start and length."""
    quoted = ([_quoted(text).replace("%", "%%") for text in pair] for pair in layers.names)
    events = (_SPAN.format("layer", row, name, '"ts":%d,"dur":%d', f'"method":{how}') for name, how in quoted)
    return "".join(events).encode()
