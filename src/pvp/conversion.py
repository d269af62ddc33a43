"""Turns what a user typed into a value of the wanted type, without ever rounding or guessing."""

from __future__ import annotations

from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from pvp.datatypes import DataType
from pvp.detections import Detections
from pvp.errors import PvpError
from pvp.values import Image, Json, Rect, Size, Tensor

ANNOTATIONS: dict[str, Any] = {
    "int": int,
    "float": float,
    "bool": bool,
    "string": str,
    "size": Size,
    "rect": Rect,
    "image": Image,
    "tensor": Tensor,
    "detections": Detections,
    "json": Json,
    "any": Any,
}


def annotation_of(kind: DataType) -> Any:
    return list[annotation_of(kind.element)] if kind.element else ANNOTATIONS[kind.name]  # type: ignore[misc]


def convert(value: Any, wanted: Any) -> Any:
    """`value` as a DataType or a Python annotation: "10" is an int and 10 a size, but 10.5 is neither."""
    annotation = annotation_of(wanted) if isinstance(wanted, DataType) else wanted
    try:
        return _adapter(annotation).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise PvpError(f"{value!r} will not do: {reason}.") from None


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    prepare = {Size: _square, Image: np.asarray, Tensor: np.asarray}.get(annotation)
    prepared = Annotated[annotation, BeforeValidator(prepare)] if prepare else annotation
    return TypeAdapter(prepared, config=ConfigDict(arbitrary_types_allowed=True))


def _square(value: Any) -> Any:
    return (value, value) if isinstance(value, int | float | str) else value
