"""One function of LLVM IR, written by running ordinary Python.

The IR is built as text: that is several times faster than `llvmlite.ir`, and every kernel's text is
needed at each start, as the key of the kernel cache.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, zip_longest

from pvp.nn.codegen.targets import Target
from pvp.nn.codegen.values import Flag, Index, Int, Pointer, Register, Vector, mangled


class Code:
    def __init__(self, target: Target) -> None:
        self.target, self.lanes = target, target.lanes
        self.vector_type = f"<{target.lanes} x float>"
        self.declarations: dict[str, str] = {}
        self.features: set[str] = set()  # The optional CPU features that it uses.
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._known: dict[str, str] = {}  # Pure expressions already computed in this basic block.
        self._names = 0

    def function(self, signature: str) -> str:
        attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
        if self.features:
            attributes += ' "target-features"="+{}"'.format(",+".join(sorted(self.features)))
        return "\n".join([f"define {signature} {attributes} {{", *self._entry, *self._lines, "ret void", "}"])

    # Instructions

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit[R: Register](self, kind: type[R], type: str, expression: str) -> R:
        name = self._fresh("%v")
        self._lines.append(f"{name} = {expression}")
        return kind(self, type, name)

    def pure[R: Register](self, kind: type[R], type: str, expression: str) -> R:
        if expression not in self._known:
            self._known[expression] = self.emit(kind, type, expression).name
        return kind(self, type, self._known[expression])

    def call[R: Register](self, kind: type[R], type: str, function: str, *arguments: Register | str) -> R:
        return self.emit(kind, type, self._call(type, function, arguments))

    def call_void(self, function: str, *arguments: Register | str) -> None:
        self.do(self._call("void", function, arguments))

    def _call(self, type: str, function: str, arguments: Sequence[Register | str]) -> str:
        typed = [str(argument) for argument in arguments]
        if function not in self.declarations:
            types = (x.type if isinstance(x, Register) else x.split()[0] for x in arguments)
            self.declarations[function] = f"declare {type} @{function}({', '.join(types)})"
        return f"call {type} @{function}({', '.join(typed)})"

    def stack_slot(self, type: str) -> Pointer:
        name = self._fresh("%s")
        self._entry.append(f"{name} = alloca {type}")
        return Pointer(self, "ptr", name)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit at the function's start, so that the values can be used anywhere."""
        body, known = self._lines, self._known
        self._lines, self._known = self._entry, {}
        yield
        self._lines, self._known = body, known

    def interleaved[R](self, strands: Sequence[Callable[[], R]]) -> list[R]:
        """Emit independent runs of straight-line code, an instruction of each in turn."""
        body, known, results, emitted = self._lines, self._known, [], []
        for strand in strands:
            self._lines, self._known = [], dict(known)
            results.append(strand())
            emitted.append(self._lines)
        self._lines, self._known = body, known
        body += filter(None, chain.from_iterable(zip_longest(*emitted)))
        return results

    def _fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    # Constants

    def integer(self, value: Index) -> Int:
        return value if isinstance(value, Int) else Int(self, "i64", str(value))

    def constant(self, number: float) -> Vector:
        return Vector(self, self.vector_type, f"splat (float {self.float_literal(number)})")

    @staticmethod
    def float_literal(number: float) -> str:
        (rounded,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", rounded).hex()

    # Control flow

    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Index]:
        """`for i in code.loop(...)` emits its body once, as a loop over a range."""
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and stop <= start + step
        ):
            yield from range(start, stop, step)
            return
        slot = self.stack_slot("i64").of("i64")
        slot[0] = start
        with self.repeat(lambda: slot[0] < stop):
            index = slot[0]
            yield index
            slot[0] = index + step

    @contextmanager
    def repeat(self, condition: Callable[[], Flag]) -> Iterator[None]:
        """A while loop, tested at the bottom so that each turn takes one branch."""
        body, end = self._fresh("loop"), self._fresh("end")
        self.do(f"br {condition()}, label %{body}, label %{end}")
        self._label(body)
        yield
        self.do(f"br {condition()}, label %{body}, label %{end}")
        self._label(end)

    @contextmanager
    def when(self, condition: Flag) -> Iterator[None]:
        body, end = self._fresh("then"), self._fresh("end")
        self.do(f"br {condition}, label %{body}, label %{end}")
        self._label(body)
        yield
        self.do(f"br label %{end}")
        self._label(end)

    def _label(self, name: str) -> None:
        self.do(f"{name}:")
        self._known = {}

    def vectors(self, size: Index, step: int | None = None) -> Iterator[tuple[Index, Index]]:
        """Cover `size` elements: a loop over whole steps, then the rest. Yields (start, count)."""
        step = step or self.lanes
        whole = size // step * step
        for start in self.loop(0, whole, step):
            yield start, step
        if isinstance(size, Int):
            with self.when(size > whole):
                yield whole, size - whole
        elif size % step:
            yield whole, size % step

    # Vectors in memory. `count` lanes are touched, and the others load as zero.

    def load(self, address: Pointer, count: Index | None = None, *, fixed: bool = False) -> Vector:
        """`fixed` says that the kernel never writes there, so one load serves the whole basic block."""
        return self.load_lanes(Vector, address, self.lanes, count, fixed=fixed)

    def load_lanes[R: Register](
        self, kind: type[R], address: Pointer, lanes: int, count: Index | None, *, fixed: bool = False
    ) -> R:
        type = f"<{lanes} x {address.element}>"
        emit = self.pure if fixed else self.emit
        if count is None or count == lanes:
            return emit(kind, type, f"load {type}, {address}, align 1")
        if isinstance(count, int) and not self.target.masked:
            short = f"<{count} x {address.element}>"
            part = emit(kind, short, f"load {short}, {address}, align 1")
            return self.shuffle(
                [part, kind(self, short, "zeroinitializer")], [min(i, count) for i in range(lanes)]
            )
        arguments = address, self.first_lanes(count, lanes), kind(self, type, "zeroinitializer")
        return emit(kind, type, self._call(type, f"llvm.masked.load.{mangled(type)}.p0", arguments))

    def store(self, address: Pointer, value: Register, count: Index | None = None) -> None:
        lanes = lanes_of(value)
        if count is None or count == lanes:
            self.do(f"store {value}, {address}, align 1")
        elif isinstance(count, int) and (not self.target.masked or count.bit_count() == 1):
            self.store(address, self.shuffle([value], range(count)))
        else:
            mask = self.first_lanes(count, lanes)
            self.call_void(f"llvm.masked.store.{mangled(value.type)}.p0", value, address, mask)

    def broadcast(self, address: Pointer, *, fixed: bool = False) -> Vector:
        return self.splat((self.pure if fixed else self.emit)(Vector, "float", f"load float, {address}"))

    def prefetch(self, address: Pointer, *, level: int) -> None:
        self.call_void("llvm.prefetch.p0", address, "i32 0", f"i32 {4 - level}", "i32 1")

    # Lanes

    def splat[R: Register](self, scalar: R, lanes: int | None = None) -> R:
        single = f"<1 x {scalar.type}>"
        vector = self.pure(type(scalar), single, f"insertelement {single} poison, {scalar}, i32 0")
        return self.shuffle([vector], [0] * (lanes or self.lanes))

    def shuffle[R: Register](self, sources: Sequence[R], picks: Sequence[int]) -> R:
        """Lanes picked from vectors of one type, laid end to end."""
        while len(sources) > 2:
            pairs = [[sources[i], sources[min(i + 1, len(sources) - 1)]] for i in range(0, len(sources), 2)]
            sources = [self.shuffle(pair, range(2 * lanes_of(pair[0]))) for pair in pairs]
        first = sources[0]
        indices = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        result = f"<{len(picks)} x {first.type.split()[-1]}"
        return self.pure(type(first), result, f"shufflevector {first}, {sources[-1]}, {indices}")

    def first_lanes(self, count: Index, lanes: int) -> Flag:
        if isinstance(count, int):
            flags = ", ".join(f"i1 {int(i < count)}" for i in range(lanes))
            return Flag(self, f"<{lanes} x i1>", f"<{flags}>")
        numbers = Int(self, f"<{lanes} x i32>", f"<{', '.join(f'i32 {i}' for i in range(lanes))}>")
        return numbers < self.splat(count.cast("trunc", Int, "i32"), lanes)


def lanes_of(vector: Register) -> int:
    return int(vector.type[1:].split()[0])


def module(target: Target, functions: dict[str, Code]) -> str:
    """IR for functions given by their signatures. They may call each other."""
    defined = {signature.split("@")[1].split("(")[0] for signature in functions}
    declarations = {k: line for code in functions.values() for k, line in code.declarations.items()}
    lines = [f'target triple = "{target.triple}"']
    lines += [line for name, line in declarations.items() if name not in defined]
    return "\n".join(lines + [code.function(signature) for signature, code in functions.items()])
