"""Finds the function that a node names."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pvp.errors import PvpError, suggestion
from pvp.nodes import BUILT_IN
from pvp.paths import existing, expand, stand_in
from pvp.pipeline.config import Config
from pvp.pipeline.document import CONFIG_SUFFIXES
from pvp.pipeline.problems import Problems, at_node
from pvp.pipeline.schema import FunctionSpec
from pvp.plugins import python
from pvp.plugins.contract import Declared, Library, NodeType
from pvp.plugins.installed import installed_libraries
from pvp.plugins.native import SOURCE_SUFFIXES, load_library

_FILE_SUFFIXES = (".py", ".so", ".dylib", ".dll", *CONFIG_SUFFIXES)
_reused: ContextVar[dict[Path | str, Library]] = ContextVar("reused")


@contextmanager
def reusing(libraries: dict[Path | str, Library]) -> Iterator[None]:
    """Configs that are loaded in the block take their libraries from here, and add those that are new."""
    token = _reused.set(libraries)
    try:
        yield
    finally:
        _reused.reset(token)


class Libraries:
    """The libraries that one config names, each loaded once."""

    def __init__(self, config: Config, problems: Problems, files: set[Path]) -> None:
        self._loaded: dict[Path | str, Library] = {}
        self._of_node: dict[str, Library | None] = {}  # None where loading failed.
        self.subgraphs: dict[str, Path] = {}
        failed: set[str] = set()
        for name, spec in config.nodes.items():
            override = config.overrides.get(name, {}).get("library")
            if not isinstance(spec, FunctionSpec) or not (override or spec.func.library):
                continue
            self._of_node[name] = None
            try:
                given = override or config.given(spec.func.library)
                place = _locate(given.text or str(given.value), given.folder)
                if isinstance(place, Path):
                    files.add(place.absolute())
                if isinstance(place, Path) and place.suffix.lower() in CONFIG_SUFFIXES:
                    self.subgraphs[name] = place
                    del self._of_node[name]
                else:
                    self._of_node[name] = self._load(place.resolve() if isinstance(place, Path) else place)
            except PvpError as error:
                if str(error) not in failed:
                    problems.add(at_node(name), f"Its library: {error}")
                failed.add(str(error))
        self._any_failed = bool(failed)

    def describe(
        self, node: str, func: str | Callable[..., Any] | None, declared: Declared
    ) -> NodeType | None:
        """None if the answer depends on a library whose failure to load has been reported."""
        if callable(func):
            return python.describe(getattr(func, "__name__", node), func, declared)
        if node in self._of_node and self._of_node[node] is None:
            return None
        if func is None:
            raise PvpError('"func" needs a "name": which function to call.')
        if node not in self._of_node and self._any_failed and declared.outputs:
            return None  # A node that declares its ports is most likely in the library that failed.
        library = self._of_node.get(node) or self._owner_of(func)
        if func not in library and not isinstance(library, python.PythonLibrary):
            hint = f"{suggestion(func, names)} " if (names := list(library.names())) else ""
            hint += 'Is it extern "C"?' if library is not BUILT_IN else ""
            raise PvpError(f'Its library has no function "{func}". {hint}'.rstrip())
        return library.describe(func, declared)

    def _owner_of(self, func: str) -> Library:
        libraries = self._loaded
        if not any(func in library for library in (*libraries.values(), BUILT_IN)):
            libraries = {**installed_libraries(), **libraries}  # Last, so installing changes no pipeline.
        owners = {place: library for place, library in libraries.items() if func in library}
        if len(owners) > 1:
            places = " and ".join(f'"{place}"' for place in owners)
            choice = f'{{"library": ..., "name": "{func}"}}'
            raise PvpError(f'"{func}" is in both {places}. Say which with "func": {choice}.')
        if owners:
            return next(iter(owners.values()))
        if func in BUILT_IN:
            return BUILT_IN
        names = [name for library in (*libraries.values(), BUILT_IN) for name in library.names()]
        unless = ", unless it is in the library that failed" if self._any_failed else ""
        raise PvpError(f'There is no function "{func}"{unless}. {suggestion(func, names)}')

    def _load(self, place: Path | str) -> Library:
        known = _reused.get(self._loaded)
        if place not in known:
            known[place] = (
                python.PythonLibrary.from_name(place) if isinstance(place, str) else load_file(place)
            )
        return self._loaded.setdefault(place, known[place])


def load_file(path: Path) -> Library:
    return python.PythonLibrary.from_file(path) if path.suffix == ".py" else load_library(path)


def _locate(text: str, folder: Path) -> Path | str:
    """The path of a file, or the name of a Python module."""
    text = expand(text)
    if text.endswith(SOURCE_SUFFIXES):
        name = f"lib{Path(text).stem}.so"
        raise PvpError(f'"{text}" is source code. Run `pvp build {text} -o {name}`, and name that file.')
    if re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*", text) and not text.lower().endswith(_FILE_SUFFIXES):
        beside = stand_in(folder / f"{text}.py")
        return beside if beside.is_file() else text
    found = existing(folder / text)
    return folder / text if found.suffix.lower() in CONFIG_SUFFIXES else found  # Its paths start from there.
