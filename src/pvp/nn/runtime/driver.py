"""The generated code that runs phases of a program on a team of threads, in one foreign call.

A program is 64-bit words. Word p is where phase p starts. A phase is its first flag's number, its task
count, and where each task starts. A task is its call count, then each call: the kernel's number, the
number of argument words, and those words.

Tasks are claimed through flags. Every thread tries its own share first, so data tends to stay in one
core's cache, and then all the others, so the caller can always finish alone.
"""

import time
from collections.abc import Callable
from enum import IntEnum

from pvp.nn.codegen.compiler import UNIQUE
from pvp.nn.codegen.emitter import Code
from pvp.nn.codegen.targets import Target
from pvp.nn.codegen.values import Flag, Index, Int, Pointer, Variable
from pvp.nn.plan.views import whole_lines

FLAG_WORDS = 8  # A cache line for each.
# About 100 µs: long enough to bridge the gap between two runs, short enough to count as idle.
_SPINS_BEFORE_SLEEP = 6000
# Yielding sooner hands a busy neighbour whole time slices; later, threads that share a core wait too long.
_SPINS_BEFORE_YIELD = 3000
_FLUSH_DENORMALS = 0x8040  # MXCSR's FTZ and DAZ bits.

RUN, START, STOP, _SERVE, _WORK = (f"pvp_{x}_{UNIQUE}" for x in ("run", "start", "stop", "serve", "work"))


class Run(IntEnum):
    """Words of the record that describes one run. The table of base addresses follows them."""

    PROGRAM = 0
    FIRST_PHASE = 1
    LAST_PHASE = 2
    FLAGS = 3
    FLAG_COUNT = 4
    SCRATCH = 5
    SCRATCH_BYTES = 6  # for each thread
    KERNELS = 7  # Their addresses, by number.
    STAMPS = 8  # 0, or a timespec for each phase, in which the caller notes when it ended.
    CLOCK = 9  # The address of clock_gettime, which an exported model so need not link.
    BASES = 10


class TeamWord(IntEnum):
    """Words of a team's record. It starts as zeros, and has a word for each helper after these."""

    SIZE = 0  # counting the caller
    JOINED = 1
    STARTED = 2
    GENERATION = 8
    RUN = 9  # 0 between runs
    INSIDE = 16
    SLEEPERS = 24
    QUIT = 25
    MUTEX = 32  # 128 bytes each. The largest that a supported libc needs is Apple's 64.
    CONDITION = 48
    HELPERS = 64


def team_bytes(size: int) -> int:
    return whole_lines(8 * (TeamWord.HELPERS + size))


def functions(target: Target) -> dict[str, Code]:
    """By their signatures. `RUN` with a null team runs alone, and with a null run dismisses the team."""
    return {
        f"void @{RUN}(ptr %run, ptr %team)": _run(Code(target)),
        f"void @{START}(ptr %team, i64 %size)": _start(Code(target)),
        f"void @{STOP}(ptr %team)": _stop(Code(target)),
        f"void @{_SERVE}(ptr %team)": _serve(Code(target)),
        f"void @{_WORK}(ptr %run, i64 %thread, i64 %threads)": _work(Code(target)),
    }


def _words(code: Code, name: str) -> Pointer:
    return Pointer(code, "ptr", name, "i64")


def as_words(address: Int) -> Pointer:
    return address.cast("inttoptr", Pointer, "ptr").of("i64")


def _read(word: Pointer) -> Int:
    return word.code.emit(Int, "i64", f"load atomic i64, {word} seq_cst, align 8")


def _update(operation: str, word: Pointer, operand: Index) -> Int:
    """Returns what the word held before."""
    return word.code.emit(Int, "i64", f"atomicrmw {operation} {word}, {word.code.integer(operand)} seq_cst")


def _spin(code: Code, waiting: Callable[[], Flag], limit: int | None = None) -> None:
    """Now and then it offers the core to others, since the thread awaited may be one of them."""
    spins = Variable(code.integer(0))
    with code.repeat(lambda: waiting() if limit is None else waiting() & (spins.value < limit)):
        spins.value += 1
        if code.target.is_x86:
            code.call_void("llvm.x86.sse2.pause")
        else:
            code.call_void("llvm.aarch64.isb", "i32 15")  # ARM's `yield` does not delay at all.
        with code.when((spins.value % _SPINS_BEFORE_YIELD).equals(0)):
            code.call(Int, "i32", "sched_yield")


def _work(code: Code) -> Code:
    run, thread, threads = _words(code, "%run"), Int(code, "i64", "%thread"), Int(code, "i64", "%threads")
    program, scratch = (
        as_words(run[Run.PROGRAM]),
        as_words(run[Run.SCRATCH] + thread * run[Run.SCRATCH_BYTES]),
    )
    kernels = as_words(run[Run.KERNELS])
    saved, flushing = code.stack_slot("i32").of("i32"), code.stack_slot("i32").of("i32")
    if code.target.is_x86:  # Denormals cost some CPUs a hundred cycles each.
        code.call_void("llvm.x86.sse.stmxcsr", saved)
        flushing[0] = (saved[0] | _FLUSH_DENORMALS).cast("trunc", Int, "i32")
        code.call_void("llvm.x86.sse.ldmxcsr", flushing)
    for number in code.loop(run[Run.FIRST_PHASE], run[Run.LAST_PHASE]):
        phase = program + program[number]
        finished, count = as_words(run[Run.FLAGS]) + phase[0] * FLAG_WORDS, phase[1]
        # A lone task is the caller's, who has its inputs more often than not.
        for attempt in code.loop(0, (thread.equals(0) | (count > 1)).select(count, 0)):
            index = (thread * count // threads + attempt) % count
            claim = finished + (index + 1) * FLAG_WORDS
            with code.when(_read(claim).equals(0)), code.when(_update("xchg", claim, 1).equals(0)):
                task = program + phase[index + 2]
                cursor = Variable(task + 1)
                for _ in code.loop(0, task[0]):
                    call = cursor.value
                    kernel = as_words(kernels[call[0]]).name
                    code.do(f"call void {kernel}({call + 2}, {run + Run.BASES}, {scratch})")
                    cursor.value = call + (call[1] + 2)
                _update("add", finished, 1)
        _spin(code, lambda: _read(finished) < count)  # noqa: B023 (called at once)
        with code.when(thread.equals(0) & ~run[Run.STAMPS].equals(0)):
            stamp, clock = as_words(run[Run.STAMPS]) + number * 2, as_words(run[Run.CLOCK]).name
            code.emit(Int, "i32", f"call i32 {clock}(i32 {time.CLOCK_MONOTONIC}, {stamp})")
    if code.target.is_x86:
        code.call_void("llvm.x86.sse.ldmxcsr", saved)
    return code


def _run(code: Code) -> Code:
    run, team = _words(code, "%run"), _words(code, "%team")
    address = run.cast("ptrtoint", Int, "i64")
    has_run, has_team = ~address.equals(0), ~team.cast("ptrtoint", Int, "i64").equals(0)
    with code.when(has_run):
        flags = as_words(run[Run.FLAGS])
        for flag in code.loop(0, run[Run.FLAG_COUNT]):
            flags[flag * FLAG_WORDS] = 0
    threads = Variable(code.integer(1))
    with code.when(has_team):
        threads.value = team[TeamWord.SIZE]
        with code.when(~has_run):
            _update("xchg", team + TeamWord.QUIT, 1)
        _update("xchg", team + TeamWord.RUN, address)
        _update("add", team + TeamWord.GENERATION, 1)
        with code.when(_read(team + TeamWord.SLEEPERS) > 0):
            code.call(Int, "i32", "pthread_mutex_lock", team + TeamWord.MUTEX)
            code.call(Int, "i32", "pthread_mutex_unlock", team + TeamWord.MUTEX)
            code.call(Int, "i32", "pthread_cond_broadcast", team + TeamWord.CONDITION)
    with code.when(has_run):
        code.call_void(_WORK, run, "i64 0", threads.value)
    with code.when(has_team):  # No helper may still be reading the run when its memory is reused.
        _update("xchg", team + TeamWord.RUN, 0)
        _spin(code, lambda: _read(team + TeamWord.INSIDE) > 0)
    return code


def _start(code: Code) -> Code:
    """If the system refuses a thread, the others do its share."""
    team, size = _words(code, "%team"), Int(code, "i64", "%size")
    team[TeamWord.SIZE] = size
    code.call(Int, "i32", "pthread_mutex_init", team + TeamWord.MUTEX, "ptr null")
    code.call(Int, "i32", "pthread_cond_init", team + TeamWord.CONDITION, "ptr null")
    for _ in code.loop(1, size):
        helper = team + TeamWord.HELPERS + team[TeamWord.STARTED]
        with code.when(
            code.call(Int, "i32", "pthread_create", helper, "ptr null", f"ptr @{_SERVE}", team).equals(0)
        ):
            team[TeamWord.STARTED] += 1
    return code


def _stop(code: Code) -> Code:
    team = _words(code, "%team")
    code.call_void(RUN, "ptr null", team)
    for helper in code.loop(0, team[TeamWord.STARTED]):
        code.call(Int, "i32", "pthread_join", team[TeamWord.HELPERS + helper], "ptr null")
    code.call(Int, "i32", "pthread_cond_destroy", team + TeamWord.CONDITION)
    code.call(Int, "i32", "pthread_mutex_destroy", team + TeamWord.MUTEX)
    return code


def _serve(code: Code) -> Code:
    team = _words(code, "%team")
    thread, seen = _update("add", team + TeamWord.JOINED, 1) + 1, Variable(code.integer(0))

    def idle() -> Flag:
        return _read(team + TeamWord.GENERATION).equals(seen.value)

    with code.repeat(lambda: _read(team + TeamWord.QUIT).equals(0)):
        _spin(code, idle, _SPINS_BEFORE_SLEEP)
        with code.when(idle()):
            code.call(Int, "i32", "pthread_mutex_lock", team + TeamWord.MUTEX)
            _update("add", team + TeamWord.SLEEPERS, 1)
            with code.repeat(idle):
                code.call(Int, "i32", "pthread_cond_wait", team + TeamWord.CONDITION, team + TeamWord.MUTEX)
            _update("sub", team + TeamWord.SLEEPERS, 1)
            code.call(Int, "i32", "pthread_mutex_unlock", team + TeamWord.MUTEX)
        seen.value = _read(team + TeamWord.GENERATION)
        _update("add", team + TeamWord.INSIDE, 1)
        run = _read(team + TeamWord.RUN)
        with code.when(~run.equals(0)):
            code.call_void(_WORK, as_words(run), thread, team[TeamWord.SIZE])
        _update("sub", team + TeamWord.INSIDE, 1)
    return code
