"""The compiler, end to end: graph, passes, plan, machine code."""

from __future__ import annotations

import os
import threading

from pvp.errors import suggestion
from pvp.nn.codegen.targets import Target, host_target
from pvp.nn.errors import ModelError
from pvp.nn.graph import Graph
from pvp.nn.passes import optimize
from pvp.nn.plan.planner import make_plan
from pvp.nn.plan.steps import Plan
from pvp.nn.runtime.executable import Executable, Workspace
from pvp.nn.weights import WeightStore

PRECISIONS = ("fp32",)

# Threads that meet a new size together must not each pack the weights, and a fork must not catch one at it.
_planning = threading.Lock()
os.register_at_fork(
    before=_planning.acquire, after_in_parent=_planning.release, after_in_child=_planning.release
)


class Compiler:
    """The backend of one net. Its plans share packed weights and working memory."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._store, self._workspaces = WeightStore(), list[Workspace]()

    def plan(self, graph: Graph, threads: int) -> Plan:
        with _planning:
            return make_plan(
                optimize(graph, self.target.lanes, self._store), self.target, self._store, threads
            )

    def prepare(self, graph: Graph, threads: int) -> Executable:
        return Executable(self.plan(graph, threads), self.target, self._workspaces)


def backend_for(precision: str) -> Compiler:
    if precision not in PRECISIONS:
        raise ModelError(f'there is no precision "{precision}". {suggestion(precision, PRECISIONS)}')
    return Compiler(host_target())
