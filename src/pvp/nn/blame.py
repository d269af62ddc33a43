"""Turning an exception out of a layer into an error that names the layer."""

import traceback
from pathlib import Path
from typing import TYPE_CHECKING

from pvp.errors import PvpError
from pvp.nn.errors import LayerError, ModelError, ShapeError

if TYPE_CHECKING:
    from pvp.nn.layer import Layer

_PACKAGE = Path(__file__).parents[1]


def is_built_in(definition: object) -> bool:
    return definition.__module__.startswith("pvp.")


def users_traceback(error: BaseException) -> str:
    """The exception as Python prints it, without our own frames."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<frozen") and _PACKAGE not in Path(frame.filename).parents
    ]
    lines = ["Traceback (most recent call last):\n", *traceback.format_list(frames)] if frames else []
    return "".join([*lines, *traceback.format_exception_only(error)]).rstrip()


def blamed(
    layer: Layer, error: Exception, context: str = "", *, for_shapes: type[PvpError] = ModelError
) -> PvpError:
    """The error to raise from `error`. `for_shapes` is the kind for operands that do not fit."""
    where = f"{layer}{context}"
    if isinstance(error, LayerError):
        return error
    if isinstance(error, ModelError):
        return ModelError(f"{where}: {error}")
    kind = for_shapes if isinstance(error, ShapeError) else None
    if is_built_in(type(layer)):
        return (kind or ModelError)(f"{where}: {error}")
    return (kind or LayerError)(f"{where} failed:\n{users_traceback(error)}")
