"""Plug-ins in C and C++.

`abi`, `shared_object`, `writing`, `reading` and `steps` are the binding to include/pvp.h, and know nothing of
nodes. `nodes` makes nodes out of them, and `build` compiles plug-ins.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pvp.plugins.contract import Library

SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")


def load_library(path: Path) -> Library:
    """The nodes of a shared library."""
    from pvp.plugins.native.nodes import NativeLibrary

    return NativeLibrary(path)
