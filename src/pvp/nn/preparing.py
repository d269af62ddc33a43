"""The one lock around tracing, planning and compiling. Running a plan never takes it."""

import os
import threading

# Threads that meet a new size together would each do all the work, one at a time under the GIL.
PREPARING = threading.RLock()
# A child must not inherit half-packed weights, or LLVM in mid-compile.
os.register_at_fork(
    before=PREPARING.acquire, after_in_parent=PREPARING.release, after_in_child=PREPARING.release
)
