"""Turns a node or subgraph into one that maps over lists.

Each element gets a row of its own in a small plan, so skips, errors and batches mean what they do for items.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pvp.datatypes import list_of
from pvp.errors import PvpError, suggestion
from pvp.pipeline.chains import ElementError, compile_chain
from pvp.pipeline.graph import End, Feed, Graph, Node, Source, prefixed
from pvp.pipeline.instances import Instances
from pvp.pipeline.plan import make_plan
from pvp.plugins.context import Context, one_by_one
from pvp.plugins.contract import ITEM, Instance, Mode, NodeType, Port
from pvp.results import Layout, Result
from pvp.values import SKIP, Item


def mapped(node: Node, listed: Sequence[str]) -> Node:
    """`node` with its `listed` inputs and all its outputs as lists."""
    ports = [port for port in node.type.inputs if port.type != ITEM]
    names = [port.name for port in ports]
    for name in listed:
        if name not in names:
            raise PvpError(f'"for_each" names "{name}", which is not an input. {suggestion(name, names)}')
    if any(port.many for port in ports):
        raise PvpError(f'"{node.type.name}" takes any number of inputs, so it cannot have "for_each".')
    body = node.body or _alone(node, ports)
    for inner in body.nodes:
        if inner.type.mode is Mode.STATEFUL or any(feed.crosses_time for feed in inner.all_feeds):
            raise PvpError(
                f'"{inner.name}" remembers earlier items, so it cannot be inside a "for_each". '
                "Give it the whole list. A class that only loads something can be @pvp.node(parallel=True)."
            )
    inputs = [
        replace(port, type=list_of(port.type) if port.name in listed else port.type, default=SKIP)
        for port in ports
    ]
    outputs = tuple(Port(port.name, list_of(port.type)) for port in node.type.outputs)
    parallel = all(inner.type.mode is Mode.PARALLEL for inner in body.nodes)
    opener = partial(_open, body, [name in listed for name in names], parallel, node.body is not None)
    mode = Mode.PARALLEL if parallel else Mode.ORDERED
    kind = NodeType(node.type.name, (Port("", ITEM), *inputs), outputs, (), mode, opener)
    per_stream: dict[str, Any] = {stream: {} for inner in body.nodes for stream in inner.per_stream}
    return Node(node.name, kind, per_stream=per_stream, body=body, for_each=tuple(listed))


def _alone(node: Node, ports: Sequence[Port]) -> Graph:
    sources = tuple(Source(End("", port.name), port.type) for port in ports)
    feeds = tuple(() if port.type == ITEM else (Feed(End("", port.name)),) for port in node.type.inputs)
    return Graph(node.name, sources, (replace(node, feeds=feeds),), {end.port: end for end in node.ends})


def _open(
    body: Graph, zips: Sequence[bool], parallel: bool, subgraph: bool, _: Mapping[str, Any], context: Context
) -> Instance:
    # The name in the context says where this node now lies, if its own graph has been inlined.
    body = prefixed(body, f"{context.node}/" if subgraph else context.node.removesuffix(body.name))
    repeated = [source.end for source, zipped in zip(body.sources, zips) if not zipped]
    given = {source.end: source.type for source in body.sources}
    plan = make_plan(given, body.nodes, [*body.results.values(), *repeated])
    instances = Instances(body.nodes, context)
    runners = [
        compile_chain(chain, plan, several_streams=False)([instances[step.node] for step in chain.steps])
        for chain in plan.chains
    ]
    wanted = [plan.slots[end] for end in body.results.values()]
    blank = [None] * (plan.width - 1 - len(given))
    size = max(chain.batch for chain in plan.chains)
    share = context.share if parallel else one_by_one

    def process(item: Item, *inputs: Any) -> Any:
        lists = {at: value for at, value in enumerate(inputs) if zips[at] and value is not SKIP}
        if not lists:
            return SKIP
        count = _common_length(list(lists.values()))
        outputs: list[list[Any]] = [[SKIP] * count for _ in wanted]
        failed: dict[int, Result] = {}

        def run_part(part: int) -> None:
            places = range(part * size, min(part * size + size, count))
            if min(failed.copy(), default=count) < places.start:
                return  # The item has failed, and only its earliest failure is reported.
            rows = [
                [
                    item._replace(element=(*item.element, place)),
                    *[lists[at][place] if at in lists else value for at, value in enumerate(inputs)],
                    *blank,
                ]
                for place in places
            ]
            for runner in runners:
                runner(rows)
            for place, row in zip(places, rows):
                if len(row) > plan.width:
                    failed[place] = Result(row, Layout({}, {}))
                for output, slot in zip(outputs, wanted):
                    output[place] = row[slot]

        share(run_part, -(-count // size))
        if failed:
            first = failed[min(failed)]
            assert first.error
            raise ElementError(first.item, first.error)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def close() -> Any:
        summaries, faults = instances.close()
        if faults:
            raise PvpError("\n".join(faults))
        return (summaries or None) if subgraph else summaries.get(context.node)

    return Instance(process, close)


def _common_length(lists: Sequence[Any]) -> int:
    for value in lists:
        if not isinstance(value, list | tuple):
            raise PvpError(f'"for_each" needs a list, but got a {type(value).__name__}.')
    lengths = [len(value) for value in lists]
    if len(set(lengths)) > 1:
        raise PvpError(f'"for_each" needs lists of one length, but got {" and ".join(map(str, lengths))}.')
    return lengths[0]
