"""The folder that a run writes to, and the rules that keep it from destroying anything."""

from __future__ import annotations

import itertools
import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pvp.errors import PvpError
from pvp.paths import expand
from pvp.values import Item

EARLIER_RUN = re.compile(r"(^|/)runs/\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d")
"""Found in the path of whatever a run wrote to its default folder."""


class OutputFolder:
    """Writes files atomically. Nothing is created until the first write.

    With no `path`, it is a new folder in `runs/`. `inputs` lists the files that may never be replaced.
    """

    def __init__(
        self, path: Path | None, *, overwrite: bool = False, inputs: Callable[[], Iterable[Path]] = tuple
    ) -> None:
        self.path = path
        self._overwrite = overwrite
        self._list_inputs = inputs
        self._claimed: set[str] = set()
        self._lock = threading.Lock()

    def locate(self, folder: str, name: str = "") -> Path:
        """Where `name` goes in a sink's `folder`. The user chose the folder, but data may choose the name."""
        if PurePath(name).anchor or ".." in PurePath(name).parts:
            raise PvpError(f'The name "{name}" leads outside the folder "{folder}".')
        with self._lock:
            self.path = self.path or _new_run_folder()
        return self.path / expand(folder) / name

    @contextmanager
    def creating(self, path: Path) -> Iterator[Path]:
        """Gives a temporary path to write, which becomes `path` if the block ends well."""
        claim = self._claim(path)
        partial = path.with_name(f".{secrets.token_hex(8)}.partial{path.suffix}")
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
            if not self._overwrite:  # From now on the file itself stands in the way of a second write.
                self._claimed.discard(claim)

    def write(self, path: Path, data: bytes) -> str:
        with self.creating(path) as partial:
            partial.write_bytes(data)
        return str(path)

    def open(self, path: Path) -> BinaryIO:
        """A new, empty file for a sink that appends as items arrive."""
        self.write(path, b"")
        return path.open("ab")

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

    def _claim(self, path: Path) -> str:
        path.parent.mkdir(parents=True, exist_ok=True)
        claim = str(path.parent.resolve() / path.name)
        with self._lock:
            if claim in self._claimed:
                raise PvpError(f'"{path}" is written twice in this run. Give each output its own name.')
            if os.path.lexists(path):
                if path.exists() and _identity(path) in self._inputs:
                    raise PvpError(f'"{path}" is an input of this run. Write to another folder.')
                if not self._overwrite:
                    raise PvpError(
                        f'"{path}" already exists. If it is from an earlier run, pass --overwrite '
                        "or another --out. If two outputs have this name, give each its own."
                    )
            self._claimed.add(claim)
        return claim

    @cached_property
    def _inputs(self) -> set[tuple[int, int]]:
        return {_identity(path) for path in self._list_inputs() if path.exists()}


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


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _new_run_folder() -> Path:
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
