"""Files that grow as items are committed, and can be put together again from a journal."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

from pvp.errors import PvpError
from pvp.values import Item

OPENING, CLOSING = -1, -2
"""In place of an item's index, while a stream's nodes open or close."""


class _Writer(threading.local):
    item: Item | None = None

    @contextmanager
    def being(self, stream: str | None, index: int) -> Iterator[None]:
        self.item = Item(stream or "", index)
        try:
            yield
        finally:
            self.item = None


WRITER = _Writer()
"""The item that this thread is calling a sink for, so that no sink need say whose files it writes."""


class Appender:
    """Takes bytes or text. What `process` writes is held until its item is committed, so it comes in order.

    `committed` gives what all attempts at the job have committed, if there has been an earlier one.
    """

    def __init__(
        self, path: Path, partial: Path, committed: Callable[[], Iterable[bytes]] | None, *, holds: bool
    ) -> None:
        self.path = path
        self.closed = False
        self.held: dict[tuple[str, int], bytes] = {}
        self._partial, self._committed, self._holds = partial, committed, holds
        self._head = self._tail = b""  # What belongs to no item.
        self._file: FileIO | None = None

    def write(self, data: bytes | str) -> int:
        item, raw = WRITER.item, data.encode() if isinstance(data, str) else bytes(data)
        if self._holds and item and item.index >= 0:
            self.held[item.stream, item.index] = self.held.get((item.stream, item.index), b"") + raw
        elif item and item.index == OPENING:
            self._head += raw
        elif self._committed:
            self._tail += raw
        else:
            self.append(raw)
        return len(data)

    def flush(self) -> None:
        """Nothing is buffered. This is for code that expects a file."""

    def append(self, data: bytes) -> None:
        """All of it or none."""
        with self._faults():
            if self._file is None:
                self._assemble()
                self._file = FileIO(self.path, "a")
            written = 0
            try:
                while written < len(data):
                    written += self._file.write(data[written:])
            except OSError:
                self._file.truncate(self._file.seek(0, 2) - written)
                raise

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        with self._faults():
            if self._file:
                self._file.close()
            if self._committed or not self._file:
                self._assemble()  # Items that were retried, or are new, take their places among the others.

    def _assemble(self) -> None:
        try:
            with self._partial.open("wb") as file:
                file.write(self._head)
                file.writelines(self._committed() if self._committed else ())
                file.write(self._tail)
            self._partial.replace(self.path)
        finally:
            self._partial.unlink(missing_ok=True)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PvpError(f'"{self.path}" cannot be written: {error.strerror}.') from None
