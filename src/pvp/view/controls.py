"""Which parameters the page may change, and with what kind of control.

Only numbers, switches and a type's own choices can be changed. Any other text could name a file.
"""

import json
import math
import re
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePath
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pvp.conversion import annotation_of
from pvp.datatypes import DataType
from pvp.errors import PvpError
from pvp.pipeline.config import Given
from pvp.pipeline.graph import Node
from pvp.plugins.contract import Param
from pvp.values import Size

_LONGEST_TEXT = 2000


@dataclass(frozen=True)
class Control:
    node: str
    param: Param
    value: Any
    overruled: bool = False
    """Whether a change would show nothing: "per_stream" sets it, or it is a sink's."""

    @property
    def key(self) -> str:
        return f"{self.node}.{self.param.name}"

    @property
    def kind(self) -> str:
        types = {part for part in self._parts(deep=True) if isinstance(part, type)}
        takes_text = any(issubclass(each, str | PurePath) and not issubclass(each, Enum) for each in types)
        if self.overruled or takes_text or not self._is_plain(self.value):
            return "fixed"
        members = [part for part in self._parts() if part is not NoneType]
        if Any in members:  # As in the universal shape: all that is known is the value.
            members = [type(self.value)]
        if members == [bool] and self.value is not None:
            return "switch"
        if float in members or int in members:
            return "float" if float in members else "int"
        if self._choices:
            return "choice"
        if self.value is None and Any in self._parts():
            return "fixed"
        return "size" if members == [Size] else "numbers"

    def check(self, text: str) -> None:
        """Raises unless the page may set it to `text`, which is as typed after --set."""
        if self.kind == "fixed":
            raise PvpError("It cannot be changed from the page. Edit the config.")
        if len(text) > _LONGEST_TEXT or not self._is_plain(Given.typed(text).to(self.param.type)):
            choices = "".join(f', or "{choice}"' for choice in self._choices if isinstance(choice, str))
            raise PvpError(f"The page can set only numbers here{choices}.")

    def describe(self) -> dict[str, Any]:
        limits = [rule for part in self._parts(notes=True) for rule in getattr(part, "metadata", [part])]
        bounds = {
            name: bound
            for rule in limits
            for name in ("ge", "gt", "le", "lt")
            if isinstance(bound := getattr(rule, name, None), int | float) and math.isfinite(bound)
        }
        choices = [*self._choices, *[None] * (NoneType in self._parts() and self.kind == "choice")]
        return {
            "key": self.key,
            "kind": self.kind,
            "text": _shown(self.value) if self.kind == "fixed" else _text(self.value),
            "choices": list(map(_text, choices)),
            **bounds,
        }

    @property
    def _choices(self) -> list[Any]:
        parts = list(self._parts())
        words = [word for part in parts if get_origin(part) is Literal for word in get_args(part)]
        enums = [part for part in parts if isinstance(part, type) and issubclass(part, Enum)]
        choices = words + [member.value for enum in enums for member in enum]
        return choices or ([True, False] if bool in parts else [])

    def _is_plain(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(self._is_plain, value))
        if isinstance(value, str):
            return isinstance(value, Enum) or value in self._choices
        return value is None or isinstance(value, int | float | Enum)

    def _parts(self, *, deep: bool = False, notes: bool = False) -> Iterator[Any]:
        """The members of its type's unions. `deep` adds those of elements, and `notes` Annotated's."""
        kind = self.param.type
        pending = [annotation_of(kind) if isinstance(kind, DataType) else kind]
        while pending:
            part = pending.pop(0)
            origin, arguments = get_origin(part), get_args(part)
            if origin is Annotated:
                pending.append(arguments[0])
                yield from arguments[1:] if notes else ()
            elif origin is Union or (deep and origin not in (None, Literal)):
                pending += arguments
            else:
                yield part


def controls_of(node: Node, stream: str, prefix: str = "") -> Iterator[Control]:
    """Those of the nodes inside a `for_each` too, keyed as --set wants them."""
    name = prefix + node.name
    if node.body:
        is_subgraph = node.body.sources[0].of_subgraph
        for inner in node.body.nodes:
            if not inner.is_relay:
                yield from controls_of(
                    inner, stream, f"{name}/" if is_subgraph else name.removesuffix(inner.name)
                )
        return
    own = node.per_stream.get(stream, {})
    for param in node.type.params:
        value = own.get(param.name, node.params.get(param.name))
        yield Control(name, param, value, param.name in own or node.type.sink)


def _text(value: Any) -> str:
    """As typed after --set."""
    value = value.value if isinstance(value, Enum) else value
    if isinstance(value, str) and Given.typed(value).value == value:
        return value
    if isinstance(value, Size):
        return str(value.width) if value.width == value.height else f"{value.width}x{value.height}"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return json.dumps(value, separators=(",", ":"), default=str)


def _shown(value: Any) -> str:
    if isinstance(value, PurePath):
        return value.name
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value[:8])) + ", …" * (len(value) > 8)
    if isinstance(value, dict):
        return _shown([f"{key}: {_shown(part)}" for key, part in value.items()])
    if isinstance(value, str):
        return re.sub(r"(?<=://).*@|\?.*", "", value) if "://" in value else value[:_LONGEST_TEXT]
    return "" if value is None else reprlib.repr(value)
