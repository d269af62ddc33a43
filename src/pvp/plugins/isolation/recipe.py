"""How another process opens a node."""

import os
import pickle
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from pvp.errors import PvpError
from pvp.plugins.context import Context
from pvp.plugins.contract import Instance, NodeType
from pvp.plugins.isolation.channel import dumps


class Recipe(NamedTuple):
    folder: str
    search_path: list[str]
    module_files: dict[str, str]
    """Users' modules by name. A config's libraries, for one, cannot be found by an import."""
    pickled: bytes
    """What describes the node, its parameters and its context. It can be read once the rest is in place."""

    @classmethod
    def of(cls, kind: NodeType, params: Mapping[str, Any], context: Context) -> Recipe:
        known = context.node, context.stream, context.output_names, context.budget
        try:
            pickled = dumps((kind.describe_again, dict(params), known))
        except Exception as error:
            raise PvpError(f"It cannot be sent to another process: {error}. Put it in a .py file.") from None
        return cls(str(Path.cwd()), list(map(str, sys.path)), _users_modules(), pickled)

    def open(self, threads: Callable[[], int] = lambda: 1) -> Instance:
        """Takes over this process's folder and imports."""
        if Path(self.folder).is_dir():
            os.chdir(self.folder)
        sys.path[:] = dict.fromkeys([*self.search_path, *sys.path])
        sys.meta_path.append(_LastResort(self.module_files))
        describe, params, (node, stream, output_names, budget) = pickle.loads(self.pickled)
        instance: Instance = describe().open(params, Context(node, stream, output_names, budget, threads))
        return instance


def _users_modules() -> dict[str, str]:
    files = {
        name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()
    }
    installed = (f"{Path(os.__file__).parent}{os.sep}", f"{Path(cloudpickle.__file__).parents[1]}{os.sep}")
    return {
        name: file
        for name, file in files.items()
        if isinstance(file, str) and file.endswith(".py") and not file.startswith(installed)
    }


class _LastResort:
    """Finds the modules that were loaded straight from their files."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in self._files:
            return spec_from_file_location(name, self._files[name])
        if any(other.startswith(f"{name}.") for other in self._files):
            return ModuleSpec(name, None, is_package=True)
        return None
