"""Sources of images and tensors: a file, folder, glob, list file, video, stream URL or camera."""

import glob
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from pvp.datatypes import IMAGE, TENSOR, DataType
from pvp.errors import PvpError
from pvp.nodes.tracks import Track
from pvp.outputs import EARLIER_RUN
from pvp.paths import existing, expand, read_text
from pvp.video import addresses
from pvp.video.addresses import Reading

FILE_TYPES = (IMAGE, TENSOR)
_LIST_SUFFIXES = (".txt", ".lst", ".list")
_UNREADABLE_PHOTOS = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw")
_UNTIDY = re.compile(r"(?:^|/)\.{0,2}(?:/|$)")  # An absolute path, or one that pathlib would shorten.


@dataclass(frozen=True)
class Listed:
    """Paths that are read as the lines of a list file are."""

    paths: list[str]


def file_tracks(written: Any, folder: Path, kind: DataType, how: Reading) -> list[Track]:
    """A track for each video, and one for the other files of each folder, glob or list file."""
    read: Callable[[str], Any]
    if kind == IMAGE:
        from pvp.imagefiles import READABLE, read_image

        choices = [addresses.SUFFIXES] if how.only_videos else [READABLE, addresses.SUFFIXES]
        read = partial(read_image, unchanged=how.unchanged)
    else:
        choices, read = [frozenset({".npy"})], partial(np.load, allow_pickle=False)
    if isinstance(written, Mapping):
        named = list(written.items())
    else:
        named = [(None, text) for text in (written if isinstance(written, list | tuple) else [written])]
    if not named:
        raise PvpError("Its list of sources is empty. Name at least one.")
    tracks: dict[str, Track] = {}
    any_answered = threading.Event()
    for name, text in named:
        listing = _list(str(text) if type(text) is int else text, folder, choices, how)
        stills, found = [], []
        for entry in listing.paths:
            if kind == IMAGE and (how.only_videos or addresses.is_video(entry) or listing.is_remote(entry)):
                found.append(_video_track(listing, entry, how, any_answered))
            elif listing.is_remote(entry):
                raise PvpError('Its source is a URL or a camera, which needs "type": "image".')
            else:
                stills.append(entry)
        if stills:
            found.insert(0, _track(replace(listing, paths=stills), read))
        for track in found:
            wanted = track.name if name is None else f"{name}/{track.name}" if found[1:] else str(name)
            candidates = (f"{wanted}-{number}" if number > 1 else wanted for number in count(1))
            unique = next(candidate for candidate in candidates if candidate not in tracks)
            tracks[unique] = replace(track, name=unique)
    return list(tracks.values())


@dataclass(frozen=True)
class _Listing:
    name: str
    root: Path
    paths: list[str]  # From the root. Plain strings, since there may be millions.
    lone: bool = False
    list_file: Path | None = None

    def is_remote(self, entry: str) -> bool:
        return addresses.is_remote(entry) and not (entry.isdigit() and (self.root / entry).exists())


def _track(listing: _Listing, read: Callable[[str], Any]) -> Track:
    root = listing.root.absolute()
    # A Path takes longer to make than a small image to read.
    real, shown = (str(folder / "_")[:-1] for folder in (root, listing.root))

    def file_of(entry: str) -> str:
        return str(root / entry) if _UNTIDY.search(entry) else real + entry

    def load(entry: str) -> Any:
        return read(file_of(entry))

    def locate(entry: str) -> tuple[None, str, str, None]:
        if _UNTIDY.search(entry):
            return None, str(listing.root / entry), _below(entry), None
        return None, shown + entry, entry, None

    def files() -> Iterator[Path]:
        yield from (root / entry for entry in listing.paths)
        yield from filter(None, [listing.list_file])

    loader = cache(load) if listing.lone else load
    track = Track(listing.name, listing.paths, loader, len(listing.paths), listing.lone, locate, files)
    return replace(track, file_of=file_of)


def _video_track(listing: _Listing, entry: str, how: Reading, any_answered: threading.Event) -> Track:
    from pvp.video.frames import Frame
    from pvp.video.live import Broadcast
    from pvp.video.reading import read

    files = [listing.list_file] if listing.list_file else []
    if listing.is_remote(entry):
        address = addresses.of_remote(entry).with_options(how.options, how.timeout)
        relative = f"{address.name}.mp4"
    else:
        address = replace(addresses.of_file(listing.root / entry), options=how.options)
        relative = _below(entry)
        files.append(listing.root.absolute() / entry)
    return Track(
        str(PurePath(relative).with_suffix("")),
        (),
        partial(Frame.image, unchanged=how.unchanged),
        locate=lambda frame: (frame.time, address.shown, relative, frame.stamp),
        files=lambda: files,
        decode=None if address.live else partial(read, address),
        live=Broadcast(address, any_answered, reconnect=how.reconnect) if address.live else None,
        file_of=None if listing.is_remote(entry) else lambda _: str(files[-1]),
    )


def _below(entry: str) -> str:
    path = PurePath(entry)
    return "/".join(part for part in path.parts[bool(path.anchor) :] if part != "..")


def _list(written: Any, folder: Path, choices: Sequence[frozenset[str]], how: Reading) -> _Listing:
    """Of a folder or a glob, it takes the files that end in the first set of suffixes that any does."""
    if isinstance(written, Listed):
        return _Listing("images", folder, list(map(expand, written.paths)))
    if not isinstance(written, str | os.PathLike) or not str(written):
        raise PvpError(f"{written!r} will not do as a source. Name a file, a folder, a glob or a list file.")
    text = expand(written)
    if (remote := _Listing("", folder, [text.strip()])).is_remote(text.strip()):
        return remote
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
    names = [name for name in found if not EARLIER_RUN.search(name)]  # Or "." would grow with every run.
    if unwanted := set(how.without(root, names) if how.without else ()):
        names = [name for name in names if name not in unwanted]
    for suffixes in choices:
        if paths := [name for name in names if name[name.rfind(".") :].lower() in suffixes]:
            _mention_unreadable(root, names)
            return _Listing(root.resolve().name or "main", root, sorted(paths, key=natural_order))
    kinds = ", ".join(sorted(choices[0])) + ", or videos" * (len(choices) > 1)
    raise PvpError(f'"{path}" has nothing to read. It needs files that end in one of {kinds}.')


def _mention_unreadable(root: Path, names: Sequence[str]) -> None:
    if photos := [name for name in names if name.lower().endswith(_UNREADABLE_PHOTOS)]:
        count = f"{len(photos)} picture{'s' * (len(photos) > 1)}"
        message = f'Leaving out {count} in "{root}" that pvp cannot decode, such as "{min(photos)}".'
        warnings.warn(message, stacklevel=1)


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
