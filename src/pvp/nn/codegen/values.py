"""Run-time values in generated code. Using one in a Python expression emits the instruction."""

from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from pvp.nn.codegen.emitter import Code


class Register:
    __slots__ = ("code", "name", "type")

    def __init__(self, code: Code, type: str, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer Python: use code.when or Flag.select")

    def like(self, expression: str) -> Self:
        return self.code.pure(type(self), self.type, expression)

    def lift(self, other: Self | float) -> Self:
        if isinstance(other, Register):
            return other
        return type(self)(self.code, self.type, self._literal(other))

    def _literal(self, number: float) -> str:
        return self._across_lanes(str(number))

    def _across_lanes(self, scalar: str) -> str:
        return f"splat ({self.type.split()[-1][:-1]} {scalar})" if self.type[0] == "<" else scalar

    def _binary(self, opcode: str, other: Self | float) -> Self:
        return self.like(f"{opcode} {self}, {self.lift(other).name}")

    def _compare(self, opcode: str, other: Self | float) -> Flag:
        flag_type = self.type.rsplit(" ", 1)[0] + " i1>" if self.type[0] == "<" else "i1"
        return self.code.pure(Flag, flag_type, f"{opcode} {self}, {self.lift(other).name}")

    def cast[R: Register](self, opcode: str, kind: type[R], type: str) -> R:
        if type == self.type:
            return kind(self.code, type, self.name)
        return self.code.pure(kind, type, f"{opcode} {self} to {type}")

    def intrinsic(self, name: str, *others: Register | str) -> Self:
        """An LLVM intrinsic whose result has this value's type."""
        return self.code.call(type(self), self.type, f"llvm.{name}.{mangled(self.type)}", self, *others)


def mangled(type: str) -> str:
    """A type as the names of intrinsics spell it."""
    return type.replace("<", "v").replace(" x ", "").replace(">", "").replace("float", "f32")


class Flag(Register):
    """A truth value, or a vector of them."""

    def __and__(self, other: Flag) -> Flag:
        return self._binary("and", other)

    def __or__(self, other: Flag) -> Flag:
        return self._binary("or", other)

    def __xor__(self, other: Flag) -> Flag:
        return self._binary("xor", other)

    def __invert__(self) -> Flag:
        return self._binary("xor", 1)

    def select[R: Register](self, then: R, otherwise: R | float) -> R:
        return then.like(f"select {self}, {then}, {then.lift(otherwise)}")


class Int(Register):
    """An integer, or a vector of them."""

    def __add__(self, other: Index) -> Int:
        return self if other == 0 else self._binary("add", other)

    def __mul__(self, other: Index) -> Int:
        return self if other == 1 else self.lift(0) if other == 0 else self._binary("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Index) -> Int:
        return self if other == 0 else self._binary("sub", other)

    def __rsub__(self, other: int) -> Int:
        return self.lift(other) - self

    def __floordiv__(self, other: Index) -> Int:
        return self if other == 1 else self._binary("udiv", other)

    def __mod__(self, other: Index) -> Int:
        return self._binary("urem", other)

    def __and__(self, other: Index) -> Int:
        return self._binary("and", other)

    def __or__(self, other: Index) -> Int:
        return self._binary("or", other)

    def __xor__(self, other: Index) -> Int:
        return self._binary("xor", other)

    def __lshift__(self, other: Index) -> Int:
        return self._binary("shl", other)

    def __rshift__(self, other: Index) -> Int:
        return self._binary("ashr", other)

    def __lt__(self, other: Index) -> Flag:
        return self._compare("icmp slt", other)

    def __gt__(self, other: Index) -> Flag:
        return self._compare("icmp sgt", other)

    def equals(self, other: Index) -> Flag:
        return self._compare("icmp eq", other)

    def within(self, size: Index) -> Flag:
        """0 ≤ self < size"""
        return self._compare("icmp ult", size)

    def at_most(self, other: Index) -> Int:
        return (self < other).select(self, other)

    def at_least(self, other: Index) -> Int:
        return (self > other).select(self, other)


Index = Int | int


class Vector(Register):
    """float32 lanes. No fast-math flag is ever set, so a result never depends on how LLVM schedules it."""

    def _literal(self, number: float) -> str:
        return self._across_lanes(self.code.float_literal(number))

    def __add__(self, other: Vector | float) -> Vector:
        return self._binary("fadd", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self if other == 1 else self._binary("fmul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Vector | float) -> Vector:
        return self._binary("fsub", other)

    def __rsub__(self, other: float) -> Vector:
        return self.lift(other) - self

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Vector:
        return self.lift(other) / self

    def __neg__(self) -> Vector:
        return self.like(f"fneg {self}")

    def __abs__(self) -> Vector:
        return self.intrinsic("fabs")

    def __lt__(self, other: Vector | float) -> Flag:
        return self._compare("fcmp olt", other)

    def __le__(self, other: Vector | float) -> Flag:
        return self._compare("fcmp ole", other)

    def __gt__(self, other: Vector | float) -> Flag:
        return self._compare("fcmp ogt", other)

    def equals(self, other: Vector | float) -> Flag:
        return self._compare("fcmp oeq", other)

    def fma(self, factor: Vector | float, addend: Vector | float) -> Vector:
        """self * factor + addend"""
        if factor == 1 or factor == -1:
            return self + addend if factor == 1 else self.lift(addend) - self
        return self.intrinsic("fmuladd", self.lift(factor), self.lift(addend))

    def at_least(self, bound: Vector | float) -> Vector:
        """One instruction on every target, and a NaN in `self` stays one."""
        other = self.lift(bound)
        if self.code.target.is_x86:
            return (other > self).select(other, self)
        return self.intrinsic("maximum", other)

    def at_most(self, bound: Vector | float) -> Vector:
        other = self.lift(bound)
        if self.code.target.is_x86:
            return (other < self).select(other, self)
        return self.intrinsic("minimum", other)

    def bits(self) -> Int:
        return self.cast("bitcast", Int, self.type.replace("float", "i32"))


class Pointer(Register):
    """An address. Adding to it steps over elements, which are float32 unless `of` says otherwise."""

    __slots__ = ("element",)

    def __init__(self, code: Code, type: str, name: str, element: str = "float") -> None:
        super().__init__(code, type, name)
        self.element = element

    def like(self, expression: str) -> Self:
        return type(self)(self.code, "ptr", super().like(expression).name, self.element)

    def of(self, element: str) -> Pointer:
        return Pointer(self.code, "ptr", self.name, element)

    def __add__(self, offset: Index) -> Pointer:
        if offset == 0:
            return self
        return self.like(f"getelementptr {self.element}, {self}, {self.code.integer(offset)}")

    def __getitem__(self, index: Index) -> Int:
        """An integer from memory, widened to 64 bits."""
        word = self.code.emit(Int, self.element, f"load {self.element}, {self + index}")
        return word if self.element == "i64" else word.cast("sext", Int, "i64")

    def __setitem__(self, index: Index, value: Register | int) -> None:
        stored = self.code.integer(value) if isinstance(value, int) else value
        self.code.do(f"store {stored}, {self + index}")


class Variable[R: Register]:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, initial: R) -> None:
        self._initial, self._slot = initial, initial.code.stack_slot(initial.type)
        self.value = initial

    @property
    def value(self) -> R:
        like = self._initial
        loaded = like.code.emit(type(like), like.type, f"load {like.type}, {self._slot}")
        if isinstance(loaded, Pointer) and isinstance(self._initial, Pointer):
            loaded.element = self._initial.element
        return loaded

    @value.setter
    def value(self, new: R) -> None:
        new.code.do(f"store {new}, {self._slot}")
