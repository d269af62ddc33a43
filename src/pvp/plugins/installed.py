"""The nodes that installed packages offer."""

from importlib.metadata import entry_points
from pathlib import Path

from pvp.plugins.contract import Library
from pvp.plugins.python import PythonLibrary

ENTRY_POINTS = "pvp.nodes"


def installed_libraries() -> dict[Path | str, Library]:
    """By the name of the module that each entry point names."""
    modules = sorted({entry.module for entry in entry_points(group=ENTRY_POINTS)})
    return {module: PythonLibrary.from_name(module) for module in modules}
