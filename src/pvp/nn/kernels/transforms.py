"""Winograd's transforms along one axis, made from their interpolation points."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pvp.nn.codegen.values import Vector
from pvp.nn.ops import Array

# For each number of ± pairs, the points that round least among those whose squares are exact.
_PAIRS = {0: (), 1: (1.0,), 2: (0.625, 1.5), 3: (1.0, 0.5, 2.0)}
MAX_SIZE = 8


class Transform(NamedTuple):
    """F(outputs, taps): that many results of a filter of that many taps, from `size` products.

    The products are at the points +p, -p of each pair, then 0 if the size is even, then infinity.
    """

    outputs: int
    taps: int

    @property
    def size(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def _pairs(self) -> tuple[float, ...]:
        return _PAIRS[(self.size - 1) // 2]

    @property
    def _points(self) -> list[float]:
        return [sign * p for p in self._pairs for sign in (1, -1)] + [0.0] * (1 - self.size % 2)

    def weight_matrix(self) -> Array:
        points = self._points
        rows = [p ** np.arange(self.taps) / math.prod(p - q for q in points if q != p) for p in points]
        return np.array([*rows, np.eye(self.taps)[-1]])

    def forward(self, inputs: Sequence[Vector]) -> list[Vector]:
        """For each point, the inputs weighted by the polynomial that is zero at all the others."""

        def weighted(roots: list[float], shift: int = 0) -> Vector:
            return _combination(np.polynomial.polynomial.polyfromroots(roots).tolist(), inputs[shift:])

        points, results = self._points, []
        for p in self._pairs:  # (x ± p)·rest(x): both signs share the two sums.
            rest = [q for q in points if abs(q) != p]
            low, high = weighted(rest), weighted(rest, 1)
            results += [low.fma(p, high), low.fma(-p, high)]
        if 0 in points:
            results.append(weighted(points[:-1]))
        return [*results, weighted(points)]

    def backward(self, products: Sequence[Vector]) -> list[Vector]:
        """Output i weights each product by its point to the power i."""
        pairs = [(products[2 * i], products[2 * i + 1]) for i in range(len(self._pairs))]
        by_parity = [a + b for a, b in pairs], [a - b for a, b in pairs]
        results = []
        for i in range(self.outputs):
            ends = [float(i == 0)] * (1 - self.size % 2) + [float(i == self.outputs - 1)]
            terms = [*by_parity[i % 2], *products[2 * len(pairs) :]]
            results.append(_combination([p**i for p in self._pairs] + ends, terms))
        return results


def _combination(coefficients: Sequence[float], values: Sequence[Vector]) -> Vector:
    terms = [(c, value) for c, value in zip(coefficients, values) if abs(c) > 1e-9]
    (c, value), *rest = sorted(terms, key=lambda term: term[0] != 1)  # A 1 in front saves a multiply.
    total = value * c
    for c, value in rest:
        total = total + value if c == 1 else value.fma(c, total)
    return total
