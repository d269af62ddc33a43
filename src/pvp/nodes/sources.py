"""Sources that read files: one file, a folder, a glob or a list file."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from pvp.datatypes import IMAGE, TENSOR, DataType
from pvp.errors import PvpError
from pvp.outputs import EARLIER_RUN
from pvp.paths import existing, expand, read_text

FILE_TYPES = (IMAGE, TENSOR)
_LIST_SUFFIXES = (".txt", ".lst", ".list")


@dataclass(frozen=True)
class Track:
    """What one source gives to one stream."""

    name: str
    entries: Iterable[Any]
    """One for each item. The stream's reader thread takes them in order, and may block doing so."""
    load: Callable[[Any], Any]
    """Makes an entry's value. Workers call it for many entries at once, and an error fails only that item."""
    length: int | None = None
    repeats: bool = False
    """Whether its one entry serves every item."""
    locate: Callable[[Any], tuple[float | None, str, str]] | None = None
    """An entry's time, path and relative path, for its Item."""
    files: Callable[[], Iterable[Path]] = tuple


def file_tracks(written: Any, folder: Path, kind: DataType, *, unchanged: bool) -> list[Track]:
    """One track, or several for a list or a name-to-source map."""
    read: Callable[[Path], Any]
    if kind == IMAGE:
        from pvp.imagefiles import READABLE, read_image

        suffixes, read = READABLE, partial(read_image, unchanged=unchanged)
    else:
        suffixes, read = frozenset({".npy"}), partial(np.load, allow_pickle=False)
    if isinstance(written, Mapping):
        named = list(written.items())
    else:
        named = [(None, text) for text in (written if isinstance(written, list | tuple) else [written])]
    if not named:
        raise PvpError("Its list of sources is empty. Name at least one.")
    tracks: dict[str, Track] = {}
    for name, text in named:
        listing = _list(text, folder, suffixes)
        name = wanted = str(name or listing.name)
        for number in range(2, len(tracks) + 2):
            if name not in tracks:
                break
            name = f"{wanted}-{number}"
        tracks[name] = _track(name, listing, read)
    return list(tracks.values())


@dataclass(frozen=True)
class _Listing:
    name: str
    root: Path
    paths: list[str]  # From the root. Plain strings, since there may be millions.
    lone: bool = False
    list_file: Path | None = None


def _track(name: str, listing: _Listing, read: Callable[[Path], Any]) -> Track:
    root = listing.root.absolute()

    def load(entry: str) -> Any:
        return read(root / entry)

    def locate(entry: str) -> tuple[None, str, str]:
        path = PurePath(entry)
        below = [part for part in path.parts[bool(path.anchor) :] if part != ".."]
        return None, str(listing.root / path), "/".join(below)

    def files() -> Iterator[Path]:
        yield from (root / entry for entry in listing.paths)
        yield from filter(None, [listing.list_file])

    loader = cache(load) if listing.lone else load
    return Track(name, listing.paths, loader, len(listing.paths), listing.lone, locate, files)


def _list(written: Any, folder: Path, suffixes: frozenset[str]) -> _Listing:
    if not isinstance(written, str | os.PathLike) or not str(written):
        raise PvpError(f"{written!r} will not do as a source. Name a file, a folder, a glob or a list file.")
    text = expand(written)
    if re.match(r"\w{2,}://", text):  # Not echoed: it may hold a password.
        raise PvpError("Its source is a URL. Name a file, a folder, a glob or a list file.")
    path = folder / text
    if path.is_dir():
        root, found = path, _walk(path)
    elif path.exists() or not glob.has_magic(text):
        return _list_file(existing(path))
    else:
        parts = PurePath(text).parts
        fixed = next(at for at, part in enumerate(parts) if glob.has_magic(part))
        root = folder.joinpath(*parts[:fixed])
        matches = glob.iglob(str(PurePath(*parts[fixed:])), root_dir=root, recursive=True)  # noqa: PTH207
        found = (match for match in matches if not (root / match).is_dir())
    found = (name for name in found if not EARLIER_RUN.search(name))  # Or "." would grow with every run.
    paths = sorted((name for name in found if name[name.rfind(".") :].lower() in suffixes), key=natural_order)
    if not paths:
        kinds = ", ".join(sorted(suffixes))
        raise PvpError(f'"{path}" has nothing to read. It needs files that end in one of {kinds}.')
    return _Listing(root.resolve().name or "main", root, paths)


def _list_file(path: Path) -> _Listing:
    if path.suffix.lower() not in _LIST_SUFFIXES:
        return _Listing(path.stem, path.parent, [path.name], lone=True)
    lines = [line.strip() for line in read_text(path).splitlines()]
    paths = [expand(line) for line in lines if line and not line.startswith("#")]
    if not paths:
        raise PvpError(f'"{path}" lists no files. Put one path on each line.')
    return _Listing(path.stem, path.parent, paths, list_file=path)


def _walk(root: Path) -> Iterator[str]:
    """Every file below `root` but the hidden ones. Links to folders are followed, but not in a circle."""
    pending = [("", frozenset([root.resolve()]))]
    while pending:
        below, above = pending.pop()
        try:
            entries = [entry for entry in os.scandir(root / below) if not entry.name.startswith(".")]
        except OSError as error:
            raise PvpError(f'"{root / below}" cannot be listed: {error.strerror}.') from None
        for entry in entries:
            if not entry.is_dir():
                yield below + entry.name
            elif (real := Path(entry).resolve()) not in above:
                pending.append((f"{below}{entry.name}/", above | {real}))


def natural_order(path: str) -> tuple[str, str]:
    """A sort key that puts "img2" before "img10", whatever their case, and keeps each folder together."""
    padded = re.sub(r"[0-9]+", lambda digits: digits[0].zfill(24), path.casefold())
    return padded.replace("/", "\0"), path
