"""Teams of helper threads. All nets share them, and a team serves one run at a time."""

import ctypes
import os
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from pvp.nn.codegen import compiler
from pvp.nn.codegen.emitter import module
from pvp.nn.codegen.targets import CACHE_LINE, Target
from pvp.nn.runtime import driver

_Pointer = ctypes.c_void_p
# Idle teams by size. The last one used is taken first, since its threads may still be awake.
idle_teams: defaultdict[int, list[int]] = defaultdict(list)
os.register_at_fork(after_in_child=idle_teams.clear)  # Threads do not survive a fork.


@cache
def entry_point(target: Target) -> Callable[[int, int | None], None]:
    """`run(record, team)`, which releases the GIL."""
    return ctypes.CFUNCTYPE(None, _Pointer, _Pointer)(_address(target, driver.RUN))


def take_team(target: Target, size: int) -> int:
    """The address of a team, to be put back in `idle_teams` after the run."""
    try:
        return idle_teams[size].pop()
    except IndexError:
        return _new_team(target, size)


def _new_team(target: Target, size: int) -> int:
    """Its threads sleep when idle and last as long as the process, so the record is never freed."""
    libc, length = ctypes.CDLL(None), driver.team_bytes(size)
    libc.aligned_alloc.restype = _Pointer
    team: int = libc.aligned_alloc(ctypes.c_size_t(CACHE_LINE), ctypes.c_size_t(length))
    ctypes.memset(team, 0, length)
    ctypes.CFUNCTYPE(None, _Pointer, ctypes.c_int64)(_address(target, driver.START))(team, size)
    return team


@cache
def _address(target: Target, symbol: str) -> int:
    return compiler.load(module(target, driver.functions(target)), target, symbol)
