"""Ctrl-C, SIGTERM and a closed terminal."""

import os
import signal
import threading
import time
from collections.abc import Callable

_ECHO_SECONDS = 0.5  # Wrappers such as `timeout` send one signal to the process, and again to its group.


class Interrupts:
    """The first signal stops the command in good order. A later one ends the process at once."""

    def __init__(self) -> None:
        self.came: float | None = None
        self._stop: Callable[[], None] | None = None
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._handle)

    def defer_to(self, stop: Callable[[], None]) -> None:
        """From now on a signal raises nothing, so it cannot cut a commit or a video's ending in two."""
        self._stop = stop

    def _handle(self, number: int, _: object) -> None:
        if self.came is None:
            self.came = time.monotonic()
            if self._stop is None:
                raise KeyboardInterrupt
            threading.Thread(target=self._stop, daemon=True).start()  # This one may hold the run's locks.
        elif time.monotonic() - self.came > _ECHO_SECONDS:
            os._exit(130)
