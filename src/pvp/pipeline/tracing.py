"""Writes Chrome's trace JSON as a run goes, so that memory does not grow with it."""

from __future__ import annotations

import json
import sys
import threading
import warnings
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from operator import sub
from time import perf_counter_ns
from types import FrameType
from typing import Any, BinaryIO

from pvp.layer_times import LayerTimes, listener
from pvp.values import Item

LARGEST_BYTES = 1 << 30  # A camera never ends, and a browser opens little more than this.


class Trace:
    """Spans are complete ("X") events in whole microseconds. Each thread is a row."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._room = LARGEST_BYTES
        self._lock = threading.Lock()
        self._rows, self._numbers = threading.local(), count(1)
        self._origin = perf_counter_ns() // 1000
        self._template = lru_cache(256)(_template)
        file.write(
            b'{"traceEvents":[\n{"ph":"M","pid":1,"tid":0,"name":"process_name","args":{"name":"pvp"}}'
        )

    def spanning(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, with a span for each call, and inside it one for each layer that it runs."""
        head = f',\n{{"ph":"X","pid":1,"cat":"node","name":{json.dumps(name)}'

        def spanned(*inputs: Any) -> Any:
            arguments = _item_in(sys._getframe(1))
            around, listener.heard = listener.heard, (heard := list[LayerTimes]())
            start = perf_counter_ns() // 1000
            try:
                return function(*inputs)
            except BaseException as error:
                arguments["error"] = type(error).__name__  # Its message might quote an address.
                raise
            finally:
                end, listener.heard = perf_counter_ns() // 1000, around
                thread = self._row()
                times = f'"tid":{thread},"ts":{start - self._origin},"dur":{end - start}'
                layers = "".join([self._layers(thread, call, end) for call in heard])
                self._write(f'{head},{times},"args":{json.dumps(arguments)}}}{layers}')

        return spanned

    def finish(self) -> None:
        with self._lock:
            was_full, self._room = self._room <= 0, 0
            self._file.write(b"\n]}\n")
        if was_full:
            warnings.warn(f"The trace stops early, at its limit of {LARGEST_BYTES >> 20} MB.", stacklevel=2)

    def _layers(self, thread: int, call: LayerTimes, end: int) -> str:
        edges = [min(edge, end) - self._origin for edge in call.edges]
        numbers = [0] * (2 * len(call.layers))
        numbers[::2], numbers[1::2] = edges[:-1], map(sub, edges[1:], edges)
        return self._template(call.layers, thread) % tuple(numbers)

    def _row(self) -> int:
        if not hasattr(self._rows, "number"):
            self._rows.number = next(self._numbers)
            own = threading.current_thread().name.removeprefix("pvp-")
            name = {"name": f"worker {own}" if own.isdigit() else own}
            event = {"ph": "M", "pid": 1, "tid": self._rows.number, "name": "thread_name", "args": name}
            self._write(f",\n{json.dumps(event)}")
        number: int = self._rows.number
        return number

    def _write(self, events: str) -> None:
        with self._lock:
            if self._room > 0:
                self._room -= self._file.write(events.encode())


def _item_in(caller: FrameType) -> dict[str, Any]:
    """Nodes are not told their item, but the chain that calls them has it at hand."""
    if "NODE_AT_LINE" not in caller.f_globals:
        return {}
    item: Item = caller.f_locals["row"][0]
    return {"item": str(item), "stream": item.stream, **({"element": item.element} if item.element else {})}


def _template(layers: tuple[tuple[str, str], ...], thread: int) -> str:
    """The events of one call of a net, with a place for each layer's start and length."""
    quoted = ([json.dumps(text).replace("%", "%%") for text in layer] for layer in layers)
    return "".join(
        f',\n{{"ph":"X","pid":1,"cat":"layer","name":{name},"tid":{thread},"ts":%d,"dur":%d,'
        f'"args":{{"method":{method}}}}}'
        for name, method in quoted
    )
