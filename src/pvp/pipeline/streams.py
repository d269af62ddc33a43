"""Joins the tracks of a graph's sources into streams of items."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, repeat
from pathlib import PurePath
from typing import Any

import numpy as np

from pvp.datatypes import ANY, ARRAY, IMAGE, JSON, DataType
from pvp.errors import PvpError, suggestion
from pvp.nodes.sources import FILE_TYPES, Listed, file_tracks
from pvp.nodes.tracks import Live, Track
from pvp.pipeline.config import Given
from pvp.pipeline.graph import Graph, Node, Source
from pvp.pipeline.problems import Problems, at_node
from pvp.pipeline.sealing import detached
from pvp.plugins.contract import REQUIRED
from pvp.values import Item

_END = object()


@dataclass(frozen=True)
class Stream:
    name: str
    tracks: tuple[Track, ...]
    """One for each source of the graph."""
    length: int | None
    """None if it is not known beforehand."""
    one_of_several: bool

    @property
    def is_fleeting(self) -> bool:
        """Such a stream is never kept waiting for others to end."""
        return any(track.is_fleeting for track in self.tracks)

    @property
    def live(self) -> list[Live]:
        return [track.live for track in self.tracks if track.live]

    def rows(self, width: int, threads: int = 1) -> Iterator[list[Any]]:
        """For each item: the Item, each track's entry, and empty slots up to `width`."""
        blank = [None] * (width - 1 - len(self.tracks))
        moving = [track for track in self.tracks if not track.repeats]
        located = [track for track in moving or self.tracks if track.locate]
        named = max(located, key=lambda track: track.is_video, default=None)
        place = next((at for at, track in enumerate(self.tracks) if track is named), 0)
        name, new = self.name, tuple.__new__
        for index, entries in zip(count(), self._entries(moving, threads)):
            if named and named.locate:
                time, path, relative, stamp = named.locate(entries[place])
                if self.one_of_several:
                    relative = self._kept_apart(relative, named)
                item = Item(name, index, time, path, relative, stamp=stamp)
            elif self.one_of_several:
                item = Item(name, index, relative=f"{name}/{index:06}")
            else:  # Item(name, index), in half the time.
                item = new(Item, (name, index, None, None, None, (), None))
            yield [item, *entries, *blank]

    def _kept_apart(self, relative: str, track: Track) -> str:
        """A relative path that no other stream has."""
        if track.is_video:
            return self.name + PurePath(relative).suffix
        return (
            relative if track.repeats and PurePath(relative).stem == self.name else f"{self.name}/{relative}"
        )

    def _entries(self, moving: Sequence[Track], threads: int) -> Iterator[tuple[Any, ...]]:
        if not moving:
            return iter([tuple(next(iter(track.entries)) for track in self.tracks)])
        columns = [_column(track, threads) for track in self.tracks]
        return zip(*columns) if len(moving) == 1 and not self.live else self._in_step(columns)

    def _in_step(self, columns: Sequence[Iterator[Any]]) -> Iterator[tuple[Any, ...]]:
        finite = [at for at, track in enumerate(self.tracks) if not track.repeats and not track.live]
        live = {at: track.live for at, track in enumerate(self.tracks) if track.live}
        for source in live.values():
            source.start()
        while True:
            entries = [next(column, _END) for column in columns]
            ended = [entries[at] is _END for at in finite]
            if any(ended) and not all(ended):
                raise PvpError("Its sources are of unequal length: one ended before another.")
            # Nothing is taken until all have a frame, so that the frames are of one moment.
            if any(ended) or not all(source.wait() for source in live.values()):
                return
            for at, source in live.items():
                entries[at] = source.take(newest=len(live) + len(finite) > 1)
            yield tuple(entries)


def _column(track: Track, threads: int) -> Iterator[Any]:
    if track.decode:
        return track.decode(threads)
    return repeat(*track.entries) if track.repeats else iter(track.entries)


def make_streams(
    graph: Graph, inputs: Mapping[str, Any], problems: Problems, *, saves: bool = False
) -> list[Stream]:
    """Lists the sources' files. `inputs` replaces sources, named "node" or "node.port"."""
    known = len(problems.errors)
    replaced = _replaced(graph.sources, inputs, problems)
    tracks: dict[Source, list[Track]] = {}
    for source in graph.sources:
        with problems.at(at_node(source.end.node)):
            tracks[source] = (
                _input_tracks(source, replaced[source]) if source in replaced else tracks_of(source)
            )
    streams: list[Stream] = []
    if len(problems.errors) == known:
        with problems.at("sources"):
            streams = _joined(tracks)
            _check_per_stream(graph.nodes, [stream.name for stream in streams], problems)
    if saves and any(stream.live for stream in streams):
        for key in [key for key, end in graph.results.items() if is_saved(graph.types[end])]:
            advice = 'Wire it to "write_video" or "write_images", or name other "outputs".'
            problems.add(f'result "{key}"', f"Saving it for each live frame would fill the disk. {advice}")
    return streams


def is_saved(kind: DataType) -> bool:
    return is_saved(kind.element) if kind.element else kind in (*FILE_TYPES, ARRAY)


def tracks_of(source: Source) -> list[Track]:
    """A track for each stream that the config gives this source."""
    given, name = source.given, source.end.node
    if given is None:
        raise PvpError(f'It has no "source". Add one, or pass --set {name}.source=..., or inputs= in Python.')
    if source.type in FILE_TYPES:
        written = given.value if given.text is None or isinstance(given.value, list | dict) else given.text
        return file_tracks(written, given.folder, source.type, source.reading)
    try:
        return [Track(name, [given.to(source.type)], detached, length=1, repeats=True)]
    except PvpError:
        if not isinstance(given.value, list | tuple | dict):
            raise
    lists = given.value if isinstance(given.value, dict) else {name: given.value}
    tracks = []
    for stream, values in lists.items():
        values = values if isinstance(values, list | tuple) else [values]
        converted = [Given(value).to(source.type) for value in values]
        tracks.append(Track(stream, converted, detached, length=len(converted)))
    return tracks


def _replaced(sources: Sequence[Source], inputs: Mapping[str, Any], problems: Problems) -> dict[Source, Any]:
    by_name = {str(source.end): source for source in sources}
    nodes = [source.end.node for source in sources]
    by_name |= {source.end.node: source for source in sources if nodes.count(source.end.node) == 1}
    for name in inputs.keys() - by_name.keys():
        problems.add("inputs", f'There is no source "{name}". {suggestion(name, by_name)}')
    return {by_name[name]: values for name, values in inputs.items() if name in by_name}


def _input_tracks(source: Source, values: Any, name: str | None = None) -> list[Track]:
    if isinstance(values, Mapping) and name is None and source.type not in (JSON, ANY):
        return [track for key, part in values.items() for track in _input_tracks(source, part, str(key))]
    track = partial(Track, name or source.end.node)
    if source.type in FILE_TYPES and _are_paths(values):
        return tracks_of(
            replace(source, given=Given({name or source.end.node: Listed(list(map(str, values)))}))
        )
    if source.type in FILE_TYPES and isinstance(values, str | PurePath):
        return tracks_of(replace(source, given=Given({name: values} if name else values)))
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or _is_one_image(source, values):
        return [track([detached(values)], detached, length=1, repeats=True)]
    if isinstance(values, list | tuple | range | np.ndarray):
        return [track(values, detached, length=len(values))]
    # An iterator may fill the same buffer again, so each value is copied before the next is asked for.
    return [track(map(detached, values), lambda value: value)]


def _are_paths(values: Any) -> bool:
    is_list = isinstance(values, list | tuple) and len(values) > 0
    return is_list and all(isinstance(value, str | PurePath) for value in values)


def _is_one_image(source: Source, values: Any) -> bool:
    if source.type != IMAGE or not isinstance(values, np.ndarray):
        return False
    return values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)


def _joined(tracks: Mapping[Source, Sequence[Track]]) -> list[Stream]:
    """Sources' streams pair up by name, or else by position. A single stream serves them all."""
    if not tracks:
        return [Stream("main", (), 1, one_of_several=False)]
    widest = max(tracks.values(), key=lambda own: (len(own), not all(track.repeats for track in own)))
    names = [track.name for track in widest]
    columns = []
    for source, own in tracks.items():
        if len(own) not in (1, len(names)) or not own:
            raise PvpError(f'"{source.end}" has {len(own)} streams, but needs one or {max(1, len(names))}.')
        if len(own) < len(names) and own[0].is_fleeting:
            raise PvpError(f'"{source.end}" can be read only once, so it cannot serve several streams.')
        by_name = {track.name: track for track in own}
        same_names = by_name.keys() == set(names)
        columns.append([by_name[name] if same_names else own[at % len(own)] for at, name in enumerate(names)])
    streams = []
    for name, row in zip(names, zip(*columns)):
        lengths = {source: track.length for source, track in zip(tracks, row) if not track.repeats}
        known = {length for length in lengths.values() if length is not None}
        if len(known) > 1:
            counts = " and ".join(f'"{source.end.node}" has {length}' for source, length in lengths.items())
            raise PvpError(f"Sources are read in step, so they need as many items each, but {counts}.")
        length = None if None in lengths.values() else max(known, default=1)
        if len(names) == 1 and not lengths:  # It runs once, so a lone image need not be kept.
            row = tuple(replace(track, load=getattr(track.load, "__wrapped__", track.load)) for track in row)
        streams.append(Stream(name, row, length, len(names) > 1))
    return streams


def _check_per_stream(nodes: Sequence[Node], streams: Sequence[str], problems: Problems) -> None:
    for node in nodes:
        if node.body:
            _check_per_stream(node.body.nodes, streams, problems)
        elif node.per_stream:
            where = f'{at_node(node.name)}, "per_stream"'
            for name in [name for name in node.per_stream if name not in streams]:
                problems.add(where, f'There is no stream "{name}". {suggestion(name, streams)}')
            for param in node.type.params:
                lacking = [name for name in streams if param.name not in node.per_stream.get(name, {})]
                if lacking and param.default is REQUIRED and param.name not in node.params:
                    problems.add(where, f'The stream "{lacking[0]}" has no "{param.name}". Give it one.')
