"""Graph to graph: into the few forms that have kernels, then fused."""

from pvp.nn.codegen.targets import Target
from pvp.nn.graph import Graph
from pvp.nn.passes import rules  # noqa: F401 (its rules must come before those for integers)
from pvp.nn.passes.fusion import fuse
from pvp.nn.passes.rewriter import rewrite
from pvp.nn.weights import WeightStore


def optimize(graph: Graph, target: Target, store: WeightStore) -> Graph:
    return fuse(rewrite(graph, target, store))
