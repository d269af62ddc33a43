"""Config → checked graph. It goes on after a mistake, and keeps quiet about what only follows from one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NoReturn

from pvp.datatypes import JSON
from pvp.errors import PvpError, suggestion
from pvp.nodes.sources import FILE_TYPES
from pvp.pipeline.config import Config, Given, parse_config
from pvp.pipeline.for_each import mapped
from pvp.pipeline.graph import End, Graph, Node, Source, inlined, look_ahead
from pvp.pipeline.libraries import Libraries
from pvp.pipeline.parameters import checked_params, declared_by, reconciled, written_params
from pvp.pipeline.problems import Problems, at_node
from pvp.pipeline.schema import FunctionSpec, SourceSpec
from pvp.pipeline.streams import tracks_of
from pvp.pipeline.wiring import Wiring
from pvp.plugins.contract import REQUIRED, Mode, NodeType, Param, Port
from pvp.plugins.isolation import isolated
from pvp.plugins.signatures import lone_name
from pvp.values import SKIP
from pvp.video.addresses import Reading

MAX_SUBGRAPH_DEPTH = 16
MAX_SUBGRAPH_USES = 1000  # A few files that each use the next several times make millions of nodes.


def check(config: Config, problems: Problems, within: tuple[Path, ...] = ()) -> Graph:
    """The graph is whole only if `problems` has no errors. `within` lists the subgraphs around this one."""
    files: set[Path] = set()
    libraries = Libraries(config, problems, files)
    sources = [Source(End(port.name, port.name), port.type, of_subgraph=True) for port in config.top.inputs]
    nodes: dict[str, Node] = {}
    for name, spec in config.nodes.items():
        with problems.at(at_node(name)):
            if isinstance(spec, SourceSpec):
                if within:
                    raise PvpError('A subgraph has no sources. List what it takes under "inputs".')
                sources += _sources(spec, config, problems)
            elif isinstance(spec, FunctionSpec):
                if name in libraries.subgraphs:
                    node = _subgraph(spec, libraries.subgraphs[name], config, problems, within)
                else:
                    node = _function(spec, libraries, config, problems, files)
                if node:
                    files |= node.body.files if node.body else set()
                    nodes[name] = mapped(node, spec.for_each) if spec.for_each else node

    outputs: dict[str, list[Port]] = {name: list(node.type.outputs) for name, node in nodes.items()}
    for source in sources:
        outputs.setdefault(source.end.node, []).append(Port(source.end.port, source.type))
    wiring = Wiring(config, {name: node.type.inputs for name, node in nodes.items()}, outputs, problems)
    nodes = {name: replace(node, feeds=wiring.feeds(name)) for name, node in nodes.items()}
    ordered = [nodes[name] for name in _in_order(wiring.upstream(), problems) if name in nodes]
    results = _named_outputs(config, wiring, problems) or ({} if within else _loose_ends(sources, ordered))
    limits = [spec.max_in_flight for spec in config.nodes.values() if isinstance(spec, SourceSpec)]
    limit = min(filter(None, [config.top.max_in_flight, *limits]), default=None)
    graph = Graph(config.name, tuple(sources), inlined(ordered), results, limit, frozenset(files))
    if not problems.errors:
        _check_look_ahead(graph, problems)
    return graph


def _sources(spec: SourceSpec, config: Config, problems: Problems) -> list[Source]:
    names = [data.name or lone_name(data.type) for data in spec.data]
    names = [f"{name}{at + 1}" if names.count(name) > 1 else name for at, name in enumerate(names)]
    keys = ["source"] if len(names) == 1 else names
    overrides = config.overrides.get(spec.name, {})
    for key in overrides.keys() - {*keys, *names}:
        problems.add(f"--set {spec.name}.{key}", f'"{spec.name}" has no "{key}". {suggestion(key, keys)}')
    sources = []
    for data, name, key in zip(spec.data, names, keys):
        given = overrides.get(key) or overrides.get(name)
        given = given or (None if data.source is SKIP else config.given(data.source))
        options = {option: str(value) for option, value in data.options.items()}
        reading = Reading(data.read == "unchanged", data.only_videos, data.timeout, data.reconnect, options)
        sources.append(Source(End(spec.name, name), data.type, given, reading))
        if given and data.type not in FILE_TYPES:  # Files are listed when a run starts.
            with problems.at(at_node(spec.name)):
                tracks_of(sources[-1])
    return sources


def _function(
    spec: FunctionSpec, libraries: Libraries, config: Config, problems: Problems, files: set[Path]
) -> Node | None:
    declared = declared_by(spec)
    own = libraries.describe(spec.name, spec.func.name, declared)
    if own is None:
        if declared.inputs is None or declared.outputs is None:
            return None
        own = declared.universal(str(spec.func.name), _never_opened)  # Its edges can still be checked.
    params, per_stream = checked_params(spec, own, config, problems, files)
    kind = reconciled(own, declared)
    if spec.isolate or spec.timeout:
        kind = isolated(kind, spec.timeout)
    return Node(spec.name, kind, (), params, per_stream, spec.batch)


def _subgraph(
    spec: FunctionSpec, path: Path, config: Config, problems: Problems, within: tuple[Path, ...]
) -> Node | None:
    if path.resolve() in within or len(within) >= MAX_SUBGRAPH_DEPTH:
        raise PvpError(f'"{path}" contains itself, or subgraphs nest over {MAX_SUBGRAPH_DEPTH} deep.')
    if keys := spec.model_fields_set - {"name", "type", "func", "params", "for_each"}:
        raise PvpError(f'"{min(keys)}" does not apply to a subgraph. Put it on a node inside.')
    if next(problems.subgraphs_entered) >= MAX_SUBGRAPH_USES:
        raise PvpError(f"The config uses subgraphs over {MAX_SUBGRAPH_USES:,} times, counting nested ones.")
    inside = problems.inside(str(path))
    known = len(problems.errors)
    settings = config.overrides.get(spec.name, {})
    inner = parse_config(path, {key[1:]: x for key, x in settings.items() if key[0] == "/"}, inside)
    config = replace(config, overrides={spec.name: {key: x for key, x in settings.items() if key[0] != "/"}})
    params = tuple(Param(name, JSON, _default(given)) for name, given in inner.params.items())
    kind = NodeType(path.name, (), (), params, Mode.PARALLEL, _never_opened)
    checked_params(spec, kind, config, problems, set())
    if len(problems.errors) > known:
        return None
    written = {name: given for name, given in written_params(spec, config, problems).items() if given}
    body = check(inner.with_params(written), inside, (*within, path.resolve()))
    if len(problems.errors) > known:
        return None
    inputs = tuple(Port(port.name, port.type, port.optional) for port in inner.top.inputs)
    outputs = tuple(Port(name, body.types[end]) for name, end in body.results.items())
    return Node(spec.name, replace(kind, inputs=inputs, outputs=outputs, params=()), body=body)


def _default(given: Given) -> Any:
    return REQUIRED if given.value is None else given.value


def _never_opened(*_: Any) -> NoReturn:
    raise AssertionError("This type only stands in for a node while the graph is checked.")


def _in_order(upstream: Mapping[str, list[str]], problems: Problems) -> list[str]:
    while True:
        try:
            return list(TopologicalSorter(upstream).static_order())
        except CycleError as error:
            cycle = error.args[1]
            advice = 'Remove one of its edges, or give it "previous": true to use the item before.'
            problems.add("edges", f"There is a cycle: {' -> '.join(cycle)}. {advice}")
            upstream = {**upstream, cycle[1]: [name for name in upstream[cycle[1]] if name != cycle[0]]}


def _named_outputs(config: Config, wiring: Wiring, problems: Problems) -> dict[str, End]:
    outputs = {}
    for name, end in config.top.outputs.items():
        with problems.at(f'output "{name}"'):
            known = [*config.nodes, *(port.name for port in config.top.inputs)]
            if (node := end.partition(".")[0]) not in known:
                raise PvpError(f'There is no node "{node}". {suggestion(node, known)}')
            offers = wiring.offers(end) or ()
            if len(offers) > 1:
                raise PvpError(f'"{end}" has several outputs. Name one, as in {offers[0]}.')
            if offers:
                outputs[name] = offers[0].feed.origin
    return outputs


def _loose_ends(sources: Sequence[Source], nodes: Sequence[Node]) -> dict[str, End]:
    """The outputs of nodes that feed nothing. Feeding only the next item does not count, but for a source."""
    feeds = [feed for node in nodes for feed in node.all_feeds]
    used = {feed.origin.node for feed in feeds}
    used_now = {feed.origin.node for feed in feeds if not feed.previous}
    ends = [source.end for source in sources if source.end.node not in used]
    ends += [end for node in nodes if node.name not in used_now for end in node.ends]
    return {str(end): end for end in ends}


def _check_look_ahead(graph: Graph, problems: Problems) -> None:
    ahead = look_ahead(graph.nodes)
    if ahead is None:
        problems.add("edges", 'A "window" on a cycle makes an item wait for itself. End the window earlier.')
    elif graph.max_in_flight is not None and graph.max_in_flight <= ahead:
        fault = f"It is {graph.max_in_flight}, but windows look {ahead} items ahead."
        problems.add("max_in_flight", f"{fault} Make it at least {ahead + 1}.")
