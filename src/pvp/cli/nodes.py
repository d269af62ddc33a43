"""`pvp nodes`."""

import json
import sys
from collections.abc import Container, Iterator, Sequence
from enum import Enum
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

import typer

from pvp.cli.common import reserve_stdout
from pvp.errors import PvpError, suggestion

if TYPE_CHECKING:
    from pvp.plugins.contract import Library


def nodes(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The node to show, or a library to list.")
    ] = None,
) -> None:
    """List the built-in and installed nodes, or show the ports and parameters of one, or of a library's."""
    from pvp.nodes import BUILT_IN
    from pvp.paths import as_path, existing
    from pvp.pipeline.libraries import load_file

    stdout = reserve_stdout()
    if name is None:
        lines = list(_rows(BUILT_IN))
        for module, library in _installed().items():
            lines += [f"\nFrom {module}:", *_rows(library, hidden_by=set(BUILT_IN.names()))]
        lines.append("\n`pvp nodes NAME` shows a node's ports and parameters.")
    elif name.endswith((".py", ".so")):
        library = load_file(existing(as_path(name)).absolute())
        lines = ["\n".join(_details(library, each)) + "\n" for each in library.names()]
    elif name in BUILT_IN:
        lines = list(_details(BUILT_IN, name))
    else:
        installed = _installed()
        lines = [
            "\n".join([f"From {module}:", *_details(library, name)])
            for module, library in installed.items()
            if name in library
        ]
        if not lines:
            names = (each for library in (BUILT_IN, *installed.values()) for each in library.names())
            raise PvpError(f'There is no node "{name}". {suggestion(name, names)}')
    print(*lines, sep="\n", file=stdout)


def _installed() -> dict[str, Library]:
    """A package that is broken does not hide the others."""
    from pvp.plugins.installed import installed_modules
    from pvp.plugins.python import PythonLibrary

    libraries: dict[str, Library] = {}
    for module in installed_modules():
        try:
            libraries[module] = PythonLibrary.from_name(module)
        except PvpError as error:
            print(f"Warning: {error}", file=sys.stderr)
    return libraries


def _rows(library: Library, hidden_by: Container[str] = ()) -> Iterator[str]:
    from pvp.plugins.contract import Declared

    for name in library.names():
        try:
            summary = library.describe(name, Declared()).doc.partition("\n")[0]
        except PvpError as error:  # As for the universal shape, whose ports only a config knows.
            summary = str(error)
        note = '(A built-in has this name, so give its "library".) ' * (name in hidden_by)
        yield f"{name:13} {note}{summary}".rstrip()


def _details(library: Library, name: str) -> Iterator[str]:
    from pvp.plugins.contract import ITEM, REQUIRED, Declared

    try:
        kind = library.describe(name, Declared())
    except PvpError as error:
        yield f"{name}\n\n{error}"
        return
    yield f"{kind.name} ({kind.mode.value})\n\n{kind.doc}".rstrip()
    inputs = [port for port in kind.inputs if port.type != ITEM]
    sections = {
        "Inputs": [(port.name, "any number of edges" if port.many else str(port.type)) for port in inputs],
        "Outputs": [(port.name, str(port.type)) for port in kind.outputs],
        "Parameters": [
            (
                param.name,
                _type_name(param.type)
                + (" (required)" if param.default is REQUIRED else _default(param.default)),
            )
            for param in kind.params
        ],
    }
    for title, rows in sections.items():
        if rows:
            yield f"\n{title}:"
            yield from (f"  {name:13} {text}" for name, text in rows)


def _default(value: Any) -> str:
    value = value.value if isinstance(value, Enum) else value
    return "" if value is None else f" = {json.dumps(value, default=str, skipkeys=True)}"


def _type_name(annotation: Any) -> str:
    """A Python annotation in a config's words."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type_name(arguments[0])
    if origin is Literal:
        return " | ".join(map(json.dumps, arguments))
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return " | ".join(json.dumps(member.value, default=str) for member in annotation)
    if origin is Union:
        return " | ".join(_type_name(member) for member in arguments if member is not NoneType)
    if origin is tuple and ... not in arguments:
        return f"[{', '.join(map(_type_name, arguments))}]"
    if origin in (list, tuple, Sequence) and arguments:
        return f"list[{_type_name(arguments[0])}]"
    return "string" if annotation is str else str(getattr(annotation, "__name__", annotation)).lower()
