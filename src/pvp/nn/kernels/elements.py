"""The types that tensors are stored in. Whatever the type, sums are 32 bits wide and formulas are float32."""

from typing import Any, NamedTuple

import numpy as np

from pvp.nn.codegen.targets import Target
from pvp.nn.codegen.values import Flag, Index, Int, Pointer, Register, Vector, mangled
from pvp.nn.ops import Array


class Element(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    ir: str

    @property
    def pack(self) -> int:
        """How many go in one 32-bit lane, and so into one step of a dot product."""
        return 4 // self.dtype.itemsize

    def encode(self, numbers: Array) -> Array:
        """Constants as they are stored. Signed bytes keep their bits."""
        if self is SHORT:
            return numbers.astype(np.int16).view(self.dtype)
        if self is not BF16:
            return numbers.astype(self.dtype, copy=False)
        bits = numbers.astype(np.float32).view(np.uint32)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # Ties to even.
        return np.where(np.isnan(numbers), 0x7FC0, rounded).astype(np.uint16).view(self.dtype)

    def load(self, address: Pointer, count: Index | None = None, *, fixed: bool = False) -> Any:
        return self.widen(self.load_raw(address, address.code.lanes, count, fixed=fixed))

    def load_raw(self, address: Pointer, lanes: int, count: Index | None, *, fixed: bool = False) -> Register:
        kind: type[Register] = Vector if self is FP32 else Int
        return address.code.load_lanes(kind, address.of(self.ir), lanes, count, fixed=fixed)

    def widen(self, raw: Register) -> Any:
        """As a formula takes it. Bytes stay bytes, since converting those is a step of its own."""
        if isinstance(raw, Int) and self is BF16:
            bits = raw.cast("zext", Int, raw.type.replace("i16", "i32")) << 16
            return bits.cast("bitcast", Vector, raw.code.vector_type)
        return ~raw.equals(0) if isinstance(raw, Int) and self is BOOL else raw

    def store(self, address: Pointer, value: Register, count: Index | None = None) -> None:
        code = address.code
        if isinstance(value, Flag):
            value = value.cast("zext", Int, f"<{code.lanes} x i8>")
        elif self is SHORT and isinstance(value, Vector):  # Of whole numbers.
            whole = value.cast("fptosi", Int, f"<{code.lanes} x i32>")
            value = whole.cast("trunc", Int, f"<{code.lanes} x i16>")
        elif self is SHORT:
            value = value.cast("zext", Int, f"<{code.lanes} x i16>")
        elif self is BF16:
            code.features.add(_feature(code.target, self))
            rounded = value.cast("fptrunc", Vector, f"<{code.lanes} x bfloat>")
            value = rounded.cast("bitcast", Int, f"<{code.lanes} x i16>")
        code.store(address, value, count)

    def dot(self, inputs: Vector, weights: Vector, sums: Vector) -> Vector:
        """sums + inputs · weights, lane by lane. All three travel as float32, whatever their bits mean."""
        if self is FP32:
            return inputs.fma(weights, sums)
        if self is SHORT:
            code, whole = sums.code, sums.bits()
            pairs = (x.cast("bitcast", Int, f"<{2 * code.lanes} x i16>") for x in (inputs, weights))
            products = code.call(Int, whole.type, _SHORT_DOTS[code.target.name], *pairs)
            # Without the fence LLVM regroups the additions, and runs out of registers.
            return (whole + products).cast("bitcast", Vector, sums.type).intrinsic("arithmetic.fence")
        code, feature = sums.code, _feature(sums.code.target, self)
        code.features.add(feature)
        narrow = f"<{code.lanes * self.pack} x {'bfloat' if self is BF16 else 'i8'}>"
        wide = sums.type if self is BF16 else sums.bits().type
        name = _DOTS[self.name][feature].format(f"{mangled(wide)}.{mangled(narrow).replace('bf32', 'bf16')}")
        factors = (x.cast("bitcast", Vector, narrow) for x in (inputs, weights))
        total = code.call(Vector, wide, name, sums.cast("bitcast", Vector, wide), *factors)
        return total.cast("bitcast", Vector, sums.type)

    def total(self, sums: Vector) -> Vector:
        """What `dot` has summed, as float32."""
        return sums.bits().cast("sitofp", Vector, sums.type) if self in (BYTE, SHORT) else sums

    def has_dot(self, target: Target) -> bool:
        if self is SHORT:
            return target.name in _SHORT_DOTS
        return self is FP32 or any(feature in target.dots for feature in _DOTS[self.name])


FP32 = Element("fp32", np.dtype(np.float32), "float")
# NumPy has no bfloat16, and importing ml_dtypes for one takes 0.4 s.
BF16 = Element("bf16", np.dtype([("bf16", np.uint16)]), "i16")
BYTE = Element("int8", np.dtype(np.uint8), "i8")  # Unsigned in tensors, signed in weights.
# Bytes, widened for a CPU that has no dot product of them. x86's one for bytes before VNNI saturates.
SHORT = Element("int8", np.dtype([("short", np.int16)]), "i16")
BOOL = Element("bool", np.dtype(bool), "i8")
ELEMENTS = {element.dtype: element for element in (FP32, BF16, BYTE, SHORT, BOOL)}

_DOTS = {
    "bf16": {"avx512bf16": "llvm.x86.avx512bf16.dpbf16ps.512", "bf16": "llvm.aarch64.neon.bfdot.{}"},
    "int8": {
        "avx512vnni": "llvm.x86.avx512.vpdpbusd.512",
        "avxvnni": "llvm.x86.avx512.vpdpbusd.256",
        "dotprod": "llvm.aarch64.neon.sdot.{}",
    },
}
_SHORT_DOTS = {
    "avx512": "llvm.x86.avx512.pmaddw.d.512",
    "avx2": "llvm.x86.avx2.pmadd.wd",
    "sse": "llvm.x86.sse2.pmadd.wd",
}


def integer_products(target: Target) -> Element | None:
    """What bytes are multiplied as, if the target can sum their products exactly."""
    return next((element for element in (BYTE, SHORT) if element.has_dot(target)), None)


def _feature(target: Target, element: Element) -> str:
    return next(feature for feature in _DOTS[element.name] if feature in target.dots)


def byte_offset(target: Target) -> int:
    """What a tile takes off each input byte. ARM multiplies only like signs, and weights are signed."""
    return 0 if target.is_x86 else 128


def to_float(x: Register) -> Vector:
    return x if isinstance(x, Vector) else x.cast("uitofp", Vector, x.code.vector_type)


def to_byte(x: Vector) -> Int:
    """Saturating, with ties to even. Adding 2²³ leaves the nearest integer in the low bits."""
    return (x.at_least(0).at_most(255) + 2**23).bits().cast("trunc", Int, f"<{x.code.lanes} x i8>")
