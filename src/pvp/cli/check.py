"""`pvp check`."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from pvp.cli.common import ConfigArgument, SetOption, load_pipeline, reserve_stdout

if TYPE_CHECKING:
    from pvp.pipeline.graph import Feed, Node
    from pvp.pipeline.streams import Stream


class Format(StrEnum):
    TEXT = "text"
    MERMAID = "mermaid"
    DOT = "dot"


def check(
    config: ConfigArgument,
    settings: SetOption = None,
    form: Annotated[Format, typer.Option("--format", help="How to write the graph.")] = Format.TEXT,
) -> None:
    """Report every problem in a config, or show its resolved graph."""
    stdout = reserve_stdout()
    pipeline = load_pipeline(config, settings)
    graph = pipeline.graph
    streams = [] if any(source.of_subgraph for source in graph.sources) else pipeline.streams()
    if form is not Format.TEXT:
        from pvp.pipeline.diagrams import to_dot, to_mermaid

        print(to_dot(graph) if form is Format.DOT else to_mermaid(graph), file=stdout)
        return
    lines = [f"{source.end}: source of {source.type}" for source in graph.sources]
    lines += _describe(graph.nodes)
    lines.append(f"Results: {', '.join(graph.results) or 'none'}")
    lines += [f'Stream "{stream.name}": {_extent(stream)}' for stream in streams]
    print("\n".join(lines), file=stdout)


def _extent(stream: Stream) -> str:
    if stream.length is None:
        return "live" if stream.live else "a video"
    return f"{stream.length} item{'s' * (stream.length != 1)}"


def _describe(nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        mapping = f", for each {' and '.join(node.for_each)}" if node.for_each else ""
        yield f"{node.name}: {node.type.name} ({node.type.mode.value}{mapping})"
        for port, feeds in zip(node.type.inputs, node.feeds):
            if feeds:
                yield f"  {port.name} <- {', '.join(map(_origin, feeds))}"
        yield from (f"  {name} = {value}" for name, value in node.params.items() if value is not None)
        yield from (f"  -> {port.name}: {port.type}" for port in node.type.outputs)
        yield from (f"  | {line}" for line in _describe(node.body.nodes if node.body else ()))


def _origin(feed: Feed) -> str:
    through_time = " (previous)" if feed.previous else f" (window {list(feed.window)})" if feed.window else ""
    return f"{feed.origin}{through_time}"
