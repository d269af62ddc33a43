"""Keeps the process-wide thread pools of OpenCV and BLAS within a run's budget."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

_lock = threading.Lock()
_restore = ExitStack()
_runs = 0


@contextmanager
def library_threads(count: int) -> Iterator[None]:
    """Of runs that overlap, the first sets the pools and the last restores them."""
    global _runs
    with _lock:
        if not _runs:
            _restore.enter_context(threadpool_limits(count))
            if cv2 := sys.modules.get("cv2"):  # A graph that has not loaded it by now does not pay for it.
                _restore.callback(cv2.setNumThreads, cv2.getNumThreads())
                cv2.setNumThreads(count)
        _runs += 1
    try:
        yield
    finally:
        with _lock:
            _runs -= 1
            if not _runs:
                _restore.close()
