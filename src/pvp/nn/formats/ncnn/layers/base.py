"""What ncnn's layers share. Its blobs have no batch axis, where the ops that they lower to have one."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.graph import Node, Value
from pvp.nn.layer import Layer, layer
from pvp.nn.ops import Array, TensorType
from pvp.nn.ops.base import checked_axis

UNSET = -233

ncnn_layer = partial(layer, format="ncnn")


class Weighted(Layer):
    def init(self, weights: list[Array]) -> None:
        self.weights = weights


class _Sample(Value):
    """The one sample of a batch, which the next layer can go back to."""

    __slots__ = ("batch",)
    batch: Value


def batched(lower: Callable[..., Any]) -> Callable[..., Any]:
    """For a `lower` that takes and gives batches of one. No reshaping is left between two such layers."""

    @wraps(lower)
    def wrapper(self: Layer, graph: Builder, *inputs: Value) -> list[Value]:
        results = lower(self, graph, *(x.batch if isinstance(x, _Sample) else x[None] for x in inputs))
        return [_sample(graph, batch) for batch in (results if isinstance(results, list) else [results])]

    return wrapper


def _sample(graph: Builder, batch: Value) -> Value:
    if batch.constant is not None:
        return batch[0]
    sample = _Sample(graph, TensorType(batch.shape[1:], batch.dtype))
    sample.batch = batch
    graph.nodes.append(Node(ops.Reshape(sample.shape), (batch,), (sample,), graph.layer))
    return sample


def batched_axis(axis: int, batch: Value) -> int:
    return checked_axis(axis, batch.ndim - 1) + 1


def first_given(*choices: int | None) -> int:
    """Many parameters default to the value of another."""
    return next(choice for choice in choices if choice is not None)


def stated_pads(left: int, top: int | None, right: int | None, bottom: int | None) -> list[tuple[int, int]]:
    top = first_given(top, left)
    return [(top, first_given(bottom, top)), (left, first_given(right, left))]


def same_pads(size: int, extent: int, stride: int, *, odd_first: bool) -> tuple[int, int]:
    total = max(extent + (size - 1) // stride * stride - size, 0)
    return halves(total, odd_first=odd_first)


def halves(total: int, *, odd_first: bool) -> tuple[int, int]:
    before = (total + odd_first) // 2
    return before, total - before
