"""Reads JSON5 and YAML 1.2 into plain values, noting the repeated keys that a dict would hide."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import json5
import pyjson5

from pvp.errors import PvpError
from pvp.paths import existing, read_text
from pvp.pipeline.problems import Problems, at_node

YAML_SUFFIXES = (".yaml", ".yml")
CONFIG_SUFFIXES = (".json", ".json5", *YAML_SUFFIXES)
MAX_BYTES = 4 * 2**20
MAX_VALUES = 1_000_000  # YAML's aliases can make a small file stand for billions.
MAX_DEPTH = 32
_STRING_OR_COMMENT = re.compile(r"""(["'])(?:\\.|[^\\])*?\1|//[^\n\r\u2028\u2029]*|/\*.*?\*/""", re.DOTALL)


class _Object(dict[Any, Any]):
    repeated: list[Any]


def read_document(path: Path, problems: Problems) -> Any:
    if existing(path).stat().st_size > MAX_BYTES:
        raise PvpError(f'"{path}" is over {MAX_BYTES >> 20} MB, the limit for a config.')
    text = read_text(path)
    if not text.strip():
        raise PvpError(f'"{path}" is empty. A config needs "nodes" and "edges".')
    try:
        document = (
            _parse_yaml(text, path) if path.suffix.lower() in YAML_SUFFIXES else _parse_json(text, path)
        )
    except RecursionError:
        raise PvpError(f'"{path}" nests deeper than {MAX_DEPTH} levels.') from None
    _report_repeats(document, path, problems)
    return document


def parse_value(text: str) -> Any:
    """What follows the = of a --set: JSON5 if it reads as that, and otherwise a string."""
    try:
        return json5.loads(text)
    except ValueError, RecursionError:
        return text


def _object(pairs: Iterable[tuple[Any, Any]], keys: Iterable[Any]) -> _Object:
    made = _Object(pairs)
    made.repeated = [key for key, count in Counter(keys).items() if count > 1]
    return made


def _parse_json(text: str, path: Path) -> Any:
    def make_object(pairs: Iterable[tuple[str, Any]]) -> _Object:
        return _object(pairs, (key for key, _ in pairs))

    with suppress(ValueError):
        return json.loads(text, object_pairs_hook=make_object)
    # json5 takes 15 s for a megabyte, so it reads only what has a fault to name. pyjson5 hides repeated keys,
    # which then leave a colon unaccounted for.
    with suppress(pyjson5.Json5Exception):
        document = pyjson5.decode(text, maxdepth=MAX_DEPTH + 1)
        if _count_keys(document) == _STRING_OR_COMMENT.sub("", text).count(":"):
            return document
    try:
        return json5.loads(text, object_pairs_hook=make_object)
    except ValueError as error:
        fault = re.sub(r"<string>:(\d+) ", r"line \1: ", str(error))
        hint = "Look just before it for a missing comma, quote or bracket, or a lone backslash."
        raise PvpError(f'"{path}" is not valid JSON5, at {fault}. {hint}') from None


def _count_keys(value: Any) -> int:
    if isinstance(value, dict):
        return len(value) + sum(map(_count_keys, value.values()))
    return sum(map(_count_keys, value)) if isinstance(value, list) else 0


def _parse_yaml(text: str, path: Path) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import SafeConstructor
    from ruamel.yaml.error import YAMLError

    class Constructor(SafeConstructor):
        def construct_object_noting_repeats(self, node: Any) -> _Object:
            own_keys = [str(key.value) for key, _ in node.value]  # Before merges, which may be overridden.
            pairs = self.construct_mapping(node, deep=True).items()
            return _object(((str(key), value) for key, value in pairs), own_keys)

    Constructor.add_constructor("tag:yaml.org,2002:map", Constructor.construct_object_noting_repeats)
    Constructor.add_constructor("tag:yaml.org,2002:timestamp", Constructor.construct_yaml_str)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = Constructor
    yaml.allow_duplicate_keys = True
    try:
        return yaml.load(text)
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        fault = str(getattr(error, "problem", error))
        hint = " Indent with spaces, not tabs." if "\\t" in fault else ""
        raise PvpError(f'"{path}" is not valid YAML{place}: {fault}.{hint}') from None


def _report_repeats(document: Any, path: Path, problems: Problems) -> None:
    pending: list[tuple[Any, tuple[Any, ...]]] = [(document, ())]
    seen = 0
    while pending:
        value, keys = pending.pop()
        if isinstance(value, _Object):
            for key in value.repeated:
                inside = f' in "{keys[-1]}"' if len(keys) > 2 and isinstance(keys[-1], str) else ""
                problems.add(_place(document, keys), f'"{key}" is given more than once{inside}. Keep one.')
        if isinstance(value, dict | list):
            seen += len(value)
            if seen > MAX_VALUES or len(keys) > MAX_DEPTH:
                raise PvpError(f'"{path}" has over {MAX_VALUES:,} values or {MAX_DEPTH} levels of nesting.')
            children = list(value.items() if isinstance(value, dict) else enumerate(value))
            pending += [(child, (*keys, key)) for key, child in reversed(children)]


def _place(document: Any, keys: tuple[Any, ...]) -> str:
    if len(keys) < 2:
        return str(keys[0]) if keys else "top level"
    entry = document[keys[0]][keys[1]]
    named = keys[0] == "nodes" and isinstance(entry, dict) and "name" in entry
    return at_node(entry["name"]) if named else f"{keys[0]}[{keys[1]}]"
