"""Turns what a user typed into a value of the wanted type, without ever rounding or guessing."""

import os
import reprlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, Union, get_args, get_origin

import numpy as np
from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError, ValidationInfo

from pvp.datatypes import DataType
from pvp.detections import Detections
from pvp.errors import PvpError
from pvp.paths import existing, expand
from pvp.values import Image, InputFile, Json, Rect, Size, Tensor

ANNOTATIONS: dict[str, Any] = {
    "int": int,
    "float": float,
    "bool": bool,
    "string": str,
    "size": Size,
    "rect": Rect,
    "image": Image,
    "tensor": Tensor,
    "array": np.ndarray,
    "detections": Detections,
    "json": Json,
    "any": Any,
}


def annotation_of(kind: DataType) -> Any:
    return list[annotation_of(kind.element)] if kind.element else ANNOTATIONS[kind.name]  # type: ignore[misc]


def convert(value: Any, wanted: Any, folder: Path = Path(), files: set[Path] | None = None) -> Any:
    """`value` as a DataType or a Python annotation: "10" is an int and 10 a size, but 10.5 is neither.

    Paths are taken from `folder`, and each InputFile is added to `files`.
    """
    annotation = annotation_of(wanted) if isinstance(wanted, DataType) else wanted
    context = {"folder": folder, "files": set() if files is None else files}
    try:
        return _adapter(annotation).validate_python((value,), context=context)[0]
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise PvpError(f"{reprlib.repr(value)} will not do: {reason[0].lower()}{reason[1:]}.") from None


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    """For a tuple of one, since pydantic takes no config for a bare dataclass or model."""
    wrapped: Any = GenericAlias(tuple, _prepared(annotation))
    return TypeAdapter(wrapped, config=ConfigDict(arbitrary_types_allowed=True))


def _prepared(annotation: Any) -> Any:
    """The annotation with our own reading of numbers, sizes, arrays and paths, at any depth."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in _PREPARE:
        return Annotated[annotation, BeforeValidator(_PREPARE[annotation])]
    if origin is Annotated:
        ours = [marked for marked in (Image, Tensor, InputFile) if get_args(marked) == arguments[:2]]
        return Annotated[_prepared(ours[0] if ours else arguments[0]), *arguments[1:]]
    if origin is Union:
        return Union[*map(_prepared, arguments)]
    if origin in (list, tuple, dict, Sequence):
        return origin[*map(_prepared, arguments)]
    return annotation


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _size(value: Any) -> Any:
    sides = value.split("x") if isinstance(value, str) else value
    sides = [sides] if isinstance(sides, int | float | np.integer) else sides
    if isinstance(sides, dict):
        return sides
    if not isinstance(sides, list | tuple) or len(sides) not in (1, 2) or "," in str(sides[0]):
        raise ValueError("a size is [width, height], or one number for both")
    return _number(sides[0]), _number(sides[-1])


def _rect(value: Any) -> Any:
    if not isinstance(value, list | tuple | dict) or len(value) != 4:
        raise ValueError("a rect is [x, y, width, height]")
    return value


def _array(value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError("it should be an array of numbers")
    return array


def _detections(value: Any) -> Any:
    return Detections(value) if isinstance(value, list) else value


def _path(value: Any, info: ValidationInfo) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("it should be a path")
    assert info.context is not None
    return Path(info.context["folder"], expand(value)).absolute()


def _input_file(value: Any, info: ValidationInfo) -> Path:
    assert info.context is not None
    path = existing(_path(value, info))
    info.context["files"].add(path)
    return path


_PREPARE: dict[Any, Any] = {
    int: _number,
    float: _number,
    Size: _size,
    Rect: _rect,
    Image: _array,
    Tensor: _array,
    np.ndarray: _array,
    Detections: _detections,
    Path: _path,
    InputFile: _input_file,
}
