"""What a kernel is: a frozen description, and the code that it emits for a target."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from pvp.nn.codegen import compiler
from pvp.nn.codegen.emitter import Code, module
from pvp.nn.codegen.targets import Target
from pvp.nn.codegen.values import Int, Pointer

# An address is passed as two words: a slot in the run's table of base addresses, and a byte offset.
# This slot is not in the table, since each thread has its own.
SCRATCH_SLOT = 0


class KernelCode(Code):
    """A kernel's body. Its run-time arguments are declared by asking for them."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.parameters: dict[str, Int | Pointer] = {}
        self._words = Pointer(self, "ptr", "%arguments", "i64")

    def number(self, name: str) -> Int:
        if name not in self.parameters:
            with self.at_entry():
                self.parameters[name] = self._words[self._word_count()]
        return Int(self, "i64", self.parameters[name].name)

    def pointer(self, name: str, element: str = "float") -> Pointer:
        if name not in self.parameters:
            with self.at_entry():
                slot, offset = self._words[self._word_count()], self._words[self._word_count() + 1]
                shared = Pointer(self, "ptr", "%bases", "i64")[slot].cast("inttoptr", Pointer, "ptr")
                base = slot.equals(SCRATCH_SLOT).select(Pointer(self, "ptr", "%scratch"), shared)
                self.parameters[name] = base.of("i8") + offset
        return Pointer(self, "ptr", self.parameters[name].name, element)

    def _word_count(self) -> int:
        return sum(1 + isinstance(parameter, Pointer) for parameter in self.parameters.values())


@dataclass(frozen=True)
class Kernel:
    """Fields are what the code is specialised on. Batch, height and width are never among them."""

    def emit(self, code: KernelCode) -> None:
        raise NotImplementedError

    def code_for(self, target: Target) -> KernelCode:
        code = KernelCode(target)
        self.emit(code)
        return code


def signature(symbol: str) -> str:
    return f"void @{symbol}(ptr %arguments, ptr %bases, ptr %scratch)"


class LoadedKernel(NamedTuple):
    address: int
    parameters: tuple[str, ...]


@cache
def load_kernel(kernel: Kernel, target: Target) -> LoadedKernel:
    code, symbol = kernel.code_for(target), f"{type(kernel).__name__}_{compiler.UNIQUE}"
    address = compiler.load(module(target, {signature(symbol): code}), target, symbol)
    return LoadedKernel(address, tuple(code.parameters))
