"""`pvp replay`."""

import faulthandler
import os
import shutil
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pvp.errors import PvpError


class Debugger(StrEnum):
    GDB = "gdb"
    LLDB = "lldb"
    PDB = "pdb"


_RUN_AT_ONCE = {Debugger.GDB: ("-q", "-ex", "run", "--args"), Debugger.LLDB: ("-o", "run", "--")}


def replay(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="One of a run's crashes/.")],
    under: Annotated[Debugger | None, typer.Option(help="The debugger to make the call in.")] = None,
) -> None:
    """Make a call that crashed or timed out again, in this process."""
    from pvp.plugins.faults import explain
    from pvp.plugins.isolation.replay import saved_call

    if under and under in _RUN_AT_ONCE:
        if not shutil.which(under):
            raise PvpError(f"{under} is not installed. Install it, or leave out --under.")
        again = sys.executable, "-m", "pvp", "replay", str(folder.absolute())
        os.execvp(under, [under, *_RUN_AT_ONCE[under], *again])
    faulthandler.enable(all_threads=False)
    try:
        call = saved_call(folder)
    except Exception as error:
        raise PvpError(f"The call cannot be replayed. {explain(error)}") from None
    try:
        if under:
            import pdb

            returned = pdb.runcall(call)
        else:
            returned = call()
    except Exception as error:
        print(explain(error), file=sys.stderr)
        raise typer.Exit(1) from None
    print(f"It returned {returned!r}")
