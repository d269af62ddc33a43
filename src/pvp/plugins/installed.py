"""The nodes that installed packages offer."""

from importlib.metadata import entry_points
from pathlib import Path

from pvp.plugins.contract import Library
from pvp.plugins.python import PythonLibrary

ENTRY_POINTS = "pvp.nodes"


def installed_modules() -> list[str]:
    """Those that the entry points name. None is imported."""
    return sorted({entry.module for entry in entry_points(group=ENTRY_POINTS)})


def installed_libraries() -> dict[Path | str, Library]:
    return {module: PythonLibrary.from_name(module) for module in installed_modules()}
