"""A graph as people draw it: without the relays of inlined subgraphs, and as Mermaid or DOT."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pvp.datatypes import DataType
from pvp.pipeline.assembly import is_sink
from pvp.pipeline.graph import End, Feed, Graph


class Link(NamedTuple):
    origin: End
    receiver: str
    port: str
    type: DataType
    note: str
    """How it crosses time, if it does."""

    @property
    def label(self) -> str:
        ports = self.port if self.port == self.origin.port else f"{self.origin.port} → {self.port}"
        return f"{ports} ({self.note})" if self.note else ports


class _Box(NamedTuple):
    id: str
    lines: tuple[str, str]
    role: str


def links_of(graph: Graph) -> list[Link]:
    relays = {node.ends[0]: node for node in graph.nodes if node.is_relay}
    types = graph.types

    def origins(feed: Feed, note: str, passed: frozenset[End]) -> Iterator[tuple[End, str]]:
        note = "previous" if feed.previous else f"window {list(feed.window)}" if feed.window else note
        if feed.origin not in relays:
            yield feed.origin, note
        elif feed.origin not in passed:
            for earlier in relays[feed.origin].all_feeds:
                yield from origins(earlier, note, passed | {feed.origin})

    return [
        Link(origin, node.name, port.name, types[origin], note)
        for node in graph.nodes
        if not node.is_relay
        for port, feeds in zip(node.type.inputs, node.feeds)
        for feed in feeds
        for origin, note in origins(feed, "", frozenset())
    ]


def to_mermaid(graph: Graph) -> str:
    def quoted(*lines: str) -> str:
        """Every mark becomes an entity code, since a label may be read as HTML or Markdown."""
        escaped = (re.sub(r"[^\w ./,()→-]|\b_|_\b", lambda mark: f"#{ord(mark[0])};", line) for line in lines)
        return f'"{"<br>".join(escaped)}"'

    boxes, shapes = _boxes(graph), {"source": "([{}])", "node": "[{}]", "sink": "[({})]"}
    lines = [box.id + shapes[box.role].format(quoted(*box.lines)) for box in boxes.values()]
    for link in links_of(graph):
        arrow = "-.->" if link.note else "-->"
        lines.append(f"{boxes[link.origin.node].id} {arrow}|{quoted(link.label)}| {boxes[link.receiver].id}")
    return "\n  ".join(["flowchart LR", *lines])


def to_dot(graph: Graph) -> str:
    def quoted(*lines: str) -> str:
        escaped = (re.sub(r'(["\\])', r"\\\1", line).replace("&", "&amp;") for line in lines)
        return '"' + r"\n".join(escaped) + '"'

    boxes, shapes = _boxes(graph), {"source": "ellipse", "node": "box", "sink": "cylinder"}
    lines = [f"{box.id} [label={quoted(*box.lines)}, shape={shapes[box.role]}];" for box in boxes.values()]
    for link in links_of(graph):
        style = f"label={quoted(link.label)}{', style=dashed' * bool(link.note)}"
        lines.append(f"{boxes[link.origin.node].id} -> {boxes[link.receiver].id} [{style}];")
    return "\n  ".join(["digraph {", "rankdir=LR;", *lines]) + "\n}"


def _boxes(graph: Graph) -> dict[str, _Box]:
    """Boxes go by number, so that a node may be called "end" or "graph"."""
    kinds = {source.end.node: ("source", "source") for source in graph.sources}
    for node in graph.nodes:
        if not node.is_relay:
            mapping = f", for each {' and '.join(node.for_each)}" if node.for_each else ""
            kinds[node.name] = node.type.name + mapping, "sink" if is_sink(node) else "node"
    return {name: _Box(f"n{at}", (name, func), role) for at, (name, (func, role)) in enumerate(kinds.items())}
