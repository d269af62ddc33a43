"""Transcendental functions on vectors, each within a few float32 roundings, with no call to libm."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from pvp.nn.codegen.values import Int, Vector

# Adding this leaves the nearest integer in the low bits of a float32.
_ROUNDER = 1.5 * 2**23
_LOG2_E = 1 / math.log(2)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Lowest power first."""
    total = x.lift(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.fma(x, coefficient)
    return total


def _from_bits(bits: Int) -> Vector:
    return bits.cast("bitcast", Vector, bits.type.replace("i32", "float"))


@cache
def _exp2_series(low: float) -> list[float]:
    """A near-minimax polynomial for 2ˣ from `low` to `low` + 1, which is exactly 1 at 0."""
    quotient = Chebyshev.interpolate(lambda x: np.expm1((x + 1e-9) / _LOG2_E) / (x + 1e-9), 4, [low, low + 1])
    return [1, *(round(float(np.real(c)), 9) for c in quotient.convert(kind=Polynomial).coef)]


def _exp2(x: Vector) -> Vector:
    """A polynomial in the fraction of x, with the whole part as its exponent."""
    if x.code.target.name == "avx512":  # It has an instruction for each of those steps.
        unmasked = x, "i16 -1", "i32 4"
        fraction = x.code.call(Vector, x.type, "llvm.x86.avx512.mask.reduce.ps.512", x, "i32 9", *unmasked)
        power = _polynomial(fraction, _exp2_series(0))
        return x.code.call(Vector, x.type, "llvm.x86.avx512.mask.scalef.ps.512", power, x, *unmasked)
    x = x.at_least(-127).at_most(128)  # As exponents, these make the bits of 0 and of infinity.
    rounded = x + (_ROUNDER + 127)
    fraction = x - (rounded - (_ROUNDER + 127))
    return _polynomial(fraction, _exp2_series(-0.5)) * _from_bits(rounded.bits() << 23)


def exp(x: Vector) -> Vector:
    return _exp2(x * _LOG2_E)


def log(x: Vector) -> Vector:
    """n ln 2 + 2 atanh((m - 1) / (m + 1)), for x = 2ⁿ m with m between √½ and √2."""
    n = (x.bits() - 0x3F3504F3) >> 23  # The bits of √½.
    m = _from_bits(x.bits() - (n << 23))
    s = (m - 1) / (m + 1)
    series = s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    finite = n.cast("sitofp", Vector, x.type).fma(math.log(2), series)
    special = x.equals(0).select(x.lift(-math.inf), (x < 0).select(x.lift(math.nan), x))
    return ((x > 0) & (x < math.inf)).select(finite, special)


def sigmoid_times(x: Vector, factor: Vector | float) -> Vector:
    return factor / (1 + _exp2(x * -_LOG2_E))


def softplus(x: Vector) -> Vector:
    small = _exp2(abs(x) * -_LOG2_E)
    series = small * _polynomial(small, [1, -1 / 2, 1 / 3])
    return x.at_least(0) + (small < 1e-2).select(series, log(1 + small))


def _odd(x: Vector, magnitude: Vector, series: Sequence[float]) -> Vector:
    """An odd function from its magnitude, or near 0, where that cancels, from its series in x²."""
    return (abs(x) < 0.125).select(x * _polynomial(x * x, series), magnitude.intrinsic("copysign", x))


def tanh(x: Vector) -> Vector:
    small = _exp2(abs(x) * (-2 * _LOG2_E))
    return _odd(x, (1 - small) / (1 + small), [1, -1 / 3, 2 / 15])


def erf(x: Vector) -> Vector:
    """Abramowitz and Stegun's formula 7.1.26."""
    t = 1 / abs(x).fma(0.3275911, 1)
    tail = t * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    series = [2 / math.sqrt(math.pi) * c for c in (1, -1 / 3, 1 / 10)]
    return _odd(x, 1 - tail * _exp2(x * x * -_LOG2_E), series)


def nearest(x: Vector) -> Vector:
    """Ties go to even. SSE2 has no instruction for it, but from 2²³ up every float32 is whole."""
    if x.code.target.name != "sse":
        return x.intrinsic("roundeven")
    return (abs(x) < 2**23).select(((abs(x) + 2**23) - 2**23).intrinsic("copysign", x), x)


def floor(x: Vector) -> Vector:
    near = nearest(x)
    return (near > x).select(near - 1, near)
