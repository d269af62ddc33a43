"""Transcendental functions on vectors, each within a few float32 roundings, with no call to libm."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pvp.nn.codegen.values import Int, Vector

# Adding this leaves the nearest integer in the low bits of a float32.
_ROUNDER = 1.5 * 2**23
# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Lowest power first."""
    total = x.lift(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.fma(x, coefficient)
    return total


def _from_bits(bits: Int) -> Vector:
    return bits.cast("bitcast", Vector, bits.type.replace("i32", "float"))


def exp(x: Vector) -> Vector:
    """2ⁿ eʳ with |r| ≤ ln 2 / 2. At the clamp's ends, the bits of 2ⁿ are those of 0 and of infinity."""
    x = x.at_least(-88.0).at_most(88.8)
    rounded = x.fma(1 / math.log(2), _ROUNDER + 127)
    n = rounded - (_ROUNDER + 127)
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    return _polynomial(r, [1 / math.factorial(k) for k in range(7)]) * _from_bits(rounded.bits() << 23)


def log(x: Vector) -> Vector:
    """n ln 2 + 2 atanh((m - 1) / (m + 1)), for x = 2ⁿ m with m between √½ and √2."""
    n = (x.bits() - 0x3F3504F3) >> 23  # The bits of √½.
    m = _from_bits(x.bits() - (n << 23))
    s = (m - 1) / (m + 1)
    finite = n.cast("sitofp", Vector, x.type).fma(
        math.log(2), s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    )
    special = x.equals(0).select(x.lift(-math.inf), (x < 0).select(x.lift(math.nan), x))
    return ((x > 0) & (x < math.inf)).select(finite, special)


def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(-x))


def softplus(x: Vector) -> Vector:
    small = exp(-abs(x))
    return x.at_least(0) + (small < 1e-2).select(
        small * _polynomial(small, [1, -1 / 2, 1 / 3]), log(1 + small)
    )


def _odd(x: Vector, magnitude: Vector, series: Sequence[float]) -> Vector:
    """An odd function from its magnitude, or near 0, where that cancels, from its series in x²."""
    return (abs(x) < 0.125).select(x * _polynomial(x * x, series), magnitude.intrinsic("copysign", x))


def tanh(x: Vector) -> Vector:
    small = exp(abs(x) * -2)
    return _odd(x, (1 - small) / (1 + small), [1, -1 / 3, 2 / 15])


def erf(x: Vector) -> Vector:
    """Abramowitz and Stegun's formula 7.1.26."""
    t = 1 / abs(x).fma(0.3275911, 1)
    tail = t * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    return _odd(x, 1 - tail * exp(-(x * x)), [2 / math.sqrt(math.pi) * c for c in (1, -1 / 3, 1 / 10)])


def nearest(x: Vector) -> Vector:
    """Ties go to even. From 2²³ up every float32 is whole."""
    return (abs(x) < 2**23).select(((abs(x) + 2**23) - 2**23).intrinsic("copysign", x), x)


def floor(x: Vector) -> Vector:
    near = nearest(x)
    return (near > x).select(near - 1, near)
