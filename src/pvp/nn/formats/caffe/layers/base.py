"""What Caffe's layers share: blobs that must fit the input, and the odd kinds of parameter."""

from typing import Annotated, Any

import pydantic

from pvp.nn.errors import ModelError, ShapeError
from pvp.nn.graph import Value
from pvp.nn.layer import Layer
from pvp.nn.ops import Array, Shape
from pvp.nn.ops.base import show_shape
from pvp.nn.parameters import as_list


class Block(pydantic.BaseModel, extra="forbid"):
    """A block within a layer's parameters."""


class BlobShape(Block):
    dim: Annotated[list[int], pydantic.BeforeValidator(as_list)] = []


def numbered(*names: str, start: int = 0) -> pydantic.BeforeValidator:
    """A prototxt may give an enum by its number."""
    by_number: dict[Any, str] = dict(enumerate(names, start))
    return pydantic.BeforeValidator(
        lambda value: by_number.get(value, value) if type(value) is int else value
    )


class Weighted(Layer):
    """A layer with blobs, whose shapes `weight_shapes` gives."""

    def needs_blobs(self, input_count: int) -> bool:
        return True

    def init(self, weights: list[Array]) -> None:
        self.weights = weights

    def fitted(self, *inputs: Value) -> list[Array]:
        """Views of the blobs in the shapes that the inputs call for. Old files pad shapes with ones."""
        shapes = self.weight_shapes(*(x.shape for x in inputs))
        if len(shapes) != len(self.weights):
            raise ModelError(f"it takes {len(shapes)} blobs, but the weights have {len(self.weights)}")
        for blob, shape in zip(self.weights, shapes):
            if not _same_but_for_padding(blob.shape, shape):
                raise ShapeError(
                    f"its weights are {show_shape(blob.shape)}, where {show_shape(shape)} would fit"
                )
        return [blob.reshape(shape) for blob, shape in zip(self.weights, shapes)]


def _same_but_for_padding(a: Shape, b: Shape) -> bool:
    return a == b if len(a) == len(b) else [n for n in a if n != 1] == [n for n in b if n != 1]
