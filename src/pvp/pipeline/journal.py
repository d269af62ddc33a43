"""The record that a run keeps in its output folder: which items are done, and which files are its own.

It knows nothing of graphs or workers. Any thread may call it.
"""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pvp.errors import PvpError
from pvp.outputs import JOURNAL

VERSION = 1
SAVE_SECONDS = 0.05
"""Commits reach the disk together, this often."""

# Names are BLOBs, since a file's need not be UTF-8. A file that belongs to no one item has the name ''.
_SCHEMA = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT)",
    "CREATE TABLE streams (stream BLOB PRIMARY KEY, version TEXT, summary TEXT)",
    "CREATE TABLE items (id INTEGER PRIMARY KEY, stream BLOB, name BLOB, version TEXT, position INTEGER,"
    " line TEXT, error TEXT, UNIQUE (stream, name))",
    "CREATE TABLE appended (item INTEGER REFERENCES items ON DELETE CASCADE, path BLOB, data BLOB,"
    " PRIMARY KEY (item, path)) WITHOUT ROWID",
    "CREATE TABLE files (path BLOB PRIMARY KEY, partial BLOB, stream BLOB, name BLOB, attempt INTEGER)"
    " WITHOUT ROWID",
    "CREATE INDEX files_by_owner ON files (stream, name)",
    f"PRAGMA user_version = {VERSION}",
)
_IN_ORDER = "ORDER BY stream, position, id"
_blob = os.fsencode


class JournalError(PvpError):
    """The journal cannot be read or written."""


class Key(NamedTuple):
    """What an item is known by, from one attempt at a job to the next."""

    stream: str = ""
    name: str = ""
    version: str = ""
    """Changes when the item's files do."""
    position: int = 0


class Journal:
    """Opening it locks the folder until `close`, or the end of the process.

    Whenever the process dies, the journal is as it was at the last `save`. Paths start from the folder.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.RLock()
        self._fault: str | None = None
        self._items: list[tuple[Any, ...]] = []
        self._appended: list[tuple[int, bytes, bytes]] = []
        self._saved_at = time.monotonic()
        with self._guarded():
            self._db = sqlite3.connect(
                folder / JOURNAL, timeout=1, isolation_level=None, check_same_thread=False
            )
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise
        self._last_id: int = self._one("SELECT max(id) FROM items")[0] or 0
        self._attempt: int = self.fact("attempt") or 0

    def _prepare(self) -> None:
        # An exclusive log needs no shared memory, so it works on network drives too.
        for setting in (
            "locking_mode=EXCLUSIVE",
            "journal_mode=WAL",
            "synchronous=NORMAL",
            "foreign_keys=ON",
        ):
            self._one(f"PRAGMA {setting}")
        self._one("BEGIN EXCLUSIVE")
        (version,) = self._one("PRAGMA user_version")
        if version > VERSION:
            raise JournalError(
                f'The journal in "{self.folder}" has version {version}, but this pvp reads {VERSION}. '
                "Upgrade pvp."
            )
        for statement in () if version else _SCHEMA:
            self._one(statement)

    def fact(self, name: str) -> Any:
        """What was `note`d under this name, or None."""
        found = self._one("SELECT json FROM facts WHERE name = ?", name)
        return json.loads(found[0]) if found else None

    def note(self, **facts: Any) -> None:
        for name, value in facts.items():
            self._one("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    def begin(self, *, afresh: bool) -> None:
        """Starts an attempt. Unless it is afresh, failed items and unfinished work are taken back."""
        self._attempt += 1
        if afresh:
            if not self.fact("finished"):
                self._remove_files("true", only_partial=True)
            for table in ("appended", "items", "files", "streams", "facts"):
                self._one(f"DELETE FROM {table}")
        else:
            self._one("DELETE FROM items WHERE error IS NOT NULL")
            self._remove_files("name = x''", only_partial=True)
            owner = "SELECT 1 FROM items WHERE items.stream = files.stream AND items.name = files.name"
            self._remove_files(f"name != x'' AND NOT EXISTS ({owner})")
        self.note(attempt=self._attempt, finished=False)

    def is_done(self, key: Key) -> bool:
        """Whether an earlier attempt committed the item. If it has changed since, that is taken back."""
        names = _blob(key.stream), _blob(key.name)
        found = self._one("SELECT id, version, position FROM items WHERE stream = ? AND name = ?", *names)
        if found and found[1] != key.version:
            self._forget("stream = ? AND name = ?", *names)
            return False
        if found and found[2] != key.position:
            self._one("UPDATE items SET position = ? WHERE id = ?", key.position, found[0])
        return bool(found)

    def commit(
        self, key: Key, line: str, error: str | None = None, appended: Mapping[str, bytes] | None = None
    ) -> None:
        """Every sink has the item. `appended` is what it added to each file that all items share."""
        with self._lock:
            self._last_id = number = self._last_id + 1
            error = error and error.encode(errors="backslashreplace").decode()
            self._appended += [(number, _blob(path), data) for path, data in (appended or {}).items()]
            self._items.append((number, _blob(key.stream), _blob(key.name), *key[2:], line, error))
            if self._fault or time.monotonic() - self._saved_at > SAVE_SECONDS:
                self.save()

    def end_stream(self, stream: str, version: str | None, summary: str | None) -> None:
        """`version` is None unless the stream is whole, and need not be read again."""
        self._one("REPLACE INTO streams VALUES (?, ?, ?)", _blob(stream), version, summary)
        self.save()

    def ended(self, stream: str) -> tuple[str | None, str | None]:
        """The version and summary that `end_stream` was given."""
        return self._one("SELECT version, summary FROM streams WHERE stream = ?", _blob(stream)) or (
            None,
            None,
        )

    def forget_stream(self, stream: str) -> None:
        """Takes back its items and their files, so that it can start again."""
        self._one("DELETE FROM streams WHERE stream = ?", _blob(stream))
        self._forget("stream = ?", _blob(stream))

    def claim(self, path: str, partial: str, owner: Key) -> None:
        """Call it before the file is begun, so that a later attempt can clear up whatever came of it."""
        names = map(_blob, (path, partial, owner.stream, owner.name))
        with self._lock:
            self._one("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", *names, self._attempt)
            self.save()

    def may_rewrite(self, path: str, owner: Key) -> bool | None:
        """None if the file is not this job's. True if the same owner wrote it in an earlier attempt."""
        found = self._one("SELECT stream, name, attempt FROM files WHERE path = ?", _blob(path))
        if found is None:
            return None
        return bool(found[:2] == (_blob(owner.stream), _blob(owner.name)) and found[2] < self._attempt)

    def appended(self, path: str) -> Iterator[bytes]:
        """All that committed items added to this file, stream by stream and in order."""
        query = f"SELECT data FROM appended JOIN items ON item = id WHERE path = ? {_IN_ORDER}"
        return self._column(query, _blob(path))

    def lines(self, *, only_failed: bool = False) -> Iterator[str]:
        """Each committed item's line of JSON, stream by stream and in order. Then the summaries."""
        yield from self._column(
            f"SELECT line FROM items WHERE error NOT NULL OR NOT ? {_IN_ORDER}", only_failed
        )
        if not only_failed:
            yield from self._column("SELECT summary FROM streams WHERE summary NOT NULL ORDER BY stream")

    def count(self, stream: str) -> int:
        return int(self._one("SELECT count(*) FROM items WHERE stream = ?", _blob(stream))[0])

    @property
    def has_files(self) -> bool:
        return bool(self._one("SELECT 1 FROM files"))

    @property
    def has_good_items(self) -> bool:
        return bool(self._one("SELECT 1 FROM items WHERE error IS NULL"))

    def save(self) -> None:
        with self._guarded():
            items, appended, self._items, self._appended = self._items, self._appended, [], []
            self._insert("items", items)
            self._insert("appended", appended)
            self._db.execute("COMMIT")
            self._db.execute("BEGIN")
            self._saved_at = time.monotonic()

    def close(self) -> None:
        """What has not been saved is dropped."""
        with self._lock, suppress(sqlite3.Error):
            self._db.close()

    def _insert(self, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
        """Many rows a statement: each statement lets go of the GIL, and may wait long to get it back."""
        for start in range(0, len(rows), 128):
            part = rows[start : start + 128]
            marks = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
            self._db.execute(f"REPLACE INTO {table} VALUES {marks}", [cell for row in part for cell in row])

    def _forget(self, where: str, *values: Any) -> None:
        """Items go first: a file without an item is cleared up later, but the reverse is a lie."""
        with self._lock:
            self._one(f"DELETE FROM items WHERE {where}", *values)
            if self._one(f"SELECT 1 FROM files WHERE {where}", *values):
                self.save()
                self._remove_files(where, *values)

    def _remove_files(self, where: str, *values: Any, only_partial: bool = False) -> None:
        with self._guarded():
            for name, partial in self._db.execute(f"SELECT path, partial FROM files WHERE {where}", values):
                path = self.folder / os.fsdecode(name)
                for file in [path.with_name(os.fsdecode(partial)), path][: 1 if only_partial else 2]:
                    if os.path.lexists(file):
                        file.unlink()
            if not only_partial:
                self._db.execute(f"DELETE FROM files WHERE {where}", values)

    def _one(self, statement: str, *values: Any) -> Any:
        with self._guarded():
            return self._db.execute(statement, values).fetchone()

    def _column(self, query: str, *values: Any) -> Iterator[Any]:
        self.save()
        with self._guarded():
            rows = self._db.execute(query, values)
        while True:
            with self._guarded():
                part = rows.fetchmany(256)
            if not part:
                return
            yield from (cell for (cell,) in part)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """After any fault nothing more is saved, since it might be half of a change."""
        with self._lock:
            if self._fault:
                raise JournalError(self._fault)
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                self._fault = f'The journal "{self.folder / JOURNAL}" cannot be used: {error}.'
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                    self._fault = f'"{self.folder}" is in use by another run. Two runs cannot share a folder.'
                raise JournalError(self._fault) from None
            except BaseException:
                self._fault = (
                    f'The journal in "{self.folder}" was interrupted, and stays as it was last saved.'
                )
                raise
