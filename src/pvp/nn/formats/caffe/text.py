"""Protobuf's text format, read without a schema so that every fork's fields come through."""

import codecs
import re
from typing import Any

from pvp.nn.errors import ModelError

# A field that is written once has its value, and one that is written several times a list of them.
Message = dict[str, Any]

MAX_DEPTH = 32
_TOKEN = re.compile(r"""#[^\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|\S""")
_INTEGER = re.compile(r"[+-]?\d{1,20}")
_FLOAT = re.compile(r"([+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf|infinity|nan))f?", re.IGNORECASE)
_CLOSERS = {"{": "}", "<": ">"}
_BOOLEANS = {"true": True, "True": True, "false": False, "False": False}


def parse(text: str) -> Message:
    return _Parser(text).message("", 0)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.matches = (match for match in _TOKEN.finditer(text) if match[0][0] != "#")
        self.token, self.position = "", 0
        self.advance()

    def advance(self) -> str:
        passed, match = self.token, next(self.matches, None)
        self.token, self.position = (match[0], match.start()) if match else ("", len(self.text))
        return passed

    def skip(self, *choices: str) -> bool:
        return self.token in choices and bool(self.advance())

    def expected(self, what: str) -> ModelError:
        found = repr(self.token[:40]) if self.token else "the end of the file, so it may be cut short"
        line = self.text.count("\n", 0, self.position) + 1
        return ModelError(f"line {line}: expected {what}, but found {found}")

    def message(self, closer: str, depth: int) -> Message:
        fields: dict[str, list[Any]] = {}
        while self.token != closer:
            if not self.token.isidentifier():
                raise self.expected(f"a field's name{f' or {closer!r}' if closer else ''}")
            name = self.advance()
            if not self.skip(":") and self.token not in _CLOSERS:
                raise self.expected(f"':' or '{{' after {name}")
            values = fields.setdefault(name, [])
            if self.skip("["):
                while not self.skip("]"):
                    values.append(self.value(depth))
                    self.skip(",")
            else:
                values.append(self.value(depth))
            self.skip(",", ";")
        self.advance()
        return {name: values[0] if len(values) == 1 else values for name, values in fields.items() if values}

    def value(self, depth: int) -> Any:
        token = self.token
        if token in _CLOSERS:
            if depth == MAX_DEPTH:
                raise self.expected(f"at most {MAX_DEPTH} nested blocks")
            return self.message(_CLOSERS[self.advance()], depth + 1)
        if _is_string(token):
            pieces = []
            while _is_string(self.token):
                pieces.append(self.string())
            return "".join(pieces)
        if _INTEGER.fullmatch(token):
            return int(self.advance())
        if number := _FLOAT.fullmatch(token):
            self.advance()
            return float(number[1])
        if not token.isidentifier():
            raise self.expected("a value")
        return _BOOLEANS.get(token, self.advance())

    def string(self) -> str:
        try:
            unescaped = codecs.escape_decode(self.token[1:-1])[0]
        except ValueError:
            raise self.expected("a string with valid escapes") from None
        self.advance()
        return unescaped.decode(errors="replace")


def _is_string(token: str) -> bool:
    return len(token) > 1 and token[0] in "\"'"
