"""Graph to graph: into the few forms that have kernels, then fused."""

from pvp.nn.graph import Graph
from pvp.nn.passes.fusion import fuse
from pvp.nn.passes.rewriter import rewrite
from pvp.nn.passes.rules import RULES
from pvp.nn.weights import WeightStore


def optimize(graph: Graph, lanes: int, store: WeightStore) -> Graph:
    return fuse(rewrite(graph, RULES, lanes, store))
