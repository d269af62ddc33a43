"""Messages between two processes: pickles over a socket, with their large arrays in shared memory.

The sender copies a message's arrays into a segment, and the receiver uses them where they lie. A segment is
written again only once the receiver has dropped them all, so a node may keep its input, and a user a result.
Segments have no names, so the kernel frees them however the processes end.
"""

import ctypes
import io
import mmap
import operator
import os
import pickle
import socket
import tempfile
import weakref
from collections.abc import Callable
from itertools import accumulate
from struct import Struct
from typing import Any, TypeAliasType

import cloudpickle
import numpy as np

_SHARED_FROM = 32 << 10  # Bytes. Less goes through the socket, whose buffer holds it without blocking.
_MAX_KEPT = 4  # A receiver that holds this many segments copies out of the next, so their number is bounded.
_ALIGNMENT = 64
_CLOSE_ON_EXEC = 1
_LENGTH = Struct("=Q")


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """NumPy offers only a contiguous array as a buffer, and any other would arrive writable."""
        if type(value) is np.ndarray and not value.flags.c_contiguous:
            packed = value.copy()
            packed.flags.writeable = value.flags.writeable
            return packed.__reduce_ex__(5)
        if type(value) is TypeAliasType and value.__module__ == "__main__":  # Which the other end lacks.
            return operator.getitem, ([value.__value__], 0)
        return super().reducer_override(value)


def dumps(value: Any) -> bytes:
    stream = io.BytesIO()
    Pickler(stream, 5).dump(value)
    return stream.getvalue()


class Snapshot:
    """A value as it is now. The other end receives the value itself."""

    def __init__(self, value: Any) -> None:
        self._pickled = dumps(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._pickled,)


class Channel:
    """One end. The two ends take turns: each sends a message, and then receives one."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._own: dict[int, mmap.mmap] = {}
        self._lent: set[int] = set()
        self._theirs: dict[int, mmap.mmap] = {}
        self._borrowed: dict[int, Callable[[], object]] = {}  # Gives None once no array uses the segment.

    def send(self, message: Any) -> None:
        """A message that cannot be pickled raises before anything is sent."""
        parts: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= _SHARED_FROM:
                parts.append(raw)
            return raw.nbytes < _SHARED_FROM

        stream = io.BytesIO()
        Pickler(stream, 5, stays_inside).dump(message)
        inline = stream.getvalue() if stream.tell() < _SHARED_FROM else None
        if inline is None:
            parts.append(stream.getbuffer())
        slot, spans, new_files = self._share(parts) if parts else (None, [], [])
        returned = [number for number, user in self._borrowed.items() if user() is None]
        for number in returned:
            del self._borrowed[number]
        envelope = pickle.dumps((inline, slot, spans, returned))
        whole = _LENGTH.pack(len(envelope)) + envelope  # In one piece, so that the other end wakes once.
        try:
            if rest := whole[socket.send_fds(self._socket, [whole], new_files) :]:
                self._socket.sendall(rest)
        finally:
            for file in new_files:
                os.close(file)

    def receive(self, wait: Callable[[], None] = lambda: None) -> Callable[[], Any]:
        """Gives what unpickles the message, since that runs users' code. Raises EOFError at the end.

        `wait` is called before each read that could block, and may raise.
        """
        wait()
        start, new_files, *_ = socket.recv_fds(self._socket, 2 * _SHARED_FROM, 1)
        try:
            if len(start) < _LENGTH.size:
                raise EOFError
            envelope = self._read_on(start[_LENGTH.size :], _LENGTH.unpack_from(start)[0], wait)
            inline, slot, spans, returned = pickle.loads(envelope)
            for file in new_files:
                self._theirs[slot] = mmap.mmap(file, 0)
        finally:
            for file in new_files:
                os.close(file)
        self._lent.difference_update(returned)
        parts = self._borrow(slot, spans) if spans else []
        pickled = parts.pop() if inline is None else inline
        return lambda: pickle.loads(pickled, buffers=parts)

    def close(self) -> None:
        """Each segment goes with the last array that uses it."""
        self._socket.close()
        self._own.clear()
        self._theirs.clear()

    def _read_on(self, data: bytes, size: int, wait: Callable[[], None]) -> bytes:
        while len(data) < size:
            wait()
            if not (more := self._socket.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    def _share(self, parts: list[memoryview]) -> tuple[int, list[tuple[int, int]], list[int]]:
        """Returns the segment's number, where each part lies, and the segment's file if that is new."""
        *starts, size = accumulate((part.nbytes + -part.nbytes % _ALIGNMENT for part in parts), initial=0)
        slot = min(set(range(len(self._own) + 1)) - self._lent)
        new_files = []
        if slot not in self._own or len(self._own[slot]) < size:
            size += size // 4  # Room to grow costs nothing until it is touched.
            new_files.append(_nameless_file(size))
            self._own[slot] = mmap.mmap(new_files[0], size)
        segment = np.frombuffer(self._own[slot], np.uint8)
        for start, part in zip(starts, parts):
            segment[start : start + part.nbytes] = np.frombuffer(part, np.uint8)  # Releases the GIL.
        self._lent.add(slot)
        return slot, [(start, start + part.nbytes) for start, part in zip(starts, parts)], new_files

    def _borrow(self, slot: int, spans: list[tuple[int, int]]) -> list[Any]:
        segment = np.frombuffer(self._theirs[slot], np.uint8)
        parts = [segment[start:end] for start, end in spans]
        if len(self._borrowed) >= _MAX_KEPT:
            parts = [part.copy() for part in parts]
        self._borrowed[slot] = weakref.ref(segment)
        return parts


def _nameless_file(size: int) -> int:
    """A memfd does not count against /dev/shm, of which a container has little."""
    # Not through `os`, which lacks the call in a Python that was built for an old glibc, as conda's are.
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    file: int = create(b"pvp", _CLOSE_ON_EXEC) if create else -1
    if file < 0:
        with tempfile.TemporaryFile() as temporary:
            file = os.dup(temporary.fileno())
    os.ftruncate(file, size)
    return file
