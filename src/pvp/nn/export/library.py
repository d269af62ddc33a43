"""`model.o`: a bundle's kernels, the driver, and the C API around them.

A model's memory is one mapping: its own words, its team, its outputs, its native layers' memory, and then
the memory of a run.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from itertools import accumulate

from pvp.nn.codegen.compiler import UNIQUE, compile_object
from pvp.nn.codegen.emitter import Code, module
from pvp.nn.codegen.targets import CACHE_LINE
from pvp.nn.codegen.values import Index, Int, Pointer, Variable
from pvp.nn.export.bundle import Bundle, Schedule
from pvp.nn.export.cpu_check import require_cpu
from pvp.nn.export.function import Function, address, array, constant, text
from pvp.nn.export.machines import Machine
from pvp.nn.export.weights_file import HEADER_BYTES, differs
from pvp.nn.kernels.base import signature
from pvp.nn.plan.views import whole_lines
from pvp.nn.runtime import driver
from pvp.nn.runtime.driver import Run, as_words
from pvp.nn.runtime.layout import ARENA_SLOT, CONSTANT_SLOT, FIRST_TENSOR_SLOT
from pvp.nn.weights import HUGE_PAGE


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    UNSUPPORTED_CPU = 2
    UNREADABLE_WEIGHTS = 3
    WRONG_WEIGHTS = 4
    CUT_OFF_WEIGHTS = 5
    DAMAGED_WEIGHTS = 6
    OUT_OF_MEMORY = 7
    LAYER_FAILED = 8


_TEXTS = {
    Status.OK: "no error",
    Status.BAD_ARGUMENT: "a pointer is null, or the number of threads is below 1",
    Status.UNSUPPORTED_CPU: "this CPU lacks instructions that the model was exported for",
    Status.UNREADABLE_WEIGHTS: "the weights file cannot be read",
    Status.WRONG_WEIGHTS: "the weights are not the ones that were exported with this code",
    Status.CUT_OFF_WEIGHTS: "the weights are cut off",
    Status.DAMAGED_WEIGHTS: "the weights are damaged",
    Status.OUT_OF_MEMORY: "there is not enough memory",
    Status.LAYER_FAILED: "a native layer failed",
}


class _Word(IntEnum):
    """Of a model."""

    MAPPING = 0
    MAPPING_BYTES = 1
    WEIGHTS = 2  # 0 if they are the caller's.
    TEAM = 3  # 0 if it runs alone.
    PHASES = 4


_PROT_READ, _PROT_WRITE, _MAP_PRIVATE, _SEEK_END, _MADV_HUGEPAGE = 1, 2, 2, 2, 14
_MAP_ANONYMOUS = {"linux": 0x20, "android": 0x20, "apple": 0x1000}


class Library:
    def __init__(self, bundle: Bundle, machine: Machine, prefix: str) -> None:
        # Dot-product instructions are asked of a CPU only if some kernel has them.
        dots = tuple(sorted({feature for kernel in bundle.kernels for feature in kernel.features}))
        machine = machine._replace(target=replace(machine.target, dots=dots))
        self.machine, self._bundle, self._prefix = machine, bundle, prefix
        sizes = [CACHE_LINE, driver.team_bytes(bundle.schedules[-1].threads)]
        sizes += [x.size * x.dtype.itemsize for x in bundle.outputs.values()]
        self._team, *self._outputs, self._layers, self._run = accumulate(
            map(whole_lines, [*sizes, bundle.layer_bytes])
        )

    def compile(self) -> bytes:
        target, tuned = self.machine.target, self.machine.attributes
        own = {signature(f"kernel.{i}") + tuned: code for i, code in enumerate(self._bundle.kernels)}
        weights = "ptr %weights, i64 %size, i32 %threads, ptr %out"
        inputs = "".join(f", ptr %input{i}" for i in range(len(self._bundle.inputs)))
        # All that runs before the CPU is known to be fit must keep to the instructions that every one has.
        plain = f' "target-cpu"="{"x86-64" if target.is_x86 else "generic"}"'
        api = {
            f"i32 @{self._prefix}_create(ptr %path, i32 %threads, ptr %out){plain}": self._create,
            f"i32 @{self._prefix}_create_from_memory({weights}){plain}": self._create_from_memory,
            f"internal i32 @pvp.build({weights})": self._build,
            f"i32 @{self._prefix}_run(ptr %model{inputs})": self._run_model,
            f"ptr @{self._prefix}_output(ptr %model, ptr %name){plain}": self._output,
            f"ptr @{self._prefix}_error(ptr %model, i32 %status){plain}": self._error,
        }
        functions: dict[str, Code] = {
            f"internal {x}": code for x, code in (own | driver.functions(target)).items()
        }
        functions |= {x: _emitted(Function(target), emit) for x, emit in api.items()}
        functions[f"void @{self._prefix}_destroy(ptr %model){plain}"] = self._destroy(Code(target))
        return compile_object(module(target, functions).replace(UNIQUE, "driver"), target)

    def _create(self, code: Function) -> None:
        path, out, threads = _pointer(code, "%path"), self._cleared_result(code), "i32 %threads"
        code.give(Status.BAD_ARGUMENT, when=address(path).equals(0))
        file = code.call(Int, "i32", "open", path, "i32 0")
        code.give(Status.UNREADABLE_WEIGHTS, when=file < 0)
        size = code.call(Int, "i64", "lseek", file, "i64 0", f"i32 {_SEEK_END}")
        weights = _map(code, size.at_least(1), _PROT_READ, _MAP_PRIVATE, file)
        code.call(Int, "i32", "close", file)
        code.give(Status.UNREADABLE_WEIGHTS, when=address(weights).equals(-1))
        self._ask_for_huge_pages(code, weights, size)
        status = code.call(Int, "i32", f"{self._prefix}_create_from_memory", weights, size, threads, out)
        with code.when(status.equals(Status.OK)):
            as_words(out[0])[_Word.WEIGHTS] = weights
            code.give(status)
        code.call(Int, "i32", "munmap", weights, size.at_least(1))
        code.give(status)

    def _cleared_result(self, code: Function) -> Pointer:
        out = _pointer(code, "%out")
        code.give(Status.BAD_ARGUMENT, when=address(out).equals(0))
        out[0] = 0
        return out

    def _create_from_memory(self, code: Function) -> None:
        weights, size, threads = (
            _pointer(code, "%weights"),
            Int(code, "i64", "%size"),
            Int(code, "i32", "%threads"),
        )
        out, file = self._cleared_result(code), self._bundle.weights
        code.give(Status.BAD_ARGUMENT, when=address(weights).equals(0) | (threads < 1))
        require_cpu(code, self.machine, Status.UNSUPPORTED_CPU)
        code.give(Status.CUT_OFF_WEIGHTS, when=size < HEADER_BYTES)
        code.give(Status.WRONG_WEIGHTS, when=differs(code, weights, file.header()))
        code.give(Status.CUT_OFF_WEIGHTS, when=size < file.size)
        code.give(Status.DAMAGED_WEIGHTS, when=size > file.size)
        code.give(code.call(Int, "i32", "pvp.build", weights, size, threads, out))

    def _build(self, code: Function) -> None:
        bundle, weights = self._bundle, _pointer(code, "%weights")
        code.give(Status.DAMAGED_WEIGHTS, when=bundle.weights.is_damaged(code, weights))
        schedule = self._schedule(code, Int(code, "i32", "%threads").cast("sext", Int, "i64"))
        model = self._allocate(code, schedule["end"] + self._run)
        run, start = model + self._run // 8, address(model)
        kernels = array("ptr", (f"ptr @kernel.{i}" for i in range(len(bundle.kernels))))
        run[Run.KERNELS], run[Run.PROGRAM] = constant(code, kernels), address(weights) + schedule["program"]
        run[Run.FLAGS], run[Run.FLAG_COUNT] = address(run) + schedule["flags"], schedule["flag_count"]
        run[Run.SCRATCH], run[Run.SCRATCH_BYTES] = (
            address(run) + schedule["scratch"],
            schedule["scratch_bytes"],
        )
        run[Run.BASES + ARENA_SLOT], run[Run.BASES + CONSTANT_SLOT] = (
            address(run) + schedule["arena"],
            weights,
        )
        for slot, offset in enumerate([*self._outputs, self._layers], FIRST_TENSOR_SLOT + len(bundle.inputs)):
            run[Run.BASES + slot] = start + offset
        model[_Word.PHASES] = schedule["phases"]
        self._run_phases(code, model, 0, 1)
        with code.when(~self._message(model)[0].equals(0)):
            code.call_void(f"{self._prefix}_destroy", model)
            code.give(Status.LAYER_FAILED)
        with code.when(schedule["threads"] > 1):
            model[_Word.TEAM] = start + self._team
            code.call_void(driver.START, as_words(start + self._team), schedule["threads"])
        _pointer(code, "%out")[0] = model
        code.give(Status.OK)

    def _schedule(self, code: Function, threads: Int) -> dict[str, Int]:
        """The one for the most threads that are allowed."""
        schedules, width = self._bundle.schedules, len(Schedule._fields)
        table = constant(code, array("i64", (f"i64 {word}" for row in schedules for word in row)))
        chosen = Variable(table)
        for number in code.loop(1, len(schedules)):
            row = table + number * width
            chosen.value = (row[0] > threads).select(chosen.value, row)
        return {name: chosen.value[i] for i, name in enumerate(Schedule._fields)}

    def _allocate(self, code: Function, size: Int) -> Pointer:
        """Zeroed. Huge pages spare kernels the TLB misses, but a small model would waste most of one."""
        size = (size > HUGE_PAGE // 4).select((size + (HUGE_PAGE - 1)) & -HUGE_PAGE, size)
        flags = _MAP_PRIVATE | _MAP_ANONYMOUS[self.machine.system]
        mapping = _map(code, size + HUGE_PAGE, _PROT_READ | _PROT_WRITE, flags, Int(code, "i32", "-1"))
        code.give(Status.OUT_OF_MEMORY, when=address(mapping).equals(-1))
        model = as_words((address(mapping) + (HUGE_PAGE - 1)) & -HUGE_PAGE)
        self._ask_for_huge_pages(code, model, size)
        model[_Word.MAPPING], model[_Word.MAPPING_BYTES] = mapping, size + HUGE_PAGE
        return model

    def _ask_for_huge_pages(self, code: Code, memory: Pointer, size: Int) -> None:
        if self.machine.system != "apple":
            code.call(Int, "i32", "madvise", memory, size, f"i32 {_MADV_HUGEPAGE}")

    def _run_phases(self, code: Code, model: Pointer, first: Index, last: Index, team: Index = 0) -> None:
        run = model + self._run // 8
        run[Run.FIRST_PHASE], run[Run.LAST_PHASE], run[Run.STAMPS] = first, last, 0
        code.call_void(driver.RUN, run, as_words(code.integer(team)))

    def _message(self, model: Pointer) -> Pointer:
        """Empty unless a native layer has failed."""
        return model.of("i8") + self._layers

    def _run_model(self, code: Function) -> None:
        model = _pointer(code, "%model")
        code.give(Status.BAD_ARGUMENT, when=address(model).equals(0))
        for i in range(len(self._bundle.inputs)):
            tensor = address(_pointer(code, f"%input{i}"))
            code.give(Status.BAD_ARGUMENT, when=tensor.equals(0))
            model[self._run // 8 + Run.BASES + FIRST_TENSOR_SLOT + i] = tensor
        self._message(model)[0] = Int(code, "i8", "0")
        self._run_phases(code, model, 1, model[_Word.PHASES] - 1, model[_Word.TEAM])
        code.give(Status.OK, when=self._message(model)[0].equals(0))
        code.give(Status.LAYER_FAILED)

    def _output(self, code: Function) -> None:
        model, name, null = _pointer(code, "%model"), _pointer(code, "%name"), _pointer(code, "null")
        code.give(null, when=address(model).equals(0) | address(name).equals(0))
        for known, offset in zip(self._bundle.outputs, self._outputs):
            same = code.call(Int, "i32", "strcmp", name, text(code, known)).equals(0)
            code.give(model + offset // 8, when=same)
        code.give(null)

    def _error(self, code: Function) -> None:
        model, status = _pointer(code, "%model"), Int(code, "i32", "%status")
        code.give(
            self._message(model), when=status.equals(int(Status.LAYER_FAILED)) & ~address(model).equals(0)
        )
        target = self.machine.target
        for known, message in _TEXTS.items():
            detail = f" ({', '.join(target.needs + target.dots)})" * (known == Status.UNSUPPORTED_CPU)
            code.give(text(code, message + detail), when=status.equals(int(known)))
        code.give(text(code, "unknown status"))

    def _destroy(self, code: Code) -> Code:
        model = _pointer(code, "%model")
        with code.when(~address(model).equals(0)):
            with code.when(~model[_Word.TEAM].equals(0)):
                code.call_void(driver.STOP, as_words(model[_Word.TEAM]))
            self._run_phases(code, model, model[_Word.PHASES] - 1, model[_Word.PHASES])
            with code.when(~model[_Word.WEIGHTS].equals(0)):
                code.call(
                    Int, "i32", "munmap", as_words(model[_Word.WEIGHTS]), f"i64 {self._bundle.weights.size}"
                )
            code.call(Int, "i32", "munmap", as_words(model[_Word.MAPPING]), model[_Word.MAPPING_BYTES])
        return code


def _emitted(code: Function, emit: Callable[[Function], None]) -> Function:
    emit(code)
    return code


def _pointer(code: Code, name: str) -> Pointer:
    return Pointer(code, "ptr", name, "i64")


def _map(code: Code, size: Int, protection: int, flags: int, file: Int) -> Pointer:
    return code.call(
        Pointer, "ptr", "mmap", "ptr null", size, f"i32 {protection}", f"i32 {flags}", file, "i64 0"
    )
