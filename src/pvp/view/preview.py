"""A config as the page sees it: reloaded when its files change, and evaluated for one item at a time."""

import shlex
import threading
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pvp.cores import available_cores
from pvp.datatypes import ANY, DETECTIONS
from pvp.errors import PvpError
from pvp.paths import as_path
from pvp.pipeline.assembly import is_sink
from pvp.pipeline.budget import library_threads
from pvp.pipeline.config import Given
from pvp.pipeline.diagrams import Link, links_of
from pvp.pipeline.graph import End, Graph, Node
from pvp.pipeline.libraries import reusing
from pvp.pipeline.loading import Pipeline, load
from pvp.plugins.contract import Library
from pvp.results import Failure
from pvp.values import SKIP, Image
from pvp.view.controls import Control, controls_of
from pvp.view.evaluation import Evaluator, Outcome
from pvp.view.pictures import Picture, is_image, show

HISTORY = 30
_NOTICEABLE = 0.01  # Seconds. A first call that took less had no warming up to speak of.


class Preview:
    """Safe from many threads. `history` is how many earlier items are run for nodes that remember."""

    def __init__(
        self, config: Path, settings: Mapping[str, Any] | None = None, history: int = HISTORY
    ) -> None:
        self._config, self._settings, self._history = config, settings or {}, history
        self._lock = threading.RLock()
        self._evaluator = Evaluator(history)
        self._pictures: ChainMap[str, Picture] = ChainMap()
        self._version, self._problems = 0, ""
        self._stream: str | None
        self._changed: tuple[dict[str, str], Graph]
        self._load()
        self._stamps = _stamps(self._watched())
        self._cleanup = ExitStack()
        self._cleanup.enter_context(library_threads(available_cores()))  # Once, and not for every Run.

    def version(self) -> int:
        """Goes up when the config, or a file that it is made from, has changed."""
        with self._lock:
            if (stamps := _stamps(self._watched())) != self._stamps:
                self._version += 1
                try:
                    self._load()
                    self._problems = ""
                except PvpError as error:
                    self._problems = str(error)
                # A file that was saved again during the load keeps its earlier stamp.
                self._stamps = {path: stamps.get(path, now) for path, now in _stamps(self._watched()).items()}
            return self._version

    def look(self, stream: str | None, index: int, changes: Mapping[str, str]) -> dict[str, Any]:
        """All that the page shows of one item. `changes` are keyed and written as for --set."""
        with self._lock:
            self.version()
            if stream not in self._streams:
                stream = next(iter(self._streams))
            if stream != self._stream and self._streams[stream].live:  # It can be started only once.
                self._streams |= {
                    each.name: each for each in self._pipeline.streams(saves=False) if each.name == stream
                }
            self._stream = stream
            base = self._pipeline.graph
            controls = {
                node.name: list(controls_of(node, stream)) for node in base.nodes if not node.is_relay
            }
            accepted, refused = _vetted(changes, {c.key: c for own in controls.values() for c in own})
            # While the files on disk are broken, the last good graph stays as it was.
            if accepted != self._changed[0] and not self._problems:
                self._changed = accepted, self._read(accepted).graph if accepted else base
            accepted, graph = self._changed
            outcome = self._evaluator.evaluate(graph, accepted, self._streams[stream], index)
            self._pictures = ChainMap({}, *self._pictures.maps[:1])  # The page may still be fetching those.
            links = links_of(graph)
            return {
                "config": self._config.name,
                "version": self._version,
                "problems": self._problems,
                "streams": list(self._streams),
                "item": {
                    "stream": stream,
                    "index": outcome.item.index,
                    "path": outcome.item.path,
                    "time": outcome.item.time,
                    "first": outcome.span.start,
                    "last": outcome.span.stop - 1,
                    "live": bool(self._streams[stream].live),
                    "remembersFrom": outcome.first,
                },
                "nodes": list(self._cards(graph, links, controls, outcome)),
                "links": [
                    {
                        "from": x.origin.node,
                        "to": x.receiver,
                        "type": str(x.type),
                        "label": x.label,
                        "note": x.note,
                    }
                    for x in links
                ],
                "refused": refused,
                "flags": " ".join(f"--set {shlex.quote(f'{key}={text}')}" for key, text in accepted.items()),
            }

    def picture(self, name: str) -> Picture | None:
        return self._pictures.get(name)

    def close(self) -> None:
        with self._cleanup:
            if self._lock.acquire(timeout=1):  # A node that hangs must not hold up Ctrl-C.
                self._evaluator.close()
                self._lock.release()

    def _load(self) -> None:
        libraries: dict[Path | str, Library] = {}
        with reusing(libraries):
            pipeline = load(self._config, self._settings)
        self._streams = {stream.name: stream for stream in pipeline.streams(saves=False)}
        self._pipeline, self._libraries = pipeline, libraries
        self._stream = None
        self._changed = {}, pipeline.graph
        self._evaluator.close()
        self._evaluator = Evaluator(self._history)

    def _read(self, changes: Mapping[str, str]) -> Pipeline:
        with reusing(self._libraries):
            return load(self._config, {**self._settings, **{k: Given.typed(x) for k, x in changes.items()}})

    def _watched(self) -> Iterable[Path]:
        # A broken config may name a file that the last good one did not.
        neighbours = as_path(self._config).absolute().parent.glob("*") if self._problems else ()
        return {*self._pipeline.graph.files, *neighbours}

    def _cards(
        self, graph: Graph, links: list[Link], controls: Mapping[str, list[Control]], outcome: Outcome
    ) -> Iterator[dict[str, Any]]:
        nodes: dict[str, Node | None] = dict.fromkeys(source.end.node for source in graph.sources)
        nodes |= {node.name: node for node in graph.nodes if not node.is_relay}
        types = graph.types
        for name, node in nodes.items():
            ends = node.ends if node else [source.end for source in graph.sources if source.end.node == name]
            values = [outcome.values[end] for end in ends] or [outcome.error]
            failure = next((value for value in values if type(value) is Failure), None)
            call = outcome.calls.get(name)
            if node and is_sink(node):
                state = "sink"
            elif failure and (ends or failure.node == name):
                state = "failed" if call else "blocked"
            else:
                state = "done" if call and any(value is not SKIP for value in values) else "skipped"
            outputs = []
            for at, end in enumerate(ends if call and state == "done" else ()):
                backdrop = _backdrop(end, graph, links, outcome) if types[end] == DETECTIONS else None
                shown = show(outcome.values[end], types[end], backdrop)
                output: dict[str, Any] = {"port": end.port, "caption": shown.caption}
                output |= {"range": shown.range, "text": shown.text}
                if shown.picture and call:
                    picture = f"{call.serial}-{at}-{id(backdrop)}"  # The same while its pixels are.
                    self._pictures[picture] = shown.picture
                    output |= {
                        "picture": picture,
                        "width": shown.picture.width,
                        "height": shown.picture.height,
                    }
                outputs.append(output)
            mapping = f", for each {' and '.join(node.for_each)}" if node and node.for_each else ""
            inner = (
                node.body.nodes[0] if node and node.body and not node.body.sources[0].of_subgraph else node
            )
            yield {
                "name": name,
                "func": node.type.name if node else "source",
                "mapping": mapping,
                "doc": inner.type.doc.partition("\n\n")[0] if inner else "",
                "state": state,
                "seconds": call and call.seconds,
                "cold": bool(call and call.cold and call.seconds > _NOTICEABLE),
                "ran": name in outcome.ran,
                "error": failure
                and {"node": failure.node, "message": failure.message, "frames": failure.traceback},
                "outputs": outputs,
                "controls": [control.describe() for control in controls.get(name, ())],
            }


def _vetted(
    changes: Mapping[str, str], controls: Mapping[str, Control]
) -> tuple[dict[str, str], dict[str, str]]:
    """The changes that may be made, and the reason against each of the others."""
    accepted, refused = {}, {}
    for key, text in changes.items():
        try:
            if key not in controls:
                raise PvpError("There is no such parameter.")
            controls[key].check(text)
            accepted[key] = text
        except PvpError as error:
            refused[key] = str(error)
    return accepted, refused


def _backdrop(end: End, graph: Graph, links: list[Link], outcome: Outcome) -> Image | None:
    """The image that these detections lie on.

    That is their node's own input, or else one that a receiver takes with them, or else the nearest upstream.
    """
    receivers = [link.receiver for link in links if link.origin == end and not link.note]
    pending = [end.node, *receivers]
    for name in pending:
        feeding = sorted((x for x in links if x.receiver == name), key=lambda link: link.type != DETECTIONS)
        for link in feeding:
            if is_image(value := outcome.values[link.origin], graph.types.get(link.origin, ANY)):
                image: Image = value
                return image
        pending += [link.origin.node for link in feeding if link.origin.node not in pending]
    return None


def _stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, int] | None]:
    def stamp(path: Path) -> tuple[int, int] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

    return {path: stamp(path) for path in paths}
