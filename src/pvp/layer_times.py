"""How a trace hears of a model's layers. It is apart from both, so that neither has to import the other."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import NamedTuple


class LayerTimes(NamedTuple):
    """One call of a net."""

    layers: tuple[tuple[str, str], ...]
    """Each one's name, and how it is computed."""
    edges: Callable[[], list[int]]
    """Works out when the first began and when each ended, in microseconds of `time.perf_counter`."""


class _Listener(threading.local):
    heard: list[LayerTimes] | None = None
    """While this is a list, each call of a net on this thread adds to it."""


listener = _Listener()
