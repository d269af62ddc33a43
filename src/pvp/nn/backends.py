"""The compiler, end to end: graph, passes, plan, machine code."""

import warnings

from pvp.errors import suggestion
from pvp.nn.codegen.targets import Target, host_target
from pvp.nn.errors import ModelError
from pvp.nn.graph import Graph
from pvp.nn.kernels.elements import BF16, FP32
from pvp.nn.passes import optimize
from pvp.nn.plan.planner import make_plan
from pvp.nn.plan.steps import Plan
from pvp.nn.preparing import PREPARING
from pvp.nn.runtime.executable import Executable, Workspace
from pvp.nn.weights import WeightStore

# A quantised model runs in int8 under any of them, since that is what it says.
PRECISIONS = ("fp32", "bf16", "int8")


class Compiler:
    """The backend of one net. Its plans share packed weights and working memory."""

    def __init__(self, target: Target, precision: str = "fp32") -> None:
        self.target, self.precision = target, precision
        self._products = BF16 if precision == "bf16" and BF16.has_dot(target) else FP32
        self._store, self._workspaces = WeightStore(), list[Workspace]()
        if precision == "bf16" and self._products is FP32:
            warnings.warn("this CPU has no bf16 instructions, so the net runs in float32", stacklevel=2)

    def for_target(self, target: Target) -> Compiler:
        return Compiler(target, self.precision)

    def plan(self, graph: Graph, threads: int) -> Plan:
        with PREPARING:
            optimized = optimize(graph, self.target, self._store)
            return make_plan(optimized, self.target, self._products, self._store, threads)

    def prepare(self, graph: Graph, threads: int) -> Executable:
        return Executable(self.plan(graph, threads), self.target, self._workspaces)


def backend_for(precision: str) -> Compiler:
    if precision not in PRECISIONS:
        raise ModelError(f'there is no precision "{precision}". {suggestion(precision, PRECISIONS)}')
    return Compiler(host_target(), precision)
