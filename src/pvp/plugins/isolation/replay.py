"""Saves a call that crashed as a folder, and makes it again in this process.

The folder has `call.json` for people, each array as an .npy file, and `call.pickle` with all the rest.
"""

import io
import json
import pickle
import re
import secrets
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pvp.errors import PvpError
from pvp.paths import read_text
from pvp.plugins.context import Context
from pvp.plugins.isolation.channel import Pickler
from pvp.plugins.isolation.recipe import Recipe
from pvp.values import Item

VERSION = 1
_DEBUGGER = "lldb" if sys.platform == "darwin" else "gdb"


def save_call(
    context: Context, recipe: Recipe, params: Mapping[str, Any], inputs: Sequence[Any], cause: str
) -> str:
    """Returns the command that replays it."""
    files, name = context.files, re.sub(r"[^\w-]", "_", context.node)[:50]
    folder = files.locate("crashes", f"{name}-{secrets.token_hex(4)}")
    arrays: list[str] = []

    class ArraysApart(Pickler):
        def reducer_override(self, value: Any) -> Any:
            if type(value) is Item:  # Its stamp has the stream's address, password and all.
                return Item, tuple(value._replace(stamp=None))
            return super().reducer_override(value)

        def persistent_id(self, value: Any) -> str | None:
            if type(value) is not np.ndarray or value.dtype.hasobject:
                return None
            arrays.append(f"array{len(arrays)}.npy")
            with files.creating(folder / arrays[-1]) as path, path.open("wb") as file:
                np.save(file, value)
            return arrays[-1]

    stream = io.BytesIO()
    pickle.dump(tuple(recipe), stream)
    ArraysApart(stream, 5).dump(tuple(inputs))
    files.write(folder / "call.pickle", stream.getvalue())
    command = f"pvp replay {shlex.quote(str(folder))} --under {_DEBUGGER}"
    about = {"version": VERSION, "node": context.node, "stream": context.stream, "cause": cause}
    about |= {"params": dict(params), "arrays": arrays, "replay": command}
    files.write(folder / "call.json", json.dumps(about, indent=2, default=str, skipkeys=True).encode())
    return command


def saved_call(folder: Path) -> Callable[[], Any]:
    """Opens the node in this process, and gives the call, ready to be made. A pickle runs code."""
    folder = folder.absolute()
    version = json.loads(read_text(folder / "call.json"))["version"]
    if version > VERSION:
        raise PvpError(f'"{folder}" has version {version}, but this pvp reads {VERSION}. Upgrade pvp.')

    class ArraysApart(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            array = np.load(folder / name)
            array.flags.writeable = False
            return array

    with (folder / "call.pickle").open("rb") as file:
        instance = Recipe(*pickle.load(file)).open()
        return partial(instance.process, *ArraysApart(file).load())
