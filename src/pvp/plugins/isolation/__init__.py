"""Runs a node in processes of its own, behind the same contract as any other node.

`pool` is the node that a pipeline sees. It drives each `process`, in which `child` opens the `recipe` and
answers calls over a `channel`. `replay` saves a call that crashed, and makes it again.
"""

import os
from dataclasses import replace
from functools import partial

from pvp.errors import PvpError
from pvp.plugins.contract import NodeType


def isolated(kind: NodeType, timeout: float | None) -> NodeType:
    """The same node, except that a crash or a call of over `timeout` seconds fails only its item."""
    if os.name != "posix":
        raise PvpError('"isolate" and "timeout" need Linux or macOS.')
    if kind.sink:
        raise PvpError(
            f'"{kind.name}" is a sink, which cannot have "isolate" or "timeout": stopping it could leave its '
            "files half written. Isolate the nodes before it."
        )
    from pvp.plugins.isolation.pool import open_isolated

    return replace(kind, open=partial(open_isolated, kind, timeout))
