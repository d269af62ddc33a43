"""The one lock around planning and compiling. Tracing runs users' code, so it stays outside."""

import os
import threading

PREPARING = threading.RLock()
# A child must not inherit half-packed weights, or LLVM in mid-compile.
os.register_at_fork(
    before=PREPARING.acquire, after_in_parent=PREPARING.release, after_in_child=PREPARING.release
)
