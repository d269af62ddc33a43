"""Computations that layers of more than one format have, said in built-in ops."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

from pvp.nn.builder import Builder
from pvp.nn.errors import ModelError
from pvp.nn.graph import Value
from pvp.nn.ops.base import require


def check(condition: object, message: str) -> None:
    """For a fault of the model's, where `require` is for operands that do not fit."""
    if not condition:
        raise ModelError(message)


def affine(x: Value, scale: float, shift: float = 0.0) -> Value:
    scaled = x if scale == 1 else x * scale
    return scaled + shift if shift else scaled


def power(graph: Builder, x: Value, exponent: float) -> Value:
    """The usual exponents need no logarithm."""
    if exponent in (1, 2):
        return x if exponent == 1 else x * x
    if exponent == 0.5:
        return graph.sqrt(x)
    if exponent == -0.75:
        root = graph.sqrt(x)
        return 1 / (root * graph.sqrt(root))
    return x**exponent


def leaky_relu(graph: Builder, x: Value, slope: float) -> Value:
    return graph.prelu(x, slope) if slope else graph.relu(x)


def elu(graph: Builder, x: Value, alpha: float) -> Value:
    return graph.where(x > 0, x, affine(graph.exp(x) - 1, alpha))


def mish(graph: Builder, x: Value) -> Value:
    return x * graph.tanh(graph.elementwise("softplus", x))


def combined(graph: Builder, function: str, inputs: Sequence[Value], factors: Sequence[float]) -> Value:
    """Eltwise: inputs of one shape, of which a sum may weigh each."""
    require(len({x.shape for x in inputs}) == 1, "the inputs must all have one shape")
    if factors and function == "add":
        require(len(factors) == len(inputs), f"{len(inputs)} inputs have {len(factors)} coefficients")
        inputs = [affine(x, factor) for x, factor in zip(inputs, factors)]
    return reduce(lambda a, b: graph.elementwise(function, a, b), inputs)


def local_response(
    graph: Builder, x: Value, size: int, alpha: float, beta: float, bias: float, *, across_channels: bool
) -> Value:
    require(x.ndim == 4, "the input must have 4 axes")
    pad, channels = (size // 2, size - 1 - size // 2), x.shape[1]
    if across_channels:
        require(size < 1024, f"a window of {size} channels is too wide")
        padded = graph.pad(x, [0, pad, 0, 0])
        shifted = [padded[:, i : i + channels] for i in range(size)]
        energy = reduce(Value.__add__, [part * part for part in shifted]) * (alpha / size)
    else:
        energy = graph.pool("average", x * x, size, pads=[pad, pad], count_pads=True) * alpha
    return x * power(graph, energy + bias, -beta)


def standardized(graph: Builder, x: Value, axes: Sequence[int], eps: float) -> Value:
    centred = x - x.mean(axes, keepdims=True)
    return centred / graph.sqrt((centred * centred).mean(axes, keepdims=True) + eps)


def shuffle_channels(x: Value, axis: int, groups: int) -> Value:
    channels = x.shape[axis]
    require(groups > 0 and channels % groups == 0, f"{channels} channels do not split into {groups} groups")
    split = x.reshape(*x.shape[:axis], groups, channels // groups, *x.shape[axis + 1 :])
    return split.transpose(*range(axis), axis + 1, axis, *range(axis + 2, split.ndim)).reshape(x.shape)


def cut(x: Value, axis: int, points: Sequence[int]) -> list[Value]:
    bounds = [0, *points, x.shape[axis]]
    require(bounds == sorted(set(bounds)), f"an axis of {x.shape[axis]} cannot be cut at {list(points)}")
    return [x[*[slice(None)] * axis, start:stop] for start, stop in pairwise(bounds)]
