"""Names the node and item when code that is not isolated brings the process down.

Calls pay nothing for this: the signal's handler reads both off the Python stack.
"""

from __future__ import annotations

import ctypes
import faulthandler
import os
import signal
import sys
import threading
import traceback
from types import FrameType

from pvp.pipeline.graph import Node
from pvp.plugins.faults import death_by, users_frames

_SPARE_STACK_BYTES = 1 << 20
_kept: list[object] = []  # What the kernel points to.


class _Stack(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("flags", ctypes.c_int), ("size", ctypes.c_size_t))


def name_crashes() -> None:
    """Takes over the process's fatal signals, so it is for commands and not for libraries."""
    if sys.platform != "linux":
        return faulthandler.enable()
    import fcntl

    libc = ctypes.CDLL(None)

    def last_words(number: int) -> None:
        try:
            os.write(2, _report(number, sys._getframe()).encode(errors="backslashreplace"))
        finally:
            libc.signal(number, None)
            signal.raise_signal(number)

    _kept.append(handler := ctypes.CFUNCTYPE(None, ctypes.c_int)(last_words))
    for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL):
        libc.signal(number, handler)

    # Python may deadlock in a broken process, which must end all the same. So faulthandler, which needs no
    # lock, goes first. What it writes raises SIGIO, whose handler is alarm(): the process then has 29 s.
    tripwire, trigger = os.pipe()
    libc.signal(signal.SIGIO, libc.alarm)
    fcntl.fcntl(tripwire, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(tripwire, fcntl.F_SETFL, os.O_ASYNC)
    faulthandler.enable(trigger, all_threads=False)

    def give_spare_stack(*_: object) -> None:
        """A worker whose stack has overflowed needs another to run the handler on."""
        sys.setprofile(None)
        if threading.current_thread().name.removeprefix("pvp-").isdigit():
            _kept.append(memory := (ctypes.c_char * _SPARE_STACK_BYTES)())
            libc.sigaltstack(ctypes.byref(_Stack(ctypes.addressof(memory), 0, len(memory))), None)

    return threading.setprofile(give_spare_stack)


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
