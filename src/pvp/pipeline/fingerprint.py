"""Digests of all that decides a graph's results, to tell whether a job may be resumed.

How it is run (`workers`, `batch`, `isolate`, `timeout`) and how its config is laid out are left out.
"""

import dataclasses
import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from pvp.nodes.sources import FILE_TYPES
from pvp.paths import expand
from pvp.pipeline.config import Given
from pvp.pipeline.document import CONFIG_SUFFIXES
from pvp.pipeline.graph import Graph, Node, Source
from pvp.pipeline.imports import python_files
from pvp.plugins.contract import REQUIRED
from pvp.video import addresses

_METHOD = "the way that pvp compares them"


def fingerprint(graph: Graph, inputs: Mapping[str, Any]) -> dict[str, str]:
    """A digest for each part, under the name that a message gives it. `inputs` replaces sources."""
    digest_of = cache(file_digest)
    files = {path.resolve() for path in graph.files}
    parts: dict[str, Any] = {"the outputs": _wiring(graph), _METHOD: 2}
    for source in graph.sources:
        replaced = inputs.get(str(source.end), inputs.get(source.end.node))
        given = source.given if replaced is None else Given(replaced)
        parts[f'source "{source.end}"'] = _source(source, given)

    code = {path for path in files if path.suffix.lower() not in CONFIG_SUFFIXES}

    def contents(path: Path) -> Any:
        if (path := path.resolve()) not in files:
            return str(path)
        own = companions(path, nested=False)
        code.update({*companions(path)} - {*own})  # Apart, so the node's digest is as in 0.1's journals.
        return [digest_of(file) for file in (path, *own)]

    for name, node in _nodes(graph):
        parts[f'node "{name}"'] = _plain(_node(node), contents)
        code.update(python_files(node))
    for path in code:
        parts.setdefault(f'file "{path.name}"', []).append(digest_of(path))
        parts[f'file "{path.name}"'].sort()
    return {name: hashlib.sha256(ascii(part).encode()).hexdigest() for name, part in parts.items()}


def changes(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The parts that differ between two fingerprints."""
    parts = {*before, *now}
    if _METHOD not in before:  # Journals from 0.1 lack late imports, and the files of nested weights.
        parts = {part for part in parts - {_METHOD} if part in before or not part.startswith("file ")}
    return sorted(part for part in parts if before.get(part) != now.get(part))


def _nodes(graph: Graph, prefix: str = "") -> Iterator[tuple[str, Node]]:
    for node in graph.nodes:
        name = prefix + node.name + (f".{node.ends[0].port}" if node.type.name == "relay" else "")
        yield name, node
        yield from _nodes(node.body, f"{name}/") if node.body else ()


def _wiring(graph: Graph) -> list[tuple[str, str]]:
    return [(key, str(end)) for key, end in graph.results.items()]


def _node(node: Node) -> Any:
    # Defaults are left out, so that a later pvp may give a built-in node another parameter.
    usual = {param.name: repr(param.default) for param in node.type.params if param.default is not REQUIRED}
    params = {name: value for name, value in node.params.items() if usual.get(name) != repr(value)}
    feeds = [[(str(f.origin), f.previous, f.initial, f.window) for f in port] for port in node.feeds if port]
    outputs = [port.name for port in node.type.outputs]
    return (
        node.type.name,
        params,
        node.per_stream,
        feeds,
        outputs,
        node.for_each,
        node.body and _wiring(node.body),
    )


def _source(source: Source, given: Given | None) -> Any:
    if given is None or source.type not in FILE_TYPES:
        return str(source.type), _plain(given and given.value, str)

    def place(written: Any) -> Any:
        if isinstance(written, Mapping):
            return [(name, place(part)) for name, part in written.items()]
        if isinstance(written, list | tuple):
            return list(map(place, written))
        text = expand(str(written)).strip()
        if addresses.is_remote(text):
            return addresses.of_remote(text).shown  # Even the digest of a password can be guessed from.
        return str((given.folder / text).resolve())

    return str(source.type), source.reading.unchanged, source.reading.only_videos, place(given.value)


def _plain(value: Any, of_path: Any) -> Any:
    """`value` in a form whose repr is the same in every process."""
    inner = partial(_plain, of_path=of_path)
    if isinstance(value, PurePath):
        return of_path(Path(value))
    if isinstance(value, np.ndarray):
        return value.shape, inner(value.tolist()) if value.dtype.hasobject else _array_digest(value)
    if isinstance(value, Mapping):
        return sorted((repr(key), inner(part)) for key, part in value.items())
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, set | frozenset):
        return sorted(repr(inner(part)) for part in value)
    if dataclasses.is_dataclass(value) or hasattr(value, "model_fields_set"):
        return inner(getattr(value, "__dict__", repr(value)))
    return repr(value) if isinstance(value, str) else re.sub(r" at 0x\w+", "", repr(value))


def _array_digest(array: np.ndarray[Any, Any]) -> str:
    return str(array.dtype) + hashlib.sha256(array.tobytes()).hexdigest()


def file_digest(path: Path) -> str:
    if not path.is_file():
        return "not a file"
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"  # The node that reads it will say why.


def companions(path: Path, *, nested: bool = True) -> list[Path]:
    """Files that no parameter names, but which are part of this one."""
    if path.suffix.lower() != ".onnx":
        return []
    from pvp.nn.formats.files import external_data

    return [path.parent / name for name in sorted(external_data(path, nested=nested))]
