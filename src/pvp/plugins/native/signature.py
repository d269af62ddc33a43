"""Reads the ports and parameters that a plug-in describes, as in "image: image, ksize: size = 5"."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pvp.conversion import convert
from pvp.datatypes import parse_type
from pvp.errors import PvpError
from pvp.plugins.contract import ITEM, REQUIRED, Param, Port
from pvp.values import InputFile

_ENTRY = re.compile(r"\s*(\w+)\s*:\s*([\w\[\]]+)(\?)?\s*(=\s*)?")
_SEPARATOR = re.compile(r"\s*(,\s*|$)")


def parse_ports(text: str) -> tuple[Port, ...]:
    ports = []
    for name, kind, optional, default in _entries(text):
        if default is not REQUIRED:
            raise PvpError(f'The port "{name}" has a default. Write "{name}: {kind}?" to make it optional.')
        ports.append(Port(name, ITEM if kind == ITEM.name else parse_type(kind), optional))
    return tuple(ports)


def parse_params(text: str) -> tuple[Param, ...]:
    params = []
    for name, type_name, optional, default in _entries(text):
        kind = InputFile if type_name == "file" else parse_type(type_name)
        if kind is InputFile and default not in (REQUIRED, None):
            raise PvpError(f'The file "{name}" has a default, but only a config can say where a file is.')
        if default is REQUIRED:
            params.append(Param(name, kind, None if optional else REQUIRED))
        else:
            params.append(Param(name, kind, None if default is None else convert(default, kind)))
    return tuple(params)


def _entries(text: str) -> Iterator[tuple[str, str, bool, Any]]:
    position, seen = 0, set()
    while rest := text[position:].strip():
        mistake = PvpError(
            f"Cannot read '{rest}'. Write \"name: type, name: type = default\", defaults in JSON."
        )
        if not (entry := _ENTRY.match(text, position)):
            raise mistake
        name, kind, optional, has_default = entry.groups()
        try:
            default, end = (
                json.JSONDecoder().raw_decode(text, entry.end()) if has_default else (REQUIRED, entry.end())
            )
        except ValueError:
            raise mistake from None
        if not (separator := _SEPARATOR.match(text, end)):
            raise mistake
        if name in seen:
            raise PvpError(f'"{name}" is there twice.')
        seen.add(name)
        position = separator.end()
        yield name, kind, bool(optional), default
