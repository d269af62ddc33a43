"""The folder that a run writes to, and the rules that keep it from destroying anything."""

import errno
import itertools
import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pvp.appending import WRITER, Appender
from pvp.errors import PvpError
from pvp.paths import expand
from pvp.values import Item

EARLIER_RUN = re.compile(r"(^|/)runs/\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d")
"""Found in the path of whatever a run wrote to its default folder."""
JOURNAL = ".pvp-journal.sqlite"


class Ledger(Protocol):
    """Remembers which item wrote which file, on disk. Paths start from the output folder."""

    def may_rewrite(self, path: str, writer: Item | None) -> bool | None:
        """None if this job has not written the file. True if this writer did, in an earlier attempt."""

    def claim(self, path: str, partial: str, writer: Item | None) -> None: ...

    def appended(self, path: str) -> Iterable[bytes]: ...


class _Memory(set[str]):
    """The ledger of a folder that has no journal."""

    def may_rewrite(self, path: str, writer: Item | None) -> bool | None:
        return False if path in self else None

    def claim(self, path: str, partial: str, writer: Item | None) -> None:
        self.add(path)

    def appended(self, path: str) -> Iterable[bytes]:
        return ()


class OutputFolder:
    """Writes files atomically. Nothing is created until the first write.

    With no `path`, it is a new folder in `runs/`. `inputs` lists the files that may never be replaced.
    """

    def __init__(
        self, path: Path | None, *, overwrite: bool = False, inputs: Callable[[], Iterable[Path]] = tuple
    ) -> None:
        self.path = path
        self.overwrite = overwrite
        self.ledger: Ledger = _Memory()
        self._list_inputs = inputs
        self._appenders: dict[str, Appender] = {}
        self._lock = threading.Lock()

    def locate(self, folder: str, name: str = "") -> Path:
        """Where `name` goes in a sink's `folder`. The user chose the folder, but data may choose the name."""
        if PurePath(name).anchor or ".." in PurePath(name).parts:
            raise PvpError(f'The name "{name}" leads outside the folder "{folder}".')
        with self._lock:
            self.path = self.path or new_run_folder()
        return self.path / expand(folder) / name

    @contextmanager
    def creating(self, path: Path) -> Iterator[Path]:
        """Gives a temporary path to write, which becomes `path` if the block ends well."""
        name, partial, _ = self.claim(path)
        try:
            with self._completing(partial, path):
                yield partial
        finally:
            if isinstance(self.ledger, _Memory) and not self.overwrite:
                self.ledger.discard(name)  # From now on the file itself stands in the way of a second write.

    @contextmanager
    def _completing(self, partial: Path, path: Path) -> Iterator[None]:
        try:
            yield
            partial.replace(path)
        except PvpError:
            if not shutil.disk_usage(path.parent).free:  # OpenCV does not say why a write failed.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from None
            raise
        finally:
            partial.unlink(missing_ok=True)

    def write(self, path: Path, data: bytes) -> str:
        with self.creating(path) as partial:
            partial.write_bytes(data)
        return str(path)

    def open(self, path: Path) -> Appender:
        """A file for a sink that appends as items arrive. If `__init__` opens it, a resumed run keeps it."""
        name, partial, again = self.claim(path)
        for_one_item = WRITER.item is not None and WRITER.item.index >= 0
        holds = not isinstance(self.ledger, _Memory) and not for_one_item
        appender = Appender(
            path, partial, (lambda: self.ledger.appended(name)) if again else None, holds=holds
        )
        with self._lock:
            self._appenders = {key: own for key, own in self._appenders.items() if not own.closed}
            self._appenders[name] = appender
        return appender

    def take_held(self, item: Item) -> dict[str, bytes]:
        """What sinks have written for this item, by the name of the file that it is to be appended to."""
        key = item.stream, item.index
        return {name: own.held.pop(key) for name, own in list(self._appenders.items()) if key in own.held}

    def append(self, held: dict[str, bytes]) -> None:
        for name, data in held.items():
            self._appenders[name].append(data)

    def finish_appending(self) -> None:
        for appender in self._appenders.values():
            appender.close()

    def name_of(self, path: Path) -> str:
        """What the ledger calls a file. It stays true if the folder is moved or copied."""
        real = os.path.join(os.path.realpath(path.parent), path.name)  # noqa: PTH118
        return real.removeprefix(self._root) if self.path else real

    def save_array(self, folder: str, item: Item, array: NDArray[Any], *, image: bool) -> str:
        """Saves without loss: an image as PNG if that can hold it, and all else as .npy."""
        if image:
            from pvp.imagefiles import fits, write_image

            image = fits(array, ".png")
        path = self.locate(folder, _unique(item, ".png" if image else ".npy"))
        with self.creating(path) as partial:
            if image:
                write_image(partial, array)
            else:
                np.save(partial, array, allow_pickle=False)
        return str(path)

    def claim(self, path: Path) -> tuple[str, Path, bool]:
        """Its name in the ledger, where to write it first, and whether an earlier attempt wrote it."""
        path.parent.mkdir(parents=True, exist_ok=True)
        name, writer = self.name_of(path), WRITER.item
        partial = path.with_name(f".{secrets.token_hex(8)}.partial{path.suffix}")
        with self._lock:
            again = self.ledger.may_rewrite(name, writer)
            if again is False:
                raise PvpError(f'"{path}" is written twice in this run. Give each output its own name.')
            if name.startswith(JOURNAL):
                raise PvpError(f'"{path}" is the journal of this run. Choose another name.')
            if not again and os.path.lexists(path):
                if path.exists() and self._is_input(path):
                    raise PvpError(f'"{path}" is an input of this run. Write to another folder.')
                if not self.overwrite:
                    raise PvpError(
                        f'"{path}" already exists. If it is from an earlier run, pass --overwrite '
                        "or another --out. If two outputs have this name, give each its own."
                    )
            self.ledger.claim(name, partial.name, writer)
        return name, partial, bool(again)

    def _is_input(self, path: Path) -> bool:
        identity = _identity(path)
        return bool(identity in self._inputs[self._inputs.searchsorted(identity) :][:1])

    @cached_property
    def _inputs(self) -> NDArray[np.int64]:
        return np.sort(
            np.fromiter((_identity(path) for path in self._list_inputs() if path.exists()), np.int64)
        )

    @cached_property
    def _root(self) -> str:
        return os.path.realpath(self.path or "") + os.sep


def file_name(item: Item, suffix: str) -> str:
    """The name of a file made from `item`: its relative path, then its frame and element numbers."""
    stem = str(PurePath(item.relative).with_suffix("")) if item.relative else f"{item.index:06}"
    frame = f"/{item.index:06}" if item.relative and item.time is not None else ""
    return stem + frame + "".join(f"_{position}" for position in item.element) + suffix


def _unique(item: Item, suffix: str) -> str:
    """Like `file_name`, but "a.jpg" becomes "a.jpg.png", so that it cannot meet a neighbour's "a.png"."""
    if item.relative and not item.relative.endswith(suffix):
        item = item._replace(relative=item.relative + suffix)
    return file_name(item, suffix)


def _identity(path: Path) -> int:
    status = path.stat()
    return hash((status.st_dev, status.st_ino))


def new_run_folder() -> Path:
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        folder = Path("runs", stamp if attempt == 1 else f"{stamp}_{attempt}")
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
    return folder
