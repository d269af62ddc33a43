"""What a run sets for the whole process: the thread pools of OpenCV and BLAS, and the allocator."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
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


def keep_freed_frames() -> None:
    """Stops glibc from handing each freed frame back to the kernel, to be faulted in again for the next.

    That cost a third of a 720p blur and Canny. glibc keeps up to twice the largest block that it has seen
    freed, of up to 32 MB (see mallopt(3)). The block is never touched, so elsewhere this costs nothing.
    """
    np.empty(31 << 20, np.uint8)
