"""Workers write files, but the driver decides each one by the ordinary rules, and journals it."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pvp.appending import CLOSING, OPENING, WRITER, Appender
from pvp.cluster.messages import Append, Claim, Done, Edge, Folder, News, Place, Written
from pvp.cluster.package import unshared
from pvp.outputs import OutputFolder
from pvp.values import Item


class RemoteFolder(OutputFolder):
    """A worker's view of the driver's folder."""

    def __init__(self, ask: Callable[[Any], Any], tell: Callable[[News], None]) -> None:
        super().__init__(None)
        self.streams_restart = False
        """Whether a stream is only ever run from its start, so that no other worker adds to its files."""
        self._ask, self._tell = ask, tell
        self._shared_folders: set[Path] = set()

    def locate(self, folder: str, name: str = "") -> Path:
        self.path = self.path or self._ask(Folder())
        return super().locate(folder, name)

    @contextmanager
    def creating(self, path: Path) -> Iterator[Path]:
        partial = self._ask_for(path)
        if partial is None:  # A worker that was lost has written it already.
            with tempfile.TemporaryDirectory() as bin:
                yield Path(bin, path.name)
            return
        try:
            with self._completing(partial, path):
                yield partial
        finally:
            self._tell(Written(partial))

    def open(self, path: Path) -> Appender:
        writer = WRITER.item
        appender: Appender
        if not writer or (writer.index < 0 and not (writer.stream and self.streams_restart)):
            name = self._ask(Append(path, _place(writer)))
            appender = _Relay(path, name, self._tell)
        elif partial := self._ask_for(path):
            name, appender = str(partial), _Own(path, partial, self._tell)
        else:
            return _Relay(path, None, self._tell)
        with self._lock:
            self._appenders = {key: own for key, own in self._appenders.items() if own.held or not own.closed}
            self._appenders[name] = appender
        return appender

    def _ask_for(self, path: Path) -> Path | None:
        unproven = path.parent not in self._shared_folders
        partial: Path | None = self._ask(Claim(path, _place(WRITER.item), unproven))
        if partial and unproven:
            if not partial.exists():
                raise unshared(path.parent)
            self._shared_folders.add(path.parent)
        return partial


class _Own(Appender):
    """A file that this worker alone appends to."""

    def __init__(self, path: Path, partial: Path, tell: Callable[[News], None]) -> None:
        super().__init__(path, partial, None, holds=False)
        self._tell = tell

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._tell(Written(self._partial))


class _Relay(Appender):
    """Holds each item's part for the driver. Without a name, all that it is given is dropped."""

    def __init__(self, path: Path, name: str | None, tell: Callable[[News], None]) -> None:
        super().__init__(path, path, None, holds=True)
        self._name, self._tell = name, tell

    def write(self, data: bytes | str) -> int:
        item, raw = WRITER.item, data.encode() if isinstance(data, str) else bytes(data)
        if self._name and item and item.index >= 0:
            return super().write(data)
        if self._name:
            self._tell(Edge(self._name, raw, opening=bool(item and item.index == OPENING)))
        return len(data)

    def close(self) -> None:
        self.closed = True


@dataclass(eq=False)
class _Grant:
    worker: object
    path: Path
    writer: Place | None
    written: bool = False


class Desk:
    """The driver's side. It stands before the ledger, to take back what a lost worker had claimed."""

    def __init__(self, out: OutputFolder) -> None:
        self._out, self._ledger = out, out.ledger
        out.ledger = self
        self._grants: dict[Path, _Grant] = {}  # By partial file, until it is written and its item is done.
        self._partials: dict[Place | None, list[Path]] = {}
        self._taken_back: set[str] = set()
        self._made_on_opening: dict[str, object] = {}
        self._appended: dict[str, tuple[Appender, object, set[object]]] = {}
        self._tails: dict[str, tuple[object, bytes]] = {}

    def grant(self, worker: object, claim: Claim, *, replay: bool) -> Path | None:
        """None if the file is there for good: every worker opens the same nodes, and a stream may restart."""
        name = self._out.name_of(claim.path)
        if claim.writer and claim.writer[1] == OPENING:
            replay = self._made_on_opening.setdefault(name, worker) is not worker
        if replay and name not in self._taken_back:
            return None
        with _as(claim.writer):
            _, partial, _ = self._out.claim(claim.path)
        self._grants[partial] = _Grant(worker, claim.path, claim.writer)
        self._partials.setdefault(claim.writer, []).append(partial)
        if claim.prove:
            partial.touch()
        return partial

    def written(self, partial: Path) -> None:
        if grant := self._grants.get(partial):
            grant.written = True

    def settle(self, place: Place) -> None:
        """The item's result has come, so its finished files stay. A video that it began is not finished."""
        for partial in self._partials.pop(place, ()):
            if (grant := self._grants.get(partial)) and grant.written:
                del self._grants[partial]

    def settle_stream(self, worker: object, stream: str | None) -> None:
        """The worker has closed the stream's nodes."""
        for partial, grant in list(self._grants.items()):
            if grant.worker is worker and (stream is None or (grant.writer and grant.writer[0] == stream)):
                partial.unlink(missing_ok=True)
                self._partials.pop(self._grants.pop(partial).writer, None)

    def take_back(self, worker: object) -> None:
        """Removes what it wrote for items that will be run again, and lets them write it anew."""
        for partial, grant in list(self._grants.items()):
            opening = grant.writer and grant.writer[1] == OPENING
            if grant.worker is worker and not (opening and grant.written):
                partial.unlink(missing_ok=True)
                if grant.writer:  # Otherwise it may be for an item that is done.
                    grant.path.unlink(missing_ok=True)
                self._taken_back.add(self._out.name_of(grant.path))
                del self._grants[partial]

    def open(self, worker: object, append: Append) -> str:
        name = self._out.name_of(append.path)
        if name not in self._appended or worker in self._appended[name][2]:  # Twice is the usual error.
            with _as(append.writer):
                self._appended[name] = self._out.open(append.path), worker, set()
        self._appended[name][2].add(worker)
        return name

    def add_edge(self, worker: object, edge: Edge) -> None:
        """Every worker's sink writes the same head and tail. One of each is kept."""
        appender, first, _ = self._appended[edge.name]
        if not edge.opening:
            author, tail = self._tails.get(edge.name, (worker, b""))
            self._tails[edge.name] = author, tail + edge.data * (author is worker)
        elif worker is first:
            with WRITER.being(None, OPENING):
                appender.write(edge.data)

    def hold(self, done: Done) -> None:
        """Puts what the item appends where its commit will find it."""
        for name, data in done.appended.items():
            self._appended[name][0].held[done.item.stream, done.item.index] = data

    def close(self) -> None:
        with WRITER.being(None, CLOSING):
            for name, (_, tail) in self._tails.items():
                self._appended[name][0].write(tail)

    def may_rewrite(self, path: str, writer: Item | None) -> bool | None:
        return None if path in self._taken_back else self._ledger.may_rewrite(path, writer)

    def claim(self, path: str, partial: str, writer: Item | None) -> None:
        self._taken_back.discard(path)
        self._ledger.claim(path, partial, writer)

    def appended(self, path: str) -> Iterable[bytes]:
        return self._ledger.appended(path)


def _place(writer: Item | None) -> Place | None:
    return None if writer is None else (writer.stream, writer.index)


def _as(writer: Place | None) -> Any:
    return WRITER.being(*writer) if writer else nullcontext()
