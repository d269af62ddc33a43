"""A checked graph: every port is wired, every parameter converted, and every subgraph inlined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pvp.datatypes import DataType
from pvp.pipeline.config import Given
from pvp.plugins.contract import Instance, Mode, NodeType, Port
from pvp.values import SKIP
from pvp.video.addresses import Reading


class End(NamedTuple):
    """An output port."""

    node: str
    port: str

    def __str__(self) -> str:
        return f"{self.node}.{self.port}"


@dataclass(frozen=True, eq=False)
class Feed:
    """What an edge brings to an input."""

    origin: End
    previous: bool = False
    initial: Any = SKIP
    window: tuple[int, int] | None = None

    @property
    def crosses_time(self) -> bool:
        return self.previous or self.window is not None


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    type: NodeType
    feeds: tuple[tuple[Feed, ...], ...] = ()
    """For each input port: one feed, none if it is unwired, or any number if it takes many."""
    params: Mapping[str, Any] = field(default_factory=dict)
    per_stream: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    batch: int = 1
    body: Graph | None = None
    """What a subgraph holds, or what `for_each` runs for each element."""
    for_each: tuple[str, ...] = ()
    is_relay: bool = False
    """Whether it only stands for an input or output of an inlined subgraph."""

    @property
    def ends(self) -> list[End]:
        return [End(self.name, port.name) for port in self.type.outputs]

    @property
    def all_feeds(self) -> list[Feed]:
        return [feed for feeds in self.feeds for feed in feeds]

    @property
    def opens_per_stream(self) -> bool:
        return self.type.mode is Mode.STATEFUL or bool(self.per_stream)


@dataclass(frozen=True, eq=False)
class Source:
    """One output of a source node, or an input of a subgraph."""

    end: End
    type: DataType
    given: Given | None = field(default=None, repr=False)  # It may hold a password.
    reading: Reading = field(default_factory=Reading)
    of_subgraph: bool = False


@dataclass(frozen=True)
class Graph:
    name: str
    sources: tuple[Source, ...]
    nodes: tuple[Node, ...]
    """Each comes after those that feed it, `previous` edges aside."""
    results: Mapping[str, End]
    max_in_flight: int | None = None
    files: frozenset[Path] = frozenset()
    """The configs, libraries, models and other files that it is made from."""

    @property
    def types(self) -> dict[End, DataType]:
        made = {end: port.type for node in self.nodes for end, port in zip(node.ends, node.type.outputs)}
        return {source.end: source.type for source in self.sources} | made


def inlined(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Each subgraph's nodes in its place, between relays that stand for its inputs and outputs."""
    flat: list[Node] = []
    for node in nodes:
        if node.body is None or node.for_each:
            flat.append(node)
            continue
        body = prefixed(node.body, f"{node.name}/")
        flat += [_relay(source.end, source.type, feeds) for source, feeds in zip(body.sources, node.feeds)]
        flat += body.nodes
        for end, port in zip(node.ends, node.type.outputs):
            flat.append(_relay(end, port.type, (Feed(body.results[port.name]),)))
    return tuple(flat)


def prefixed(graph: Graph, prefix: str) -> Graph:
    """The graph with its nodes named as the graph around it knows them."""

    def moved(end: End) -> End:
        return End(prefix + end.node, end.port)

    def renamed(node: Node) -> Node:
        feeds = tuple(tuple(replace(feed, origin=moved(feed.origin)) for feed in port) for port in node.feeds)
        return replace(node, name=prefix + node.name, feeds=feeds)

    return replace(
        graph,
        sources=tuple(replace(source, end=moved(source.end)) for source in graph.sources),
        nodes=tuple(map(renamed, graph.nodes)),
        results={key: moved(end) for key, end in graph.results.items()},
    )


def _relay(end: End, kind: DataType, feeds: tuple[Feed, ...]) -> Node:
    ports = (Port(end.port, kind, optional=True, default=SKIP),), (Port(end.port, kind),)
    relay = NodeType(
        "relay", *ports, (), Mode.PARALLEL, lambda params, context: Instance(lambda value: value)
    )
    return Node(end.node, relay, (feeds,), is_relay=True)


def look_ahead(nodes: Sequence[Node]) -> int | None:
    """How many later items one item can have to wait for. None if it would wait for itself."""
    maker = {end: node for node in nodes for end in node.ends}
    links = [(maker.get(feed.origin), feed, node) for node in nodes for feed in node.all_feeds]
    if not any(feed.window and feed.window[1] > 0 for _, feed, _ in links):
        return 0
    # A longest path. Each edge also adds a little, so that a loop which exactly breaks even never settles.
    reach: dict[Node | None, tuple[int, int]] = dict.fromkeys([None, *nodes], (0, 0))
    for _ in range(len(nodes) + 1):
        before = dict(reach)
        for origin, feed, node in links:
            shift = -1 if feed.previous else feed.window[1] if feed.window else 0
            reach[node] = max(reach[node], (reach[origin][0] + shift, reach[origin][1] + 1))
        if reach == before:
            return max(reach.values())[0]
    return None
