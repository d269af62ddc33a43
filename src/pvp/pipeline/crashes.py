"""Names the node and item when code that is not isolated brings the process down.

Calls pay nothing for this: both are read off the Python stack when the signal comes.
"""

import ctypes
import faulthandler
import os
import signal
import sys
import threading
import traceback
from queue import Empty, SimpleQueue
from types import FrameType

from pvp.pipeline.graph import Node
from pvp.plugins.faults import death_by, users_frames

_SPARE_STACK_BYTES = 1 << 20
_REPORT_SECONDS = 3
_kept: list[object] = []  # What the kernel points to.


class _Stack(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("flags", ctypes.c_int), ("size", ctypes.c_size_t))


def name_crashes() -> None:
    """Takes over the process's fatal signals, so it is for commands and not for libraries."""
    if sys.platform != "linux":
        faulthandler.enable()
        return
    libc, owner = ctypes.CDLL(None), os.getpid()
    crashes: SimpleQueue[tuple[int, int]] = SimpleQueue()
    reported = threading.Lock()
    reported.acquire()

    def on_signal(number: int) -> None:
        """After a double free this thread holds its allocator's lock, so another must write the report."""
        try:
            if os.getpid() == owner:
                crashes.put((number, threading.get_ident()))
                reported.acquire(timeout=_REPORT_SECONDS)
        finally:
            libc.signal(number, None)
            signal.raise_signal(number)

    def report(tripwire: int) -> None:
        while os.read(tripwire, 1 << 16):
            try:
                number, thread = crashes.get(timeout=_REPORT_SECONDS)
            except Empty:  # What crashed was a process that a node had forked.
                signal.alarm(0)
            else:
                os.write(2, _report(number, sys._current_frames()[thread]).encode(errors="backslashreplace"))
                reported.release()

    def give_spare_stack(*_: object) -> None:
        """A worker whose stack has overflowed needs another to run the handler on."""
        sys.setprofile(None)
        if threading.current_thread().name.removeprefix("pvp-").isdigit():
            _kept.append(memory := (ctypes.c_char * _SPARE_STACK_BYTES)())
            libc.sigaltstack(ctypes.byref(_Stack(ctypes.addressof(memory), 0, len(memory))), None)

    _kept.append(handler := ctypes.CFUNCTYPE(None, ctypes.c_int)(on_signal))
    for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL):
        libc.signal(number, handler)
    threading.Thread(target=report, args=[_tripwire(libc)], daemon=True).start()
    threading.setprofile(give_spare_stack)


def _tripwire(libc: ctypes.CDLL) -> int:
    """A pipe that faulthandler writes to at a crash, before our handler runs and without the GIL.

    In a broken process Python may never run again, and a crash must not become a hang. So the write also
    raises SIGIO, whose handler is alarm(). SIGIO is 29, which ends the process in as many seconds.
    """
    import fcntl

    tripwire, trigger = os.pipe()
    libc.signal(signal.SIGIO, libc.alarm)
    fcntl.fcntl(tripwire, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(tripwire, fcntl.F_SETFL, os.O_ASYNC)
    faulthandler.enable(trigger, all_threads=False)
    faulthandler.register(signal.SIGALRM, 2, chain=True)  # The threads' stacks are then all that we can tell.
    return tripwire


def _report(number: int, frame: FrameType) -> str:
    cause = death_by(number)
    advice = 'With "isolate": true on the node, a crash costs only its item.'
    if call := _call_in(frame):
        lines = [f"{call}: {cause}", users_frames(traceback.extract_stack(frame)), advice]
    elif calls := list(filter(None, map(_call_in, sys._current_frames().values()))):
        lines = [f"{cause} That was in a thread that is not pvp's, so it may be any of:", *calls, advice]
    else:
        lines = [cause]
    return "".join(f"{line}\n" for line in lines if line)


def _call_in(innermost: FrameType) -> str | None:
    for frame, line in traceback.walk_stack(innermost):
        if node := frame.f_globals.get("NODE_AT_LINE", {}).get(line):
            return f'Node "{node}" failed on {frame.f_locals["row"][0]}'
        if not frame.f_globals.get("__name__", "").startswith("pvp.pipeline."):
            continue
        names = frame.f_locals
        if "bind" in names and "batch" in names:
            (node,) = names["bind"].__globals__["NODE_AT_LINE"].values()
            return f'Node "{node}" failed on one of {", ".join(str(row[0]) for row in names["batch"])}'
        if isinstance(names.get("node"), Node):
            return f'Node "{names["node"].name}" failed while opening or closing'
    return None
