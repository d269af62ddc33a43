"""Adds to a graph what a run needs around it: loading before, and saving after."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pvp.datatypes import ANY, DataType
from pvp.pipeline.graph import End, Feed, Graph, Node, Source
from pvp.pipeline.plan import Plan, make_plan
from pvp.pipeline.sealing import SCALARS
from pvp.pipeline.streams import Stream
from pvp.plugins.context import Context
from pvp.plugins.contract import ITEM, Instance, Mode, NodeType, Port
from pvp.results import Layout, folder_for, to_plain


def assemble(graph: Graph, streams: Sequence[Stream], *, saves: bool) -> tuple[Plan, Layout]:
    """Decoding and saving become nodes, so that workers share them like any other work."""
    results = dict(graph.results)
    if not saves:  # Sinks do not run, so what they would have written is the result.
        sinks = [node for node in graph.nodes if is_sink(node)]
        results |= {str(feed.origin): feed.origin for node in sinks for feed in node.all_feeds}
    all_types = graph.types
    types = {key: all_types[end] for key, end in results.items()}
    loaders = [_loader(source, at, streams) for at, source in enumerate(graph.sources)]
    savers = {
        key: _saver(key, end, types[key])
        for key, end in results.items()
        if saves and types[key].name not in SCALARS
    }
    entries = {_entry(source): ANY for source in graph.sources}
    kept = [*results.values(), *(saver.ends[0] for saver in savers.values())]
    plan = make_plan(entries, [*loaders, *graph.nodes, *savers.values()], kept)
    slots = {key: plan.slots[end] for key, end in results.items()}
    saved = {key: plan.slots[saver.ends[0]] for key, saver in savers.items()}
    return plan, Layout(slots, types, saved, several_streams=len(streams) > 1)


def is_sink(node: Node) -> bool:
    return any(map(is_sink, node.body.nodes)) if node.body else node.type.sink


def _entry(source: Source) -> End:
    return End(f"{source.end.node}/", source.end.port)  # No node's name ends in a slash.


def _loader(source: Source, at: int, streams: Sequence[Stream]) -> Node:
    ports = (Port("entry", ANY),), (Port(source.end.port, source.type),)
    kind = NodeType("source", *ports, (), Mode.PARALLEL, lambda params, _: Instance(params["load"]))
    loads = {stream.name: {"load": stream.tracks[at].load} for stream in streams}
    return Node(source.end.node, kind, ((Feed(_entry(source)),),), per_stream=loads)


def _saver(key: str, end: End, kind: DataType) -> Node:
    ports = (Port("item", ITEM), Port("value", ANY)), (Port(f"{key} as JSON", ANY),)
    saver = NodeType("save", *ports, (), Mode.PARALLEL, partial(_open_saver, key, kind), sink=True)
    return Node(end.node, saver, ((), (Feed(end),)))


def _open_saver(key: str, kind: DataType, _: Mapping[str, Any], context: Context) -> Instance:
    return Instance(lambda item, value: to_plain(value, kind, item, context.files, folder_for(key)))
