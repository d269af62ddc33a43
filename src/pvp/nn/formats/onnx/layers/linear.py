"""Matrix products, and what is built of them."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats.onnx.layers.base import Operator, along, onnx
from pvp.nn.graph import Value
from pvp.nn.ops.base import require


@onnx("MatMul")
class MatMul(Operator):
    def lower(self, graph: Builder, a: Value, b: Value) -> Value:
        return a @ b


@onnx("Gemm")
class Gemm(Operator):
    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False

    def lower(self, graph: Builder, a: Value, b: Value, bias: Value | None = None) -> Value:
        require(a.ndim > 0 and b.ndim == 2, "the second input must be a matrix")
        rows = a.transpose(*range(a.ndim - 2), -1, -2) if self.transA and a.ndim > 1 else a
        result = rows @ (b.T if self.transB else b)
        if self.alpha != 1:
            result = (result * self.alpha).astype(a.dtype)
        if bias is None or self.beta == 0:
            return result
        return result + (bias if self.beta == 1 else (bias * self.beta).astype(a.dtype))


@onnx("Einsum")
class Einsum(Operator):
    equation: str

    def lower(self, graph: Builder, first: Value, *rest: Value) -> Value:
        operands = (first, *rest)
        terms, wanted = self._labels(operands)
        result, labels = _diagonal(graph, first, terms[0])
        for index, operand in enumerate(rest, 1):
            later = "".join(terms[index + 1 :]) + wanted
            result, labels = _contracted(result, labels, *_diagonal(graph, operand, terms[index]), later)
        result, labels = _summed(result, labels, wanted)
        return _arranged(result, labels, wanted)

    def _labels(self, operands: Sequence[Value]) -> tuple[list[str], str]:
        """One character for each axis of each operand and of the result. Digits stand for the dots."""
        given, arrow, wanted = self.equation.replace(" ", "").partition("->")
        terms = given.split(",")
        spans = [max(x.ndim - len(term) + 3, 0) if "..." in term else 0 for term, x in zip(terms, operands)]
        dots = "0123456789"[: max(spans)]
        if not arrow:
            wanted = "..." + "".join(sorted(x for x in given if x.isalpha() and given.count(x) == 1))
        spelt = [term.replace("...", dots[len(dots) - span :]) for term, span in zip(terms, spans)]
        wanted = wanted.replace("...", dots)
        fits = len(terms) == len(operands) and all(len(term) == x.ndim for term, x in zip(spelt, operands))
        require(fits and set(wanted) <= set("".join(spelt)), f'"{self.equation}" does not fit the inputs')
        return spelt, wanted


def _arranged(x: Value, labels: str, order: str) -> Value:
    return x.transpose([labels.index(label) for label in order]) if order else x


def _summed(x: Value, labels: str, needed: str) -> tuple[Value, str]:
    unneeded = [axis for axis, label in enumerate(labels) if label not in needed]
    return x.sum(unneeded), "".join(label for label in labels if label in needed)


def _diagonal(graph: Builder, x: Value, labels: str) -> tuple[Value, str]:
    for axis in reversed(range(x.ndim)):
        if (first := labels.index(labels[axis])) != axis:
            rows, columns = (along(graph.arange(x.shape[i]), i, x.ndim) for i in (first, axis))
            x = graph.where(graph.elementwise("equal", rows, columns), x, 0).sum(axis)
            labels = labels[:axis] + labels[axis + 1 :]
    return x, labels


def _contracted(a: Value, left: str, b: Value, right: str, later: str) -> tuple[Value, str]:
    """The product of two operands as one batched matmul, keeping the labels that are needed `later`."""
    (a, left), (b, right) = _summed(a, left, right + later), _summed(b, right, left + later)
    batch = "".join(x for x in left if x in right and x in later)
    inner = "".join(x for x in left if x in right and x not in later)
    rows, columns = "".join(x for x in left if x not in right), "".join(x for x in right if x not in left)

    def sizes(x: Value, labels: str, group: str) -> list[int]:
        return [x.shape[labels.index(label)] for label in group]

    def matrices(x: Value, labels: str, down: str, across: str) -> Value:
        merged = (math.prod(sizes(x, labels, group)) for group in (down, across))
        return _arranged(x, labels, batch + down + across).reshape(*sizes(x, labels, batch), *merged)

    product = matrices(a, left, rows, inner) @ matrices(b, right, inner, columns)
    shape = (*product.shape[:-2], *sizes(a, left, rows), *sizes(b, right, columns))
    return product.reshape(shape), batch + rows + columns


@onnx("Attention")
class Attention(Operator):
    refuses = "Caches of keys and values, sliding windows, and any output but the first."
    ignored = frozenset({"softmax_precision"})

    is_causal: bool = False
    q_num_heads: PositiveInt = 1
    kv_num_heads: PositiveInt = 1
    scale: float | None = None
    softcap: float = 0.0
    left_window_size: Literal[-1] = -1
    right_window_size: Literal[-1] = -1
    qk_matmul_output_mode: Literal[0] = 0

    def lower(
        self, graph: Builder, query: Value, key: Value, value: Value, mask: Value | None = None
    ) -> Value:
        q = _heads(query, self.q_num_heads)
        k, v = (self._repeated(graph, _heads(x, self.kv_num_heads), q.shape[1]) for x in (key, value))
        scores = (q @ k.transpose(0, 1, 3, 2)) * (q.shape[3] ** -0.5 if self.scale is None else self.scale)
        if self.softcap:
            scores = graph.tanh(scores / self.softcap) * self.softcap
        if self.is_causal:
            past = graph.arange(k.shape[2]) <= graph.arange(q.shape[2])[:, None]
            scores = graph.where(past, scores, -np.inf)
        if mask is None:
            weights = graph.softmax(scores, -1)
        else:
            scores = scores + self._bias(graph, mask, scores)
            visible = scores.max(-1, keepdims=True) > -np.inf  # A query that sees no key gets zeros.
            weights = graph.where(visible, graph.softmax(scores, -1), 0)
        result = weights @ v
        return result if query.ndim == 4 else result.transpose(0, 2, 1, 3).reshape(*query.shape[:2], -1)

    def _repeated(self, graph: Builder, x: Value, heads: int) -> Value:
        batch, shared, *rest = x.shape
        if shared == heads:
            return x
        return graph.broadcast_to(x[:, :, None], (batch, shared, heads // shared, *rest)).reshape(
            batch, heads, *rest
        )

    def _bias(self, graph: Builder, mask: Value, scores: Value) -> Value:
        if mask.dtype == bool:
            mask = graph.where(mask, graph.constant(0, scores.dtype), -np.inf)
        missing = scores.shape[-1] - mask.shape[-1] if self.opset >= 24 else 0
        return graph.pad(mask.astype(scores.dtype), [*[0] * (mask.ndim - 1), (0, missing)], fill=-np.inf)


def _heads(x: Value, count: int) -> Value:
    """As (batch, heads, length, size)."""
    require(x.ndim in (3, 4), "its inputs must have 3 or 4 axes")
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], count, -1).transpose(0, 2, 1, 3)


@onnx("RotaryEmbedding")
class RotaryEmbedding(Operator):
    interleaved: bool = False
    num_heads: NonNegativeInt = 0
    rotary_embedding_dim: NonNegativeInt = 0

    def lower(
        self, graph: Builder, x: Value, cos: Value, sin: Value, positions: Value | None = None
    ) -> Value:
        heads = _heads(x, self.num_heads)
        cos, sin = ((y if positions is None else graph.take(y, positions, 0))[:, None] for y in (cos, sin))
        size = self.rotary_embedding_dim or heads.shape[3]
        turned = heads[..., :size]
        a, b = (
            (turned[..., ::2], turned[..., 1::2])
            if self.interleaved
            else graph.split(turned, [size // 2] * 2, 3)
        )
        pairs = graph.stack([a * cos - b * sin, a * sin + b * cos], 4 if self.interleaved else 3)
        result = pairs.reshape(turned.shape)
        if size < heads.shape[3]:
            result = graph.concat([result, heads[..., size:]], 3)
        return result if x.ndim == 4 else result.transpose(0, 2, 1, 3).reshape(x.shape)
