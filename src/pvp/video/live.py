"""A source that does not wait: it is decoded on a thread of its own, and what is not taken is dropped."""

import logging
import threading
import time
from collections import deque
from dataclasses import replace
from fractions import Fraction

import av
from av.container import InputContainer

from pvp.errors import PvpError
from pvp.video.addresses import Address
from pvp.video.frames import Frame, Stamp
from pvp.video.reading import Decoder, connect, reason

_log = logging.getLogger("pvp")
_TIME_BASE = Fraction(1, 90_000)
# Networks deliver frames in bursts, so a few may wait, but not for long.
_MOST_WAITING, _LONGEST_WAIT = 8, 0.2
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0
_LONGEST_GAP = 10.0  # Seconds between two frames, past which the sender's clock is taken to have jumped.
_WITHOUT_CLOCK = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")  # FFmpeg makes up their timestamps.
_REFUSALS = (av.HTTPUnauthorizedError, av.HTTPForbiddenError, PermissionError)


class Broadcast:
    """One source's cameras share `any_answered`: while none ever has, they do not try for ever."""

    def __init__(self, address: Address, any_answered: threading.Event, *, reconnect: bool) -> None:
        self._address = address
        self._any_answered = any_answered
        self._reconnect = reconnect
        self._changed = threading.Condition()
        self._waiting: deque[tuple[float, Frame]] = deque()
        self._stopped = threading.Event()
        self._ended = False
        self._fault: str | None = None
        self._thread = threading.Thread(target=self._receive, name="pvp-live", daemon=True)
        self._clock = _Clock()
        self._connected = self._recorded = False
        self._received = self._taken = self._connections = 0

    def start(self) -> None:
        self._thread.start()

    def wait(self) -> bool:
        """Blocks until there is a frame to take, or none will ever come."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended or self._stopped.is_set())
            if self._fault and not self._waiting:
                raise PvpError(self._fault)
            return bool(self._waiting) and not self._stopped.is_set()

    def take(self, *, newest: bool) -> Frame:
        with self._changed:
            _, frame = self._waiting.pop() if newest else self._waiting.popleft()
            if newest:
                self._waiting.clear()
            self._taken += 1
            self._changed.notify_all()
            return frame

    def stop(self) -> None:
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()

    def join(self, timeout: float) -> None:
        """FFmpeg cannot be interrupted, so on a silent connection the thread lasts until its deadline."""
        if self._thread.is_alive():
            self._thread.join(timeout)

    def counts(self) -> dict[str, int]:
        with self._changed:
            dropped = self._received - self._taken - len(self._waiting)
            return {"frames": self._taken, "dropped": dropped, "reconnects": max(0, self._connections - 1)}

    def _receive(self) -> None:
        try:
            self._keep_connected()
        except Exception as error:
            self._fault = f'"{self._address.shown}" cannot be read: {reason(error)}.'
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _keep_connected(self) -> None:
        pause, patience = 0.0, time.monotonic() + (self._address.timeout or 0)
        while not self._stopped.wait(pause):
            self._connected, cause = False, "it ended"
            try:
                with connect(self._address) as container:
                    self._relay(container)
                if self._recorded or not self._reconnect:
                    return
            except (av.FFmpegError, PvpError) as error:
                # Cameras lock an account that keeps trying a wrong password.
                refused = isinstance(error, _REFUSALS) and not self._connections
                hopeless = not self._any_answered.is_set() and time.monotonic() > patience
                if refused or hopeless or self._recorded or not self._reconnect:
                    raise
                cause = reason(error)
            if (self._connected or not pause) and not self._stopped.is_set():
                _log.warning('"%s" is down: %s. Trying again.', self._address.shown, cause)
            pause = _FIRST_PAUSE if self._connected or not pause else min(2 * pause, _LONGEST_PAUSE)

    def _relay(self, container: InputContainer) -> None:
        kind = container.format.name
        self._recorded = bool(container.duration) and self._address.target.startswith("http")
        for frame in Decoder(container, self._address, threads=1):
            if not self._connected:
                if self._connections:
                    _log.warning('"%s" is back.', self._address.shown)
                self._connections += 1
                self._any_answered.set()
            if not self._recorded:
                frame = self._clock.stamped(frame, trusted=self._connected and kind not in _WITHOUT_CLOCK)
                if kind == "hls":  # Seconds of it arrive at once.
                    self._stopped.wait(frame.time - self._clock.now())
            self._connected = True
            self._offer(frame)
            if self._stopped.is_set():
                return
        if not self._connected:
            raise PvpError("it sent no frames")

    def _offer(self, frame: Frame) -> None:
        waiting, now = self._waiting, time.monotonic()
        with self._changed:
            if self._recorded:  # The URL turned out to be a file's, and a file waits.
                self._changed.wait_for(lambda: not waiting or self._stopped.is_set())
            if self._stopped.is_set():
                return  # Its counts may have been reported.
            self._received += 1
            if isinstance(frame.picture, str) and not self._recorded:
                return  # Damage on the way is no fault of the item's: it counts as a drop.
            while waiting and (len(waiting) >= _MOST_WAITING or now - waiting[0][0] > _LONGEST_WAIT):
                waiting.popleft()
            waiting.append((now, frame))
            self._changed.notify_all()


class _Clock:
    """Seconds since the first frame. They follow the sender's timestamps, and keep rising when those jump."""

    def __init__(self) -> None:
        self._start: float | None = None
        self._offset = 0.0
        self._pts = -1

    def now(self) -> float:
        if self._start is None:
            self._start = time.monotonic()
            return 0.0
        return time.monotonic() - self._start

    def stamped(self, frame: Frame, *, trusted: bool) -> Frame:
        gap = frame.time + self._offset - self._pts * _TIME_BASE
        if not (trusted and 0 < gap < _LONGEST_GAP):
            self._offset = max(self.now(), float((self._pts + 1) * _TIME_BASE)) - frame.time
        self._pts = max(self._pts + 1, round((frame.time + self._offset) / _TIME_BASE))
        clip = frame.stamp.clip
        duration = round(frame.stamp.duration * clip.time_base / _TIME_BASE)
        stamp = Stamp(replace(clip, time_base=_TIME_BASE, has_sound=False), self._pts, duration)
        return Frame(frame.picture, stamp, float(self._pts * _TIME_BASE))
