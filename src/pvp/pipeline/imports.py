"""The user's own Python files that a node's code may run."""

import ast
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from pvp.pipeline.graph import Node

_NOT_THE_USERS = (
    f"{Path(__file__).parents[1]}{os.sep}",
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
)


def python_files(node: Node) -> Iterator[Path]:
    """The file that defines a Python node, and the user's own modules that it imports, however indirectly."""
    targets = getattr(node.type.describe_again, "args", ())
    specs = (_spec_of(target) for target in targets if callable(target))
    pending = [spec for spec in specs if spec and spec.name.partition(".")[0] != "pvp"]
    seen = {spec.origin for spec in pending}
    while pending:
        spec = pending.pop()
        yield Path(spec.origin or "").resolve()
        # Its text has the imports that are lazy or inside functions, and its globals those that are computed.
        members = list(getattr(sys.modules.get(spec.name), "__dict__", {}).values())
        for other in (*_imported_by(spec), *filter(None, map(_spec_of, members))):
            if other.origin not in seen and not (other.origin or "").startswith(_NOT_THE_USERS):
                seen.add(other.origin)
                pending.append(other)


def _spec_of(value: Any) -> ModuleSpec | None:
    """Of a module, or of the one that defines a function or class. None if that has no file."""
    name = getattr(value, "__module__", None) if callable(value) else None
    module = value if isinstance(value, ModuleType) else sys.modules.get(name) if type(name) is str else None
    file = getattr(module, "__file__", None)
    if module is None or not isinstance(file, str):
        return None
    return ModuleSpec(module.__name__, None, origin=file, is_package=hasattr(module, "__path__"))


def _imported_by(spec: ModuleSpec) -> Iterator[ModuleSpec]:
    try:
        tree = ast.parse(Path(spec.origin or "").read_bytes())
    except OSError, SyntaxError, ValueError:  # Such as a compiled module.
        return
    for statement in ast.walk(tree):
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                yield from _modules_along(alias.name)
        elif isinstance(statement, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name(
                    "." * statement.level + (statement.module or ""), spec.parent
                )
                for alias in statement.names:
                    yield from _modules_along(f"{base}.{alias.name}")


def _modules_along(name: str) -> Iterator[ModuleSpec]:
    """The files of a, a.b and a.b.c, found without running any."""
    whole, *parts = name.split(".")
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(whole)
        while spec and not (spec.origin or "").startswith(_NOT_THE_USERS):
            folders = list(spec.submodule_search_locations or ())
            if spec.has_location:
                yield ModuleSpec(whole, None, origin=spec.origin, is_package=bool(folders))
            if not (parts and folders):
                return
            whole += f".{parts[0]}"
            spec = PathFinder.find_spec(parts.pop(0), folders)  # A dotted name needs its parent imported.
