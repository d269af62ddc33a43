"""What ordinary C functions need of the emitter, and kernels do not: results, and data of their own."""

import hashlib
from collections.abc import Iterable

from pvp.nn.codegen.emitter import Code
from pvp.nn.codegen.values import Flag, Int, Pointer, Register


class Function(Code):
    """Every path through it must end in `give`."""

    def function(self, signature: str) -> str:
        return super().function(signature).replace("ret void", "unreachable")

    def give(self, result: Register | int, *, when: Flag | None = None) -> None:
        """A bare number is a C int."""
        instruction = f"ret i32 {result:d}" if isinstance(result, int) else f"ret {result}"
        if when is None:
            self.do(instruction)
        else:
            with self.when(when):
                self.do(instruction)


def constant(code: Code, initializer: str) -> Pointer:
    """Read-only data in the object. Equal constants are stored once."""
    name = f"data.{hashlib.sha256(initializer.encode()).hexdigest()[:16]}"
    code.declarations[name] = f"@{name} = private unnamed_addr constant {initializer}, align 8"
    return Pointer(code, "ptr", f"@{name}", "i64")


def raw(data: bytes) -> str:
    escaped = "".join(f"\\{byte:02x}" for byte in data)
    return f'[{len(data)} x i8] c"{escaped}"'


def text(code: Code, string: str) -> Pointer:
    return constant(code, raw(encoded(string) + b"\0"))


def encoded(string: str) -> bytes:
    return string.encode(errors="backslashreplace")


def array(type: str, items: Iterable[str]) -> str:
    """`items` have their type in front."""
    listed = list(items)
    return f"[{len(listed)} x {type}] [{', '.join(listed)}]"


def address(pointer: Pointer) -> Int:
    return pointer.cast("ptrtoint", Int, "i64")


def copy_bytes(code: Code, to: Pointer, source: Pointer, size: Int | int) -> None:
    code.call(Pointer, "ptr", "memcpy", to, source, code.integer(size))
