"""`pvp nodes`."""

import json
from collections.abc import Iterator, Sequence
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

import typer

from pvp.errors import PvpError, suggestion

if TYPE_CHECKING:
    from pvp.plugins.contract import NodeType


def nodes(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The node to show.")] = None,
) -> None:
    """List the built-in nodes, or show one's ports and parameters."""
    from pvp.nodes import BUILT_IN
    from pvp.plugins.contract import Declared

    if name is None:
        for each in BUILT_IN.names():
            print(f"{each:14}{BUILT_IN.describe(each, Declared()).doc.splitlines()[0]}")
        print("\n`pvp nodes NAME` shows a node's ports and parameters.")
    elif name in BUILT_IN:
        print("\n".join(_details(BUILT_IN.describe(name, Declared()))))
    else:
        raise PvpError(f'There is no built-in node "{name}". {suggestion(name, BUILT_IN.names())}')


def _details(kind: NodeType) -> Iterator[str]:
    from pvp.plugins.contract import ITEM, REQUIRED

    yield f"{kind.name} ({kind.mode.value})\n\n{kind.doc}"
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
            yield from (f"  {name:14}{text}" for name, text in rows)


def _default(value: Any) -> str:
    return "" if value is None else f" = {json.dumps(value)}"


def _type_name(annotation: Any) -> str:
    """A Python annotation in a config's words."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type_name(arguments[0])
    if origin is Literal:
        return " | ".join(map(json.dumps, arguments))
    if origin is Union:
        return " | ".join(_type_name(member) for member in arguments if member is not NoneType)
    if origin is tuple:
        return f"[{', '.join(map(_type_name, arguments))}]"
    if origin in (list, Sequence):
        return f"list[{_type_name(arguments[0])}]"
    return "string" if annotation is str else str(annotation.__name__).lower()
