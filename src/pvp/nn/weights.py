"""Arrays derived from a model's weights, made once and shared by every plan that needs them."""

import math
import mmap
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np

from pvp.nn.ops import Array, Shape

HUGE_PAGE = 2 << 20
_SLAB_BYTES = 64 << 20
# Layers make small arrays anew at each lowering, so those are known by their contents.
_KNOWN_BY_CONTENTS = 1 << 14


def huge_pages(size: int) -> Array:
    """Zeroed bytes, which take up memory only once touched. Huge pages spare kernels the TLB misses."""
    memory = mmap.mmap(-1, size + HUGE_PAGE, access=mmap.ACCESS_COPY)  # Private, also after a fork.
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(memory, np.uint8)
    return array[-array.ctypes.data % HUGE_PAGE :][:size]


class WeightStore:
    """Keeps each derived array for as long as a plan uses it."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[weakref.ref[Array], Array]] = {}
        self._free = np.empty(0, np.uint8)

    def derive(self, function: Callable[..., Array], source: Array, *settings: Hashable) -> Array:
        """`function(store, source, *settings)`, computed once."""
        small = source.size <= _KNOWN_BY_CONTENTS
        place = source.tobytes() if small else (source.ctypes.data, source.strides)
        key, entries = (function, place, source.shape, settings), self._entries
        if (entry := entries.get(key)) and (known := entry[0]()) is not None:
            return known
        result = function(self, source, *settings)

        def forget(_: Any) -> None:
            entries.pop(key, None)

        entries[key] = weakref.ref(result, forget), source  # The source is kept so that its address is.
        return result

    def zeros(self, shape: Shape) -> Array:
        """Consecutive arrays are adjacent, so prefetching past one layer's weights finds the next's."""
        size = math.prod(shape) * 4
        if size > len(self._free):
            self._free = huge_pages(max(size, _SLAB_BYTES))
        taken, self._free = self._free[:size], self._free[-(-size // 64) * 64 :]
        return taken.view(np.float32).reshape(shape)
