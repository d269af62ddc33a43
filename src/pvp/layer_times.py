"""How a trace hears of a model's layers. It is apart from both, so that neither has to import the other."""

import threading
from collections.abc import Hashable, Sequence
from typing import Any, Protocol


class Layers(Hashable, Protocol):
    """Those of one plan of a net."""

    names: Sequence[tuple[str, str]]
    """Each one's name, and how it is computed."""

    def edges(self, readings: Sequence[Any]) -> Any:
        """A row for each call: when the first layer began and when each ended, as `time.perf_counter_ns`."""


class _Listener(threading.local):
    heard: list[tuple[Layers, Any]] | None = None
    """While this is a list, each call of a net on this thread adds its layers and their reading."""


listener = _Listener()
