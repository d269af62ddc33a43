"""Teams of helper threads. All nets share them, and a team serves one run at a time."""

from __future__ import annotations

import ctypes
import os
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from pvp.nn.codegen import compiler
from pvp.nn.codegen.targets import Target
from pvp.nn.runtime import driver
from pvp.nn.runtime.driver import TeamWord

_Pointer = ctypes.c_void_p
# Idle teams by size. The last one used is taken first, since its threads may still be awake.
idle_teams: defaultdict[int, list[int]] = defaultdict(list)
os.register_at_fork(after_in_child=idle_teams.clear)  # Threads do not survive a fork.


@cache
def entry_point(target: Target) -> Callable[[int, int | None], None]:
    """`run(record, team)`, which releases the GIL."""
    return ctypes.CFUNCTYPE(None, _Pointer, _Pointer)(
        compiler.load(driver.driver_ir(target), target, driver.RUN)
    )


def take_team(target: Target, size: int) -> int:
    """The address of a team, to be put back in `idle_teams` after the run."""
    try:
        return idle_teams[size].pop()
    except IndexError:
        return _new_team(target, size)


def _new_team(target: Target, size: int) -> int:
    """Its threads sleep when idle and last as long as the process, so the record is never freed."""
    libc = ctypes.CDLL(None)
    libc.aligned_alloc.restype = _Pointer
    team: int = libc.aligned_alloc(ctypes.c_size_t(64), ctypes.c_size_t(8 * TeamWord.END))
    ctypes.memset(team, 0, 8 * TeamWord.END)
    ctypes.c_int64.from_address(team + 8 * TeamWord.SIZE).value = size
    libc.pthread_mutex_init(_Pointer(team + 8 * TeamWord.MUTEX), None)
    libc.pthread_cond_init(_Pointer(team + 8 * TeamWord.CONDITION), None)
    serve = compiler.load(driver.driver_ir(target), target, driver.SERVE)
    for _ in range(size - 1):  # If the system refuses a thread, the others do its share.
        libc.pthread_create(ctypes.byref(_Pointer()), None, _Pointer(serve), _Pointer(team))
    return team
