"""One isolated process, as its parent sees it."""

import math
import os
import select
import signal
import socket
import subprocess
import sys
import time
import weakref
from contextlib import suppress
from functools import partial
from typing import Any

from pvp.errors import PvpError
from pvp.plugins.faults import RemoteError, death_by, frames_of_dump, message_of
from pvp.plugins.isolation.channel import Channel

TELL_AND_DIE = signal.SIGUSR2
_GRACE = 1.0  # Seconds for a process that is ending to do so by itself.
_LOOK_EVERY = 0.1  # Seconds. A dead process's own children may be holding its socket open.
_DEFAULTS = {
    # The run's workers already fill the cores.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"),
    # glibc keeps a freed frame for the next one, in place of faulting it in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class Crash(RemoteError):
    """The process is gone: it died, or took too long and was killed."""


class Process:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        their_lifeline, lifeline = os.pipe()
        self._last_words, their_last_words = os.pipe()
        passed = theirs.detach(), their_lifeline, their_last_words
        self._channel = Channel(ours)
        self._release = weakref.finalize(self, _close_all, lifeline, self._last_words)
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-uBP", "-m", "pvp.plugins.isolation.child", *map(str, passed)],
                stdin=subprocess.DEVNULL,
                pass_fds=passed,
                env={**_DEFAULTS, **os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                start_new_session=True,  # Ctrl-C is the run's to handle, and the group can be killed as one.
            )
        finally:
            _close_all(*passed)
        os.set_blocking(self._last_words, False)
        self._answered = select.poll()
        self._answered.register(ours, select.POLLIN)

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    @property
    def ended(self) -> bool:
        return not self._release.alive

    def ask(self, step: str, *arguments: Any, threads: int = 1, timeout: float | None = None) -> Any:
        """Runs a step of the node. Raises RemoteError for its exception, and Crash if the process is lost."""
        try:
            self._channel.send((step, threads, arguments))
        except ConnectionError:
            raise self._crash() from None
        except Exception as error:
            raise PvpError(f"Its inputs cannot be sent to its process. {message_of(error)}") from None
        try:
            answer = self._channel.receive(partial(self._wait, time.monotonic() + (timeout or math.inf)))
        except TimeoutError:
            self._child.send_signal(TELL_AND_DIE)
            raise self._crash(f"It timed out after {timeout:g} s.") from None
        except Exception:  # Half a message leaves nothing to go on from.
            raise self._crash() from None
        value, fault = answer()
        if fault:
            raise RemoteError(*fault)
        return value

    def end(self, grace: float = _GRACE) -> None:
        """Leaves nothing of the process, or of any that it started."""
        if self.ended:
            return
        self._channel.close()
        self._await_exit(grace)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()
        self._release()

    def _wait(self, deadline: float) -> None:
        while not self._answered.poll(1000 * max(0, min(_LOOK_EVERY, deadline - time.monotonic()))):
            if not self.alive:
                raise EOFError
            if time.monotonic() >= deadline:
                raise TimeoutError

    def _await_exit(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(seconds)

    def _crash(self, cause: str = "") -> Crash:
        self._await_exit(_GRACE)
        dump = b""
        with suppress(BlockingIOError):
            dump = os.read(self._last_words, 1 << 16)
        self.end(grace=0)
        status = self._child.returncode
        died = death_by(-status) if status < 0 else f"It ended its process, with exit status {status}."
        return Crash(cause or died, frames_of_dump(dump.decode(errors="replace")))


def _close_all(*files: int) -> None:
    for file in files:
        os.close(file)
