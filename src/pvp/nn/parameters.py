"""A layer's annotations, as the schema of its parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from keyword import iskeyword
from typing import Annotated, Any, ClassVar, Union, get_args, get_origin

import numpy as np
import pydantic

from pvp.errors import suggestion
from pvp.hints import type_hints
from pvp.nn.errors import ModelError


@dataclass(frozen=True)
class Id:
    """The number of an ncnn parameter, as in `kernel_h: Annotated[int, Id(11)]`.

    A parameter without one has the number after that of the one before it, starting from 0.
    """

    number: int


@cache
def declared_parameters(cls: type) -> dict[str, Any]:
    hints = type_hints(cls)
    return {
        name: hint
        for name, hint in hints.items()
        if get_origin(hint) is not ClassVar and not name.startswith("_")
    }


@cache
def numbered_parameters(cls: type) -> dict[int, str]:
    names, number = {}, -1
    for name, hint in declared_parameters(cls).items():
        number = next((mark.number for mark in get_args(hint) if isinstance(mark, Id)), number + 1)
        names[number] = name
    return names


def checked_parameters(cls: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """A value for every parameter that `cls` declares. Raises one `ModelError` for all that is wrong."""
    schema = _schema(cls)
    try:
        return dict(schema.model_validate({k + "_" * iskeyword(k): value for k, value in given.items()}))
    except pydantic.ValidationError as error:
        raise ModelError("; ".join(_describe(problem, schema) for problem in error.errors())) from None


def as_list(value: Any) -> Any:
    """In a prototxt, a repeated field that is written once looks like any other."""
    return value if value is None or isinstance(value, list | tuple | np.ndarray) else [value]


def _is_list(hint: Any) -> bool:
    origin = get_origin(hint) or hint
    if origin is Annotated:
        return _is_list(get_args(hint)[0])
    if origin is Union:
        return all(_is_list(choice) for choice in get_args(hint) if choice is not type(None))
    return origin in (list, tuple, Sequence)


@cache
def _schema(cls: type) -> type[pydantic.BaseModel]:
    listing = pydantic.BeforeValidator(as_list)
    fields: dict[str, Any] = {
        name: (Annotated[hint, listing] if _is_list(hint) else hint, getattr(cls, name, ...))
        for name, hint in declared_parameters(cls).items()
    }
    config = pydantic.ConfigDict(extra="forbid", arbitrary_types_allowed=True, protected_namespaces=())
    return pydantic.create_model(cls.__name__, __config__=config, **fields)


def _describe(problem: Mapping[str, Any], schema: type[pydantic.BaseModel]) -> str:
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        hint = suggestion(name, schema.model_fields) if schema.model_fields else "The layer declares none."
        return f'parameter "{name}" is not supported. {hint}'
    if problem["type"] == "missing":
        return f'parameter "{name}" is missing'
    return f'parameter "{name}" is {problem["input"]!r}: {problem["msg"]}'
