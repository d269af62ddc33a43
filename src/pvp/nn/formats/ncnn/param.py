"""The text of a .param: one line for each layer."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from pvp.nn.errors import ModelError
from pvp.nn.formats.files import NCNN_MAGIC, read_text

_COUNTED_ARRAY = -23300  # The key of id n, where its value starts with a length, is this minus n.
_HINTS = (30, 31)  # Output shapes, and which of ncnn's kernels to avoid.
_WORD = re.compile(r'[^\s"]*"[^"]*"|\S+')


class Line(NamedTuple):
    type: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parameters: dict[int, Any]


def read_param(path: Path) -> list[Line]:
    numbered = enumerate(map(_WORD.findall, read_text(path).splitlines()), 1)
    rows = [(number, words) for number, words in numbered if words]
    if len(rows) < 2 or rows[0][1] != [NCNN_MAGIC]:
        raise ModelError(
            f"{path} does not start with {NCNN_MAGIC} and its counts, as ncnn's text .param does"
        )
    lines = []
    for number, words in rows[2:]:
        try:
            lines.append(_line(words))
        except ValueError as error:
            raise ModelError(f"{path}, line {number}, is cut short or malformed: {error}") from None
    if (declared := rows[1][1][0]) != str(len(lines)):
        raise ModelError(f"{path} declares {declared} layers but has {len(lines)}: is it truncated?")
    return lines


def _line(words: list[str]) -> Line:
    type, name, input_count, output_count, *rest = words
    inputs, blobs = int(input_count), int(input_count) + int(output_count)
    if not 0 <= inputs <= blobs <= len(rest):
        raise ValueError(f"it does not name {input_count} inputs and {output_count} outputs")
    parameters = {key: value for key, value in map(_parameter, rest[blobs:]) if key not in _HINTS}
    return Line(type, name, tuple(rest[:inputs]), tuple(rest[inputs:blobs]), parameters)


def _parameter(word: str) -> tuple[int, Any]:
    key, _, text = word.partition("=")
    if not text:
        raise ValueError(f'"{word}" is not of the form ID=VALUE')
    if text[0] == '"' or text[0].isalpha():
        return int(key), text.strip('"')
    numbers = [int(x) if x.lstrip("+-").isdigit() else float(x) for x in text.rstrip(",").split(",")]
    if int(key) > _COUNTED_ARRAY:
        return int(key), numbers if "," in text else numbers[0]
    if numbers[0] != len(numbers) - 1:
        raise ValueError(f"array {key} declares {numbers[0]} values but has {len(numbers) - 1}")
    return _COUNTED_ARRAY - int(key), numbers[1:]
