"""What the built-in ONNX layers share."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

from pydantic import AfterValidator

from pvp.nn.formats.onnx.tensors import computed_type
from pvp.nn.graph import Value
from pvp.nn.layer import Layer, layer
from pvp.nn.ops.base import checked_axis, require

# The file gives a number, and the layer gets a NumPy type.
ElementType = Annotated[Any, AfterValidator(computed_type)]


class Operator(Layer):
    """One class serves every opset. What began as an attribute and became an input is accepted as either."""

    opset: int


def onnx[LayerClass: type[Layer]](*types: str) -> Callable[[LayerClass], LayerClass]:
    return layer(*types, format="onnx")


def integers(value: Value | None, otherwise: Iterable[int] | None = None) -> list[int]:
    return list(otherwise or ()) if value is None else [int(x) for x in value.numpy().flat]


def number(value: Value | None, otherwise: Any = None) -> Any:
    if value is None:
        return otherwise
    require(value.size == 1, f"one number is needed, not {value.type}")
    return value.numpy().item()


def checked_axes(axes: Iterable[int], rank: int) -> list[int]:
    checked = [checked_axis(axis, rank) for axis in axes]
    require(len(set(checked)) == len(checked), f"axes {checked} name one twice")
    return checked


def along(vector: Value, axis: int, rank: int) -> Value:
    """`vector`, shaped to broadcast along one axis."""
    return vector.reshape(vector.size, *[1] * (rank - 1 - checked_axis(axis, rank)))
