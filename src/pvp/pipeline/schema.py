"""The keys of a config. Each short form is widened here, so that later steps see only the long one."""

import os
from collections.abc import Callable
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from pvp.datatypes import ANY, DataType, parse_type
from pvp.errors import PvpError, suggestion
from pvp.values import SKIP

VERSION = 1
MAX_WINDOW = 10_000


class Spec(BaseModel):
    """Reports an unknown key to the validation context and goes on, so that it hides no other mistake."""

    model_config = ConfigDict(frozen=True, defer_build=True, arbitrary_types_allowed=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, written: Any, info: ValidationInfo) -> Any:
        written = cls.widen(written)
        if not isinstance(written, dict):
            raise ValueError("it should be an object, as in {...}")
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        known = {key: value for key, value in written.items() if key in keys}
        for key in [key for key in written if key not in keys]:
            _report(info, f'There is no key "{key}". {suggestion(str(key), keys)}')
            for meant in get_close_matches(str(key), keys, n=1):
                known.setdefault(meant, written[key])
        return known

    @classmethod
    def widen(cls, written: Any) -> Any:
        return written


def _report(info: ValidationInfo, message: str) -> None:
    assert info.context is not None
    info.context["report"](message)


def _type(name: Any, info: ValidationInfo) -> DataType:
    try:
        return parse_type(str(name))
    except PvpError as error:
        _report(info, str(error))
        return ANY


def _name(name: str) -> str:
    if not name or name != name.strip() or any(mark in name for mark in (".", "/", ",", "=", "->")):
        raise ValueError("a name may not be empty, end in spaces, or hold any of . / , = ->")
    return name


def _text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _listed(written: Any) -> Any:
    return written if isinstance(written, list | tuple) else [written]


def _ports(written: Any) -> Any:
    """{"a": "int"} is short for [{"name": "a", "type": "int"}]."""
    if isinstance(written, dict) and not {"name", "type"} <= written.keys():
        return [
            {"name": name, **(kind if isinstance(kind, dict) else {"type": kind})}
            for name, kind in written.items()
        ]
    return _listed(written)


def _params(written: Any) -> Any:
    """{"ksize": 5} is short for [{"name": "ksize", "value": 5}]."""
    if isinstance(written, dict):
        return [{"name": name, "value": value} for name, value in written.items()]
    return [] if written is None else written


def _distinct(entries: list[Any], info: ValidationInfo) -> list[Any]:
    named: dict[str, Any] = {}
    for entry in entries:
        if named.setdefault(entry.name, entry) is not entry:
            _report(info, f'"{entry.name}" is given more than once in "{info.field_name}". Keep one.')
    return list(named.values())


Name = Annotated[str, AfterValidator(_name)]
TypeName = Annotated[DataType, PlainValidator(_type)]
type OneOrMore[T] = Annotated[list[T], BeforeValidator(_listed)]
Count = Annotated[int, Field(ge=1)]
Offset = Annotated[int, Field(ge=-MAX_WINDOW, le=MAX_WINDOW)]


class PortSpec(Spec):
    name: str
    type: TypeName
    optional: bool = False


class ParamSpec(Spec):
    name: str
    type: TypeName | None = None
    value: Any


Ports = Annotated[list[PortSpec], BeforeValidator(_ports), AfterValidator(_distinct)]


class FuncSpec(Spec):
    library: Annotated[str, BeforeValidator(_text)] | None = None
    name: str | Callable[..., Any] | None = None
    """A config that is a Python dict may hold the function itself. A subgraph needs no name."""

    @classmethod
    def widen(cls, written: Any) -> Any:
        return {"name": written} if isinstance(written, str) or callable(written) else written


class DataSpec(Spec):
    type: TypeName
    source: Any = SKIP
    name: str | None = None
    read: Literal["color", "unchanged"] = "color"
    only_videos: bool = False
    timeout: Annotated[float, Field(gt=0, le=3600)] = 10.0
    reconnect: bool = True
    options: dict[str, str | int | float] = {}

    @classmethod
    def widen(cls, written: Any) -> Any:
        if isinstance(written, dict) and written.get("type") == "video":
            return {**written, "type": "image", "only_videos": True}
        return written


class NodeSpec(Spec):
    name: Name
    type: str | None = None


class SourceSpec(NodeSpec):
    data: Annotated[OneOrMore[DataSpec], Field(min_length=1)]
    max_in_flight: Count | None = None


class JoinSpec(NodeSpec):
    number_of_source: Count | None = None


class FunctionSpec(NodeSpec):
    func: FuncSpec
    data: Ports | None = None
    output: Ports | None = None
    params: Annotated[list[ParamSpec], BeforeValidator(_params), AfterValidator(_distinct)] = []
    per_stream: dict[str, dict[str, Any]] = {}
    for_each: OneOrMore[str] = []
    parallel: bool | None = None
    batch: Count = 1
    isolate: bool | None = None
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)] | None = None

    @model_validator(mode="after")
    def _timeout_isolates(self) -> FunctionSpec:
        if self.timeout and self.isolate is False:
            raise ValueError('only an isolated call can be stopped, so "timeout" needs "isolate": true')
        return self


class EdgeSpec(Spec):
    source: Annotated[OneOrMore[str], Field(min_length=1)]
    receiver: Annotated[OneOrMore[str], Field(min_length=1)]
    previous: bool = False
    initial: Any = SKIP
    window: tuple[Offset, Offset] | None = None

    @model_validator(mode="after")
    def _one_way_through_time(self) -> EdgeSpec:
        if self.previous and self.window:
            raise ValueError('an edge has "previous" or "window", not both')
        if self.initial is not SKIP and not self.previous:
            raise ValueError('"initial" needs "previous": true')
        if self.window and self.window[0] > self.window[1]:
            raise ValueError('a "window" is [first, last], as in [-3, 3]')
        return self


class TopSpec(Spec):
    """Nodes and edges are validated one by one, so that a bad one does not take the others with it."""

    json_schema: str | None = Field(None, alias="$schema")
    version: int = VERSION
    nodes: list[Any] = []
    edges: Annotated[list[Any], BeforeValidator(lambda edges: _listed(edges or []))] = []
    max_in_flight: Count | None = None
    inputs: Ports = []
    outputs: dict[str, str] = {}
    params: dict[str, Any] = {}
