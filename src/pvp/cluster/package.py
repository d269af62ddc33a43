"""What travels to a worker, and the check that all else is there already."""

import hashlib
import os
import pickle
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

import cloudpickle
from filelock import FileLock

from pvp import paths
from pvp.errors import PvpError
from pvp.nodes.tracks import Track
from pvp.paths import as_path
from pvp.pipeline.config import Given
from pvp.pipeline.document import CONFIG_SUFFIXES
from pvp.pipeline.fingerprint import companions, file_digest
from pvp.pipeline.graph import Graph
from pvp.pipeline.imports import python_files
from pvp.pipeline.job import all_nodes
from pvp.pipeline.loading import load
from pvp.pipeline.streams import Stream

_PART_BYTES = 8 << 20
_STREAMS_SAMPLED = 200
_SHARE = "Media and outputs must be on storage that every machine has at the same path."


@dataclass(frozen=True)
class Expectations:
    """What a machine must have for itself."""

    version: str
    folder: Path
    """The driver's current one."""
    sizes: Mapping[Path, int]
    """Of a sample of the media."""

    @classmethod
    def of(cls, streams: Sequence[Stream]) -> Expectations:
        sample = streams[:: len(streams) // _STREAMS_SAMPLED + 1]
        files = (file for one in sample for track in one.tracks for file in _media(track))
        return cls(_version(), Path.cwd(), {file: file.stat().st_size for file in files if file.is_file()})

    def check(self, probe: Path | None = None) -> None:
        """`probe` is a file that the driver has just made in the output folder."""
        if _version() != self.version:
            raise PvpError(f"It has pvp {_version()}, but the driver has {self.version}.")
        for file, size in self.sizes.items():
            if not os.access(file, os.R_OK) or file.stat().st_size != size:
                raise PvpError(f'It cannot read "{file}", or has another file of that name. {_SHARE}')
        if probe and not (self.folder / probe).exists():
            raise unshared(self.folder / probe.parent)
        if probe and not os.access(self.folder / probe.parent, os.W_OK):
            raise PvpError(f'It may not write to "{self.folder / probe.parent}".')


def unshared(folder: Path) -> PvpError:
    return PvpError(f'It does not share the folder "{folder}" with the driver. {_SHARE}')


@dataclass(frozen=True)
class Package:
    expects: Expectations
    config: Path
    settings: Mapping[str, Given]
    variables: Mapping[str, str]
    """Only those that the config names."""
    digests: Mapping[str, str]
    """The configs, code and models, by absolute path. Their contents are fetched if need be."""
    search_path: Sequence[str]
    outlines: bytes
    """Each stream's name, and how its entries are loaded."""

    @classmethod
    def of(
        cls, config: Path, settings: Mapping[str, Given], graph: Graph, streams: Sequence[Stream]
    ) -> Package:
        files = sorted({paths.plain(file) for file in _files(graph) if file.is_file()})
        texts = [paths.read_text(file) for file in graph.files if file.suffix.lower() in CONFIG_SUFFIXES]
        text = "\n".join([*texts, *(repr(given.value) for given in settings.values())])
        named = re.findall(r"\$\{(\w+)\}", text) + ["HOME"] * ("~" in text)
        return cls(
            Expectations.of(streams),
            as_path(config).absolute(),
            {key: replace(given, folder=given.folder.absolute()) for key, given in settings.items()},
            {name: os.environ[name] for name in named if name in os.environ},
            {file: file_digest(Path(file)) for file in files},
            [paths.plain(Path(entry)) for entry in sys.path],
            cloudpickle.dumps([_outline(stream) for stream in streams]),
        )

    def part(self, path: str, offset: int) -> bytes:
        with Path(path).open("rb") as file:
            file.seek(offset)
            return file.read(_PART_BYTES)

    def unpack(self, scratch: Path, fetch: Callable[[str, int], bytes]) -> tuple[Graph, list[Stream]]:
        """Takes over this process's folder, variables and imports. Workers may share `scratch`."""
        self.expects.check()
        os.environ.setdefault("XDG_CACHE_HOME", str(Path("~/.cache").expanduser()))  # Before HOME changes.
        os.environ.update(self.variables)
        root = Path(os.sep)
        if any(file_digest(Path(path)) != digest for path, digest in self.digests.items()):
            root = scratch / hashlib.sha256(ascii(self.digests).encode()).hexdigest()[:16]
            self._copy(root, fetch)
            paths.STAND_INS.update({path: _below(root, path) for path in self.digests})
        os.chdir(self.expects.folder if self.expects.folder.is_dir() else root)
        for entry in self.search_path:
            if any(Path(path).is_relative_to(entry) for path in self.digests):
                at = sys.path.index(entry) if entry in sys.path else len(sys.path)  # Before any stale copy.
                sys.path.insert(at, str(_below(root, entry)))
        streams = [replace(one, tracks=tuple(map(_kept, one.tracks))) for one in pickle.loads(self.outlines)]
        return load(self.config, self.settings).graph, streams

    def _copy(self, root: Path, fetch: Callable[[str, int], bytes]) -> None:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root.with_suffix(".lock")):  # One worker fetches for its whole machine.
            for path, digest in self.digests.items():
                if file_digest(copy := _below(root, path)) == digest:
                    continue
                copy.parent.mkdir(parents=True, exist_ok=True)
                with copy.open("wb") as file:
                    while part := fetch(path, file.tell()):
                        file.write(part)
                if file_digest(copy) != digest:
                    raise PvpError(f'"{path}" has changed since the run began.')


def pickled_stream(stream: Stream) -> bytes:
    """For a worker that reads it by itself. It has the loaders already."""
    data: bytes = cloudpickle.dumps(replace(stream, tracks=tuple(replace(t, load=id) for t in stream.tracks)))
    return data


def _outline(stream: Stream) -> Stream:
    """Without its list of files, or the cache round a lone image."""
    tracks = (
        Track(track.name, (), getattr(track.load, "__wrapped__", track.load), repeats=_is_cached(track))
        for track in stream.tracks
    )
    return replace(stream, tracks=tuple(tracks))


def _kept(track: Track) -> Track:
    return replace(track, load=cache(track.load)) if track.repeats else track


def _is_cached(track: Track) -> bool:
    return hasattr(track.load, "__wrapped__")


def _files(graph: Graph) -> Iterator[Path]:
    installed = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
    imported = {file for node in all_nodes(graph) for file in python_files(node)}
    for file in {*graph.files, *(file for file in imported if not str(file).startswith(installed))}:
        yield from (file, *companions(file))
        if file.suffix == ".py":
            yield from _neighbours(file)
        elif file.suffix == ".so":
            yield from _linked_beside(file, set())


def _neighbours(module: Path) -> Iterator[Path]:
    """It may import any of them, and only when it is called."""
    yield from module.parent.glob("*.py")
    for package in takewhile(lambda folder: (folder / "__init__.py").exists(), module.parents):
        yield from package.rglob("*.py")


def _linked_beside(library: Path, found: set[Path]) -> set[Path]:
    """The libraries in its folder that it names, and so may find through $ORIGIN."""
    contents = library.read_bytes()
    for other in library.parent.glob("*.so*"):
        if other not in found and other.is_file() and os.fsencode(other.name) + b"\0" in contents:
            found.add(other)
            _linked_beside(other, found)
    return found


def _media(track: Track) -> Iterator[Path]:
    if track.file_of:
        entries = track.entries if isinstance(track.entries, list) else [None]
        yield from (Path(track.file_of(entry)) for entry in (entries[0], entries[-1]))


def _below(root: Path, path: str) -> Path:
    return root / path.lstrip(os.sep)


def _version() -> str:
    return version("pvp-vision")
