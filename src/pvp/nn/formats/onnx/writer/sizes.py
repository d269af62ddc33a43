"""Explaining a number that differs between probes by the shapes of earlier tensors."""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import combinations, islice
from typing import NamedTuple

from pvp.nn.formats.onnx.writer.probing import SizeBound, Tensor
from pvp.nn.ops import UNKNOWN

_LARGEST_DIVISOR = 32
_AXES_PAIRED = 48

Sizes = tuple[int, ...]  # One for each probe.


class Axis(NamedTuple):
    tensor: Tensor
    axis: int


class Formula(NamedTuple):
    """(factor × term + offset) // divisor, where the term is the axes' sizes joined by one operator."""

    axes: tuple[Axis, ...]
    operator: str
    factor: int
    offset: int
    divisor: int


def is_fixed(sizes: Sequence[object]) -> bool:
    return all(size == sizes[0] for size in sizes)


def _varying_axes(tensors: Iterable[Tensor]) -> dict[Sizes, Axis]:
    axes = (Axis(tensor, axis) for tensor in tensors for axis in range(tensor.first.ndim))
    return {sizes: x for x in axes if not is_fixed(sizes := x.tensor.sizes(x.axis)) and UNKNOWN not in sizes}


class KnownSizes:
    def __init__(self) -> None:
        self.axes: dict[Sizes, Axis] = {}

    def remember(self, tensors: Iterable[Tensor]) -> None:
        for sizes, axis in _varying_axes(tensors).items():
            self.axes.setdefault(sizes, axis)

    def formula(self, wanted: Sizes, near: Sequence[Tensor]) -> Formula:
        """The simplest that holds in every probe, preferring the axes of the `near` tensors."""
        own = _varying_axes(near)
        axes = own | {sizes: axis for sizes, axis in reversed(self.axes.items()) if sizes not in own}
        if wanted in axes:
            return Formula((axes[wanted],), "Mul", 1, 0, 1)
        for largest_divisor in (1, _LARGEST_DIVISOR):
            for terms, joined, operator in _terms(axes):
                if line := _fitted(wanted, terms, largest_divisor):
                    return Formula(joined, operator, *line)
        raise SizeBound


def _terms(axes: dict[Sizes, Axis]) -> Iterator[tuple[Sizes, tuple[Axis, ...], str]]:
    yield from ((sizes, (axis,), "Mul") for sizes, axis in axes.items())
    for a, b in combinations(islice(axes, _AXES_PAIRED), 2):
        yield tuple(map(int.__mul__, a, b)), (axes[a], axes[b]), "Mul"
        yield tuple(map(int.__sub__, a, b)), (axes[a], axes[b]), "Sub"
    for three in combinations(islice(axes, 6), 3):
        yield tuple(map(math.prod, zip(*three))), tuple(axes[sizes] for sizes in three), "Mul"


def _fitted(wanted: Sizes, terms: Sizes, largest_divisor: int) -> tuple[int, int, int] | None:
    (low, at_low), (high, at_high) = min(zip(terms, wanted)), max(zip(terms, wanted))
    if low == high:
        return None
    rough = Fraction(at_high - at_low, high - low)
    for divisor in range(1, largest_divisor + 1):
        factor = round(rough * divisor)
        gaps = [divisor * size - factor * term for size, term in zip(wanted, terms)]
        # The probes must leave only one offset possible, and ONNX divides negative numbers differently.
        if max(gaps) - min(gaps) == divisor - 1 and (divisor == 1 or min(wanted) >= 0):
            return factor, max(gaps), divisor
    return None
