"""A job is all the attempts at one config in one output folder. This decides what each has left to do."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pvp.errors import PvpError
from pvp.outputs import JOURNAL, OutputFolder, new_run_folder
from pvp.pipeline.fingerprint import changes
from pvp.pipeline.graph import Graph, Node
from pvp.pipeline.journal import Journal, Key
from pvp.pipeline.streams import Stream
from pvp.plugins.contract import Mode
from pvp.results import Result
from pvp.values import Item

_START_AGAIN = "--overwrite to start again, or another --out"


class Job:
    """Holds the folder and its journal. Call `begin`, `pending` for each stream, `commit` for each result,
    `end_stream` and `close`. It is also the `Ledger` of its `files`.
    """

    def __init__(self, folder: Path | None) -> None:
        """With no `folder`, it makes a new one in `runs/`."""
        wanted = folder or Path("runs")
        self._made = [path for path in (wanted, *wanted.parents) if not os.path.lexists(path)]
        try:
            if folder is None:
                self._made.insert(0, folder := new_run_folder())
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise PvpError(f'The folder "{wanted}" cannot be made: {error.strerror}.') from None
        self.journal = Journal(folder)
        self.resumed = False
        """Whether there was an earlier attempt."""
        self.skipped = 0
        self.to_read: list[Stream] = []
        self.summaries: dict[str | None, Any] = {}
        """Those of the streams that an earlier attempt finished."""
        self._is_new = self.journal.fact("made from") is None
        self._keys: dict[tuple[str, int], Key] = {}  # Of the items in flight.
        self._versions: dict[str, str] = {}  # Of the streams that can be skipped whole.
        self.repeatable = True
        self._closed = False

    def begin(
        self,
        graph: Graph,
        streams: Sequence[Stream],
        made_from: Mapping[str, str] | None,
        files: OutputFolder,
        *,
        resume: bool,
    ) -> None:
        """`made_from` is the graph's fingerprint, or None if its sources cannot be read a second time."""
        journal, self.files = self.journal, files
        self.resumed, self.repeatable = resume and not self._is_new, made_from is not None
        if self.resumed:
            self._refuse_changes(made_from)
            files.overwrite |= journal.fact("overwrite")
        elif not files.overwrite and (
            journal.has_files or (journal.has_good_items and not journal.fact("finished"))
        ):
            raise PvpError(
                f'"{journal.folder}" holds an earlier run. Pass --resume to go on with it, {_START_AGAIN}.'
            )
        journal.begin(afresh=not self.resumed)
        journal.note(**{"made from": made_from or {}}, overwrite=files.overwrite)
        files.ledger = self
        nodes = list(all_nodes(graph))
        across_streams = any(node.type.shares_state for node in nodes)
        has_state = across_streams or any(map(remembers, nodes))
        for stream in streams:
            if self.repeatable and (has_state or any(track.is_video for track in stream.tracks)):
                self._versions[stream.name] = _stream_version(stream)
            version, summary = journal.ended(stream.name)
            if version and version == self._versions.get(stream.name) and not across_streams:
                self.skipped += journal.count(stream.name)
                self.summaries |= {stream.name: json.loads(summary)["summary"]} if summary else {}
                continue
            replaced = stream.name in self._versions and not journal.is_done(next(_keys(stream), Key()))
            if self.resumed and (has_state or version or replaced):
                journal.forget_stream(stream.name)
            self.to_read.append(stream)

    def wrote(self, folder: Path, names: list[str]) -> list[str]:
        """Those of a source folder's files that this job wrote, and must not take for new inputs."""
        own, other = (os.path.realpath(path) + os.sep for path in (self.journal.folder, folder))
        paths = ((name, other + name) for name in names)
        return [
            name
            for name, path in paths
            if path.startswith(own) and self.journal.may_rewrite(path.removeprefix(own), Key()) is not None
        ]

    def pending(self, stream: Stream, rows: Iterator[list[Any]]) -> Iterator[list[Any]]:
        """Those of the stream's rows that no earlier attempt committed."""
        for row, key in zip(rows, _keys(stream)):
            if self._closed:
                return
            if self.resumed and self.journal.is_done(key):
                self.skipped += 1
            else:
                self._keys[key.stream, key.position] = key
                yield row

    def commit(self, result: Result) -> None:
        if self._closed:
            return
        item, error = result.item, result.error
        key = self._keys.pop((item.stream, item.index))
        appended = self.files.take_held(item)
        self.files.append(appended)
        if self.repeatable:
            self.journal.commit(key, result.to_json(), error.describe(item) if error else None, appended)
        elif error:  # A camera may run for years, and nothing of it can be resumed.
            self.journal.commit(key, result.to_json(), error.describe(item))

    def save(self) -> None:
        """For when no result is due for a while."""
        if not self._closed:
            self.journal.save()

    def end_stream(self, stream: str | None, summary: str | None, *, whole: bool) -> None:
        """Its nodes have closed. `whole` says that it was read to its end, and nothing in it failed."""
        self.journal.end_stream(stream or "", self._versions.get(stream or "") if whole else None, summary)

    def close(self, *, finished: bool) -> None:
        if self._closed:
            return
        try:
            self.files.finish_appending()
            self.journal.note(finished=finished)
            self.journal.save()
        finally:
            self._closed = True
            self.journal.close()

    def abandon(self) -> None:
        """The run could not start. It leaves nothing behind, and an earlier journal as it was."""
        if self._closed:
            return
        self._closed = True
        with suppress(PvpError, OSError):
            if self._is_new and not self.journal.has_files:
                for name in (JOURNAL, f"{JOURNAL}-wal"):
                    (self.journal.folder / name).unlink(missing_ok=True)
                for folder in self._made:
                    folder.rmdir()
        self.journal.close()

    def may_rewrite(self, path: str, writer: Item | None) -> bool | None:
        return self.journal.may_rewrite(path, self._owner(writer))

    def claim(self, path: str, partial: str, writer: Item | None) -> None:
        self.journal.claim(path, partial, self._owner(writer))

    def appended(self, path: str) -> Iterable[bytes]:
        return self.journal.appended(path)

    def _owner(self, item: Item | None) -> Key:
        return Key() if item is None else self._keys.get((item.stream, item.index), Key(item.stream))

    def _refuse_changes(self, now: Mapping[str, str] | None) -> None:
        before, cannot = (
            self.journal.fact("made from"),
            f'The run in "{self.journal.folder}" cannot be resumed',
        )
        if now is None or not before:
            raise PvpError(
                f"{cannot}: a live source, or values from inputs=, cannot be read again. Pass another --out."
            )
        if changed := changes(before, now):
            listed = "".join(f"\n  {part}" for part in changed)
            raise PvpError(
                f"{cannot}, because its config, code or models have changed:{listed}\n"
                f"Put them back, or in place of --resume pass {_START_AGAIN}."
            )


def all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        yield from all_nodes(node.body) if node.body else ()


def remembers(node: Node) -> bool:
    if node.type.sink and node.batch > 1:
        return True  # What one call writes for several items cannot be told apart.
    return node.type.mode is Mode.STATEFUL or any(feed.crosses_time for feed in node.all_feeds)


def _keys(stream: Stream) -> Iterator[Key]:
    """An item is known by its files' paths. One that is not made of whole files, by its number."""
    listed = [track for track in stream.tracks if track.file_of and not track.repeats and not track.is_video]
    fixed = "".join(
        _stamp(track.file_of(next(iter(track.entries), None)))
        for track in stream.tracks
        if track.file_of and (track.repeats or track.is_video)
    )
    numbered = not listed or len(listed) < sum(not track.repeats for track in stream.tracks)
    repeats = {
        entry: 0 for track in listed[:1] for entry, times in Counter(track.entries).items() if times > 1
    }
    columns = [(iter(track.entries), track.file_of) for track in listed if track.file_of]
    for position in range(stream.length or 1 << 62):
        parts, version = [str(position)] * numbered, fixed
        for entries, file_of in columns:
            if (entry := next(entries, None)) is None:
                return
            parts.append(entry)
            version += _stamp(file_of(entry))
        if parts[0] in repeats:  # A list file may name a file twice.
            repeats[parts[0]] += 1
            parts += [str(repeats[parts[0]])] * (repeats[parts[0]] > 1)
        yield Key(stream.name, "\0".join(parts), version, position)


def _stream_version(stream: Stream) -> str:
    digest = hashlib.sha256()
    lengths = [track.length for track in stream.tracks if track.length and not track.repeats]
    for _, key in zip(range(max(lengths, default=1)), _keys(stream)):
        digest.update(os.fsencode(f"{key.name}\0{key.version}\0"))
    return digest.hexdigest()


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116  A Path would cost more than the call.
    except OSError, ValueError:
        return "missing;"  # Reading it will say why.
    return f"{status.st_size}@{status.st_mtime_ns};"
