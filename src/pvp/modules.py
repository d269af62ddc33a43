"""Users' Python files as modules."""

import hashlib
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType


def executed(path: Path) -> ModuleType:
    """Runs the file as it is now, under a name of its own, since two folders may each have a layers.py."""
    name = f"{path.stem.replace('.', '_')}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = spec_from_loader(name, SourceFileLoader(name, str(path)))
    assert spec
    module = sys.modules[name] = module_from_spec(spec)  # Annotations, dataclasses and pickle look there.
    # Not through the loader, whose cached bytecode misses an edit that is made within a second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
