"""Parses a config, and the --set flags that go with it, into one model."""

import os
import re
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pvp.conversion import convert
from pvp.errors import PvpError, suggestion
from pvp.paths import as_path
from pvp.pipeline.document import parse_value, read_document
from pvp.pipeline.problems import Problems, at_node
from pvp.pipeline.schema import VERSION, EdgeSpec, FunctionSpec, JoinSpec, NodeSpec, SourceSpec, Spec, TopSpec

_KINDS: dict[str, type[NodeSpec]] = {"function": FunctionSpec, "source": SourceSpec, "join": JoinSpec}


@dataclass(frozen=True)
class Given:
    """A value that the user wrote, and the folder that its paths start from."""

    value: Any
    folder: Path = Path()
    text: str | None = None
    """As typed after --set, where 1.10 may be a number or a name."""

    @classmethod
    def typed(cls, text: str) -> Given:
        return cls(parse_value(text), text=text)

    def to(self, wanted: Any, files: set[Path] | None = None) -> Any:
        try:
            return convert(self.value, wanted, self.folder, files)
        except PvpError as error:
            if self.text is None or isinstance(self.value, str):
                raise
            try:
                return convert(self.text, wanted, self.folder, files)
            except PvpError:
                raise error from None


@dataclass(frozen=True)
class Config:
    name: str
    folder: Path
    top: TopSpec
    nodes: Mapping[str, NodeSpec | None]
    """None for a node whose faults have been reported already."""
    edges: tuple[tuple[str, EdgeSpec | str], ...]
    """Each with its place in the file. Of one whose faults have been reported, only the text is left."""
    overrides: Mapping[str, Mapping[str, Given]]
    params: Mapping[str, Given]

    def with_params(self, params: Mapping[str, Given]) -> Config:
        return replace(self, params={**self.params, **params})

    def given(self, value: Any) -> Given:
        """A value written in this config, with each "$name" replaced by that parameter of the config."""
        if self.params and isinstance(value, str) and re.fullmatch(r"\$\w+", value):
            if value[1:] not in self.params:
                raise PvpError(f'"params" has no "{value[1:]}". {suggestion(value[1:], self.params)}')
            return self.params[value[1:]]
        if self.params and isinstance(value, list):
            value = [self.given(element).value for element in value]
        elif self.params and isinstance(value, dict):
            value = {key: self.given(element).value for key, element in value.items()}
        return Given(value, self.folder)


def parse_config(
    origin: str | os.PathLike[str] | Mapping[str, Any], overrides: Mapping[str, Any], problems: Problems
) -> Config:
    """Raises only if nothing can be made of it. Lesser faults go to `problems`."""
    if isinstance(origin, Mapping):
        name, folder, document = "The config", Path(), _thawed(dict(origin))
    else:
        path = as_path(origin)
        name, folder, document = str(path), path.parent, read_document(path, problems)
    if not isinstance(document, dict):
        raise PvpError(f'{name} should be an object with "nodes" and "edges".')
    if isinstance(document.get("version"), int) and document["version"] > VERSION:
        raise PvpError(
            f"{name} has version {document['version']}, but this pvp reads {VERSION}. Upgrade pvp."
        )
    top = _validate(TopSpec, document, "top level", problems)
    if top is None:
        problems.raise_any(name)
    assert top is not None
    if not top.nodes:
        problems.add("top level", 'There are no nodes. List them under "nodes".')
    nodes = _parse_nodes(top, problems)
    edges = [
        (f"edges[{index}]", edge or str(written))
        for index, written in enumerate(top.edges)
        for edge in _parse_edges(written, f"edges[{index}]", problems)
    ]
    params = {key: Given(value, folder) for key, value in top.params.items()}
    return Config(name, folder, top, nodes, tuple(edges), _by_node(overrides, nodes, problems), params)


def _thawed(value: Any) -> Any:
    """With dicts in place of read-only mappings, such as frozendicts."""
    if type(value) is dict or (isinstance(value, Mapping) and not isinstance(value, MutableMapping)):
        return {key: _thawed(part) for key, part in value.items()}
    return type(value)(map(_thawed, value)) if type(value) in (list, tuple) else value


def _parse_nodes(top: TopSpec, problems: Problems) -> dict[str, NodeSpec | None]:
    nodes: dict[str, NodeSpec | None] = {}
    for index, written in enumerate(top.nodes):
        keys = written if isinstance(written, dict) else {}
        name = keys.get("name")
        where = at_node(name) if isinstance(name, str) else f"nodes[{index}]"
        kind = _kind_of(keys)
        if keys.get("type", kind) != kind:
            problems.warn(where, f'Its type is "{keys["type"]}", but its keys make it a "{kind}".')
        spec = _validate(_KINDS[kind], written, where, problems)
        name = spec.name if spec else name
        if not isinstance(name, str):
            continue
        if name in nodes or any(port.name == name for port in top.inputs):
            problems.add(f"nodes[{index}]", f'The name "{name}" is used more than once. Rename one of them.')
        else:
            nodes[name] = spec
    return nodes


def _kind_of(keys: Mapping[str, Any]) -> str:
    if get_close_matches("func", map(str, keys)):
        return "function"
    if "number_of_source" in keys:
        return "join"
    if said := get_close_matches(str(keys.get("type")), _KINDS, n=1):
        return said[0]
    return "source" if "data" in keys and not {"output", "params"} & keys.keys() else "function"


def _parse_edges(written: Any, where: str, problems: Problems) -> list[EdgeSpec | None]:
    """Reads the long form, or "a, b -> c -> d"."""
    if not isinstance(written, str):
        return [_validate(EdgeSpec, written, where, problems)]
    stops = [[end.strip() for end in stop.split(",")] for stop in written.split("->")]
    if len(stops) < 2 or not all(end for stop in stops for end in stop):
        problems.add(where, f'"{written}" is not an edge. Write it as "source -> receiver".')
        return [None]
    return [
        EdgeSpec.model_construct(source=source, receiver=receiver) for source, receiver in pairwise(stops)
    ]


def _by_node(
    overrides: Mapping[str, Any], nodes: Mapping[str, Any], problems: Problems
) -> dict[str, dict[str, Given]]:
    found: dict[str, dict[str, Given]] = {}
    for target, value in overrides.items():
        node, _, key = target.partition(".")
        if key and "/" in node:  # A node of a subgraph, which finds it by the leading slash.
            node, key = node[: node.index("/")], target[node.index("/") :]
        if not key:
            problems.add(f"--set {target}", "Write it as NODE.PARAM=VALUE.")
        elif node not in nodes:
            problems.add(f"--set {target}", f'There is no node "{node}". {suggestion(node, nodes)}')
        elif isinstance(nodes[node], JoinSpec):
            problems.add(f"--set {target}", f'"{node}" is a join, which has nothing to set.')
        else:
            found.setdefault(node, {})[key] = value if isinstance(value, Given) else Given(value)
    return found


def _validate[S: Spec](model: type[S], written: Any, where: str, problems: Problems) -> S | None:
    try:
        return model.model_validate(written, context={"report": lambda text: problems.add(where, text)})
    except ValidationError as failure:
        told = set()
        for error in failure.errors():
            keys = [key for key in error["loc"] if key not in ("str", "callable")]  # Members of a union.
            path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
            reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            if error["type"] == "missing":
                problems.add(where, f'"{path}" is missing. Add it.')
            elif path not in told:
                subject = f'"{path}"' if path else "This"
                problems.add(where, f"{subject} will not do: {reason}.")
            told.add(path)
        return None
