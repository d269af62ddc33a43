"""Opens and closes nodes. Whatever changes how a node is run belongs in `open_node`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pvp.errors import PvpError
from pvp.pipeline.graph import Node
from pvp.pipeline.sealing import detached
from pvp.plugins.context import Context
from pvp.plugins.contract import Instance
from pvp.plugins.faults import explain
from pvp.values import SKIP


def open_node(node: Node, context: Context) -> Instance:
    if node.type.sink and context.out is None:
        return Instance(lambda *inputs: SKIP)
    params = {**node.params, **node.per_stream.get(context.stream or "", {})}
    own = replace(context, node=node.name, output_names=tuple(port.name for port in node.type.outputs))
    try:
        instance: Instance = context.watch(node, node.type.open(detached(params), own))
    except (Exception, SystemExit) as error:
        raise PvpError(f'Node "{node.name}" cannot start: {explain(error)}') from None
    return instance


class Instances(dict[Node, Instance]):
    """Nodes that are opened and closed together. If one cannot open, those before it are closed."""

    def __init__(self, nodes: Iterable[Node], context: Context) -> None:
        try:
            for node in sorted(nodes, key=lambda node: node.type.sink):  # A bad model must not cost a file.
                self[node] = open_node(node, context)
        except BaseException:
            self.close()
            raise

    def close(self) -> tuple[dict[str, Any], list[str]]:
        """Closes each once, whatever the others do. Returns their summaries and their faults."""
        summaries, faults = {}, []
        for node in list(self):
            close = self.pop(node).close
            try:
                if close and (summary := close()) is not None:
                    summaries[node.name] = summary
            except (Exception, SystemExit) as error:
                faults.append(f'Node "{node.name}" failed to close: {explain(error)}')
        return summaries, faults
